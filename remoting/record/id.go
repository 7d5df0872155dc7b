package record

import (
	"encoding/hex"
	"fmt"
	"net/netip"
)

const (
	idSizeV4 = hostSize + 8
	idSizeV6 = idSizeV4 + v6Extra
)

// AppendOffsetID appends the id that locates a message: its broker's address and its position, in upper-case hex.
func AppendOffsetID(dst []byte, storeHost netip.AddrPort, position int64) []byte {
	const digits = "0123456789ABCDEF"
	var raw [idSizeV6]byte
	for _, b := range be.AppendUint64(appendHost(raw[:0], storeHost), uint64(position)) {
		dst = append(dst, digits[b>>4], digits[b&0xF])
	}
	return dst
}

// ParseOffsetID undoes [AppendOffsetID]. It refuses most values of UNIQ_KEY, which are hex of the same length.
func ParseOffsetID(id string) (storeHost netip.AddrPort, position int64, err error) {
	raw, err := hex.DecodeString(id)
	if err == nil && (len(raw) == idSizeV4 || len(raw) == idSizeV6) {
		at := len(raw) - 8
		portFits := be.Uint16(raw[at-4:]) == 0
		if position = int64(be.Uint64(raw[at:])); portFits && position >= 0 {
			return parseHost(raw[:at]), position, nil
		}
	}
	return netip.AddrPort{}, 0, fmt.Errorf("%w: %.64q is not an offset message id, which is an address, "+
		"a port and a position in 32 or 56 hex digits", ErrMalformed, id)
}
