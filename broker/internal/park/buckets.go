package park

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"iter"
	"maps"
	"slices"

	"github.com/vmihailenco/msgpack/v5"
	bolt "go.etcd.io/bbolt"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
	"github.com/perigeemq/perigeemq/remoting/unpack"
)

// Most parks are never carried, so rows are kept by position, which then is the id too.
var (
	rowsBucket    = []byte("rows")    // position -> row
	movedBucket   = []byte("moved")   // id -> position, for carried parks
	dueBucket     = []byte("due")     // run, waiting, due, id -> nothing
	spentBucket   = []byte("spent")   // id -> position, for released parks whose rows are still there
	summaryBucket = []byte("summary") // The two keys below.
	summaryKey    = []byte("summary") // -> summary
	runsKey       = []byte("runs")    // -> how many parks each run has

	bucketNames = [][]byte{rowsBucket, movedBucket, dueBucket, spentBucket, summaryBucket}
)

// bbolt keeps every page that a transaction changes in memory, and due times need have nothing to do with positions.
// So that a write does not touch a page for each park, the index by due time is made of sorted runs, of which a write
// adds to only one, and the rows of released parks are erased a few at a time. Tests lower these limits.
var (
	fullRun   = 64 << 10
	maxErased = 1 << 10
)

// A row is a park, and the run that lists it.
type row struct {
	fact.Park `msgpack:",inline"`
	Run       uint32 `msgpack:"run,omitempty"`
}

type buckets struct{ rows, moved, due, spent, summary *bolt.Bucket }

func bucketsOf(tx *bolt.Tx) buckets {
	return buckets{tx.Bucket(rowsBucket), tx.Bucket(movedBucket), tx.Bucket(dueBucket), tx.Bucket(spentBucket), tx.Bucket(summaryBucket)}
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// encode returns msgpack and then its CRC-32C, since bbolt checks no page but its first two.
func encode(value any) ([]byte, error) {
	encoded, err := msgpack.Marshal(value)
	return binary.BigEndian.AppendUint32(encoded, crc32.Checksum(encoded, castagnoli)), err
}

func (b buckets) decode(encoded []byte, value any) error {
	end := len(encoded) - crc32.Size
	if end < 0 || binary.BigEndian.Uint32(encoded[end:]) != crc32.Checksum(encoded[:end], castagnoli) {
		return b.damaged("a row fails its checksum")
	}
	return unpack.Unmarshal(encoded[:end], value)
}

func (b buckets) damaged(cause string) error { return damaged(b.summary.Tx().DB().Path(), cause) }

func (b buckets) isSpent(id int64) bool { return b.spent.Get(number(id)) != nil }

func (b buckets) get(id int64) (r row, ok bool, err error) {
	key := number(id)
	if position := b.moved.Get(key); position != nil {
		key = position
	}
	value := b.rows.Get(key)
	if value == nil || b.isSpent(id) {
		return r, false, nil
	}
	err = b.decode(value, &r)
	return r, err == nil && r.ID == id, err
}

// byDue yields the ids of the parks from there on that wait for the same thing, merging the runs.
func (b buckets) byDue(from Cursor) iter.Seq[int64] {
	type head struct {
		*bolt.Cursor
		prefix, key []byte
	}
	return func(yield func(int64) bool) {
		var heads []*head
		for run := range uint32(b.due.Sequence()) {
			start := from.key(run)
			if next, _ := b.due.Cursor().Seek(start); next == nil {
				break // The count of runs has no checksum, and may be billions.
			}
			h := &head{Cursor: b.due.Cursor(), prefix: start[:duePrefix]}
			if h.key, _ = h.Seek(start); bytes.HasPrefix(h.key, h.prefix) {
				heads = append(heads, h)
			}
		}
		for len(heads) > 0 {
			h := slices.MinFunc(heads, func(x, y *head) int { return bytes.Compare(x.key[duePrefix:], y.key[duePrefix:]) })
			if !yield(int64(binary.BigEndian.Uint64(h.key[len(h.key)-8:]))) {
				return
			}
			if h.key, _ = h.Next(); !bytes.HasPrefix(h.key, h.prefix) {
				heads = slices.DeleteFunc(heads, func(other *head) bool { return other == h })
			}
		}
	}
}

// write goes through each bucket in key order: bbolt splits pages only at the commit, so any other order is quadratic.
func (b buckets) write(l *layer) error {
	b.rows.FillPercent, b.due.FillPercent = 0.95, 0.8
	var runs []int
	if saved := b.summary.Get(runsKey); saved != nil {
		if err := b.decode(saved, &runs); err != nil {
			return err
		}
	}
	if len(runs) == 0 || slices.Min(runs) >= fullRun {
		runs = append(runs, 0)
	}
	run := uint32(slices.Index(runs, slices.Min(runs)))
	runs[run] += l.byDue.Len()

	erased := 0
	for _, id := range slices.Sorted(maps.Keys(l.changes)) {
		c := l.changes[id]
		if c.hides {
			if err := b.delete(id, runs, c.released && erased >= maxErased); err != nil {
				return err
			}
			erased++
		}
		if !c.released {
			if err := b.put(row{c.park, run}); err != nil {
				return err
			}
		}
	}
	var err error
	l.byDue.Scan(func(c Cursor) bool {
		err = b.due.Put(c.key(run), nil)
		return err == nil
	})
	return errors.Join(err, b.due.SetSequence(uint64(len(runs))), b.save(runsKey, runs))
}

func (b buckets) save(key []byte, value any) error {
	encoded, err := encode(value)
	if err != nil {
		return err
	}
	return b.summary.Put(key, encoded)
}

func (b buckets) put(r row) error {
	value, err := encode(&r)
	if err == nil && r.Position != r.ID {
		err = b.moved.Put(number(r.ID), number(r.Position))
	}
	return errors.Join(err, b.rows.Put(number(r.Position), value))
}

// delete takes a park out of its run. Its row goes now, or later with a sweep.
func (b buckets) delete(id int64, runs []int, later bool) error {
	r, ok, err := b.get(id)
	if !ok {
		return err
	}
	runs[r.Run]--
	if later {
		err = b.spent.Put(number(id), number(r.Position))
	} else {
		err = b.erase(number(id), number(r.Position))
	}
	return errors.Join(err, b.due.Delete(CursorAt(r.Park).key(r.Run)))
}

func (b buckets) erase(id, position []byte) error {
	return errors.Join(b.rows.Delete(position), b.moved.Delete(id))
}

// someSpent returns as many ids as one transaction may sweep.
func (b buckets) someSpent() (ids []int64) {
	c := b.spent.Cursor()
	for key, _ := c.First(); key != nil && len(ids) < maxErased; key, _ = c.Next() {
		ids = append(ids, int64(binary.BigEndian.Uint64(key)))
	}
	return ids
}

func (b buckets) sweep(ids []int64) error {
	for _, id := range ids {
		key := number(id)
		if err := errors.Join(b.erase(key, b.spent.Get(key)), b.spent.Delete(key)); err != nil {
			return err
		}
	}
	return nil
}

func number(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }

// duePrefix is the length of a key's run and waiting.
const duePrefix = 5

func (c Cursor) key(run uint32) []byte {
	key := append(binary.BigEndian.AppendUint32(make([]byte, 0, duePrefix+16), run), byte(c.waiting))
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(key, uint64(c.due)), uint64(c.id))
}
