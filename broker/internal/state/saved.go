package state

import (
	"path/filepath"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/park"
	"github.com/perigeemq/perigeemq/remoting/unpack"
)

// A Saved is a checkpoint's state, for a reader that changes nothing.
type Saved struct {
	Time      int64
	Rows      []fact.Fact // Each at the position that last stated it.
	ParksFile string
	parks     park.Version
}

// ReadSaved decodes the state of the checkpoint in a folder.
func ReadSaved(encoded []byte, dir string) (Saved, error) {
	var snap snapshot
	if err := unpack.Unmarshal(encoded, &snap); err != nil {
		return Saved{}, err
	}
	s := Saved{Time: snap.Time, ParksFile: filepath.Join(dir, parksFile), parks: snap.Parks}
	for _, table := range snap.Tables {
		if err := checkSaved(table); err != nil {
			return Saved{}, err
		}
		var rows []Placed[msgpack.RawMessage]
		if err := unpack.Unmarshal(table.Rows, &rows); err != nil {
			return Saved{}, err
		}
		for _, row := range rows {
			s.Rows = append(s.Rows, fact.Saved(table.Kind, row.Position, row.Row))
		}
	}
	return s, nil
}

// Parks visits every park. It fails if their file is lost or damaged.
func (s Saved) Parks(visit func(fact.Park)) error { return park.Read(s.ParksFile, s.parks, visit) }
