package state

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/rs/zerolog"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/broker/internal/park"
	"github.com/perigeemq/perigeemq/remoting/unpack"
	"github.com/perigeemq/perigeemq/store"
)

const parksFile = "parks.db"

// A snapshot is the state's part of a checkpoint.
type snapshot struct {
	Time   int64        `msgpack:"t"`
	Parks  park.Version `msgpack:"p"`
	Tables []savedTable `msgpack:"r"`
}

type savedTable struct {
	Kind fact.Kind          `msgpack:"k"`
	Rows msgpack.RawMessage `msgpack:"r"`
}

// Open returns the state as of the store's checkpoint, or an empty one if any cache is unusable.
// The caller applies the log from [State.Applied] on.
func Open(st *store.Store, dir string, log zerolog.Logger) (*State, error) {
	path, recovery := filepath.Join(dir, parksFile), st.Recovery()
	s := newState(st)
	if recovery.State != nil {
		err := s.restore(recovery.State, path)
		if err == nil {
			s.moveTo(recovery.Applied)
			return s, nil
		}
		if errors.Is(err, ErrNewerFormat) {
			return nil, err // The release that wrote the caches can still use them.
		}
		log.Warn().Err(err).Msg("a cache is unusable; rebuilding from the log")
		if err := st.DiscardCaches(); err != nil {
			return nil, err
		}
		s = newState(st)
	}
	s.moveTo(st.Log().Start())
	return s, s.openParks(path, park.Version{})
}

func (s *State) openParks(path string, version park.Version) error {
	parks, err := park.Open(path, version)
	s.Parks = &Parks{Table: parks, proposed: proposals[int64, fact.Park]{}}
	if err == nil {
		s.show()
	}
	return err
}

func (s *State) restore(encoded []byte, parksPath string) error {
	var snap snapshot
	if err := unpack.Unmarshal(encoded, &snap); err != nil {
		return err
	}
	for _, saved := range snap.Tables {
		if err := checkSaved(saved); err != nil {
			return err
		}
		if err := s.tables[saved.Kind].restore(saved.Rows); err != nil {
			return err
		}
	}
	s.time.Store(snap.Time)
	return s.openParks(parksPath, snap.Parks)
}

// checkSaved refuses the tables of a later release. The level's comes first, so no later row is taken for damage.
func checkSaved(saved savedTable) error {
	if saved.Kind >= fact.Kinds {
		return fmt.Errorf("the checkpoint has a table of unknown kind %d: %w", saved.Kind, ErrNewerFormat)
	}
	if saved.Kind < fact.KindFormat {
		return fmt.Errorf("the checkpoint has a table of kind %d, which has none", saved.Kind)
	}
	if saved.Kind != fact.KindFormat {
		return nil
	}
	var levels []Placed[fact.Format]
	if err := unpack.Unmarshal(saved.Rows, &levels); err != nil || len(levels) == 0 {
		return err
	}
	return checkFormat(levels[0].Row, false)
}

// BeginCheckpoint captures the applied state. The caller runs commit on any goroutine,
// and begins the next checkpoint only after that. commit returns the size of the state.
func (s *State) BeginCheckpoint() (commit func() (size int, err error)) {
	checkpoint := s.Store.BeginCheckpoint(s.applied)
	writeParks := s.Parks.Freeze(s.applied.Position)
	encodeTables := s.captureTables()
	snap, restarts := snapshot{Time: s.Time()}, s.restarts
	return func() (size int, err error) {
		s.saving.Lock()
		defer s.saving.Unlock()
		if restarts != s.restarts {
			return 0, nil
		}
		err = checkpoint.Commit(func() (encoded []byte, err error) {
			if snap.Parks, err = writeParks(); err != nil {
				return nil, err
			}
			if snap.Tables, err = encodeTables(); err != nil {
				return nil, err
			}
			encoded, err = encode(snap)
			size = len(encoded)
			return encoded, err
		})
		return size, err
	}
}

func (s *State) captureTables() func() ([]savedTable, error) {
	var saved []savedTable
	var encoders []func() ([]byte, error)
	for kind, t := range s.eachTable {
		saved, encoders = append(saved, savedTable{Kind: kind}), append(encoders, t.capture())
	}
	return func() (_ []savedTable, err error) {
		for i, encodeRows := range encoders {
			if saved[i].Rows, err = encodeRows(); err != nil {
				return nil, err
			}
		}
		return saved, nil
	}
}

func encode[V any](v V) ([]byte, error) {
	var out bytes.Buffer
	encoder := msgpack.NewEncoder(&out)
	encoder.UseCompactInts(true)
	err := encoder.Encode(&v)
	return out.Bytes(), err
}

// Restart drops the log and the state, to copy the leader's log from at on.
func (s *State) Restart(at store.Mark) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.restarts++
	for _, t := range s.eachTable {
		t.clear()
	}
	s.moveTo(at)
	defer s.show()
	return errors.Join(s.Store.Restart(at), s.Parks.Clear())
}

// Close closes the state's own file. The store stays open.
func (s *State) Close() error { return s.Parks.Close() }
