package remoting

import (
	"encoding/binary"
	"errors"
)

// Apache's binary header:
//
//	code 2 | language 1 | version 2 | opaque 4 | flags 4 | length 4, remark | length 4, fields
//	field: length 2, name | length 4, text
const binaryEnvelopeSize = 13

var errCutShort = errors.New("a length in it points past its end")

func (f *Frame) parseBinary(header []byte) error {
	if len(header) < binaryEnvelopeSize {
		return errCutShort
	}
	f.Code = Code(int16(binary.BigEndian.Uint16(header)))
	f.Language = Language(header[2])
	f.Version = int32(int16(binary.BigEndian.Uint16(header[3:])))
	f.Opaque, f.hasOpaque = int32(binary.BigEndian.Uint32(header[5:])), true
	f.Flags = Flags(binary.BigEndian.Uint32(header[9:]))

	remark, rest, ok := cutSized(header[binaryEnvelopeSize:], 4)
	if !ok {
		return errCutShort
	}
	f.Remark = remark
	rest, _, ok = cutSized(rest, 4)
	for ok && len(rest) > 0 {
		if len(f.fields) == maxFields {
			return errTooManyFields
		}
		var name, text []byte
		name, rest, _ = cutSized(rest, 2) // A failure leaves nothing, so the next cut fails too.
		text, rest, ok = cutSized(rest, 4)
		f.fields = append(f.fields, field{name: name, text: text})
	}
	if !ok {
		return errCutShort
	}
	return nil
}

// cutSized splits off the bytes that follow a length of 2 or 4 bytes.
func cutSized(data []byte, width int) (value, rest []byte, ok bool) {
	if len(data) < width {
		return nil, nil, false
	}
	size := uint64(binary.BigEndian.Uint16(data))
	if width == 4 {
		size = uint64(binary.BigEndian.Uint32(data))
	}
	data = data[width:]
	if size > uint64(len(data)) {
		return nil, nil, false
	}
	return data[:size:size], data[size:], true
}

// beginBinary writes a header up to its first field. The last 4 bytes await the fields' length.
func beginBinary(dst []byte, e *Envelope) []byte {
	dst = append(binary.BigEndian.AppendUint16(dst, uint16(e.Code)), byte(LanguageGo))
	dst = binary.BigEndian.AppendUint16(dst, Version)
	dst = binary.BigEndian.AppendUint32(dst, uint32(e.Opaque))
	dst = binary.BigEndian.AppendUint32(dst, uint32(e.Flags))
	return append(appendBinaryString(dst, e.Remark), 0, 0, 0, 0)
}

func appendBinaryString[T string | []byte](dst []byte, text T) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(text))), text...)
}
