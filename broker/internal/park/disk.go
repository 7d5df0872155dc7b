package park

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	bolt "go.etcd.io/bbolt"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
)

// Most parks are never carried, so rows are kept by position, which then is the id too.
var (
	rowsBucket    = []byte("rows")    // position -> the park
	movedBucket   = []byte("moved")   // id -> position, for carried parks
	dueBucket     = []byte("due")     // waiting, due, id -> nothing
	summaryBucket = []byte("summary") // summaryKey -> summary
	summaryKey    = []byte("summary")
)

// A Version is what a checkpoint remembers of the file, to tell later that it is still whole.
type Version struct {
	Written int64 `msgpack:"w"`
	Size    int64 `msgpack:"s"`
}

type summary struct {
	Written int64  `msgpack:"w"`
	Totals  Totals `msgpack:"t"`
}

// A disk is the bbolt file. It is made by the first write, so a broker that parks nothing has none.
type disk struct {
	path string
	db   *bolt.DB // Readers look at it only once Table.written says that it exists.
	made chan struct{}
}

func openDisk(path string, want Version) (*disk, summary, error) {
	d := &disk{path: path}
	if want.Written == 0 {
		return d, summary{}, d.clear()
	}
	// bbolt would fault on a file that was cut short, so look before it does.
	info, err := os.Stat(path)
	if err != nil {
		return nil, summary{}, err
	}
	if info.Size() < want.Size {
		return nil, summary{}, fmt.Errorf("%s has shrunk from %d to %d bytes", path, want.Size, info.Size())
	}
	d.made = make(chan struct{})
	if err := d.open(); err != nil {
		return nil, summary{}, err
	}
	var s summary
	err = d.view(func(tx *bolt.Tx) error { return msgpack.Unmarshal(tx.Bucket(summaryBucket).Get(summaryKey), &s) })
	if err == nil && s.Written < want.Written {
		err = fmt.Errorf("%s is older than the checkpoint", path)
	}
	if err != nil {
		return nil, summary{}, errors.Join(err, d.close())
	}
	return d, s, nil
}

func (d *disk) open() error {
	db, err := bolt.Open(d.path, 0o600, &bolt.Options{
		Timeout:         time.Second,
		FreelistType:    bolt.FreelistMapType,
		InitialMmapSize: 1 << 30, // Growing the mapping would stall readers.
	})
	if err != nil {
		return fmt.Errorf("open %s: %w", d.path, err)
	}
	db.AllocSize = 1 << 20
	d.db = db
	close(d.made)
	return nil
}

func (d *disk) exists() bool {
	select {
	case <-d.made:
		return true
	default:
		return false
	}
}

func (d *disk) close() error {
	if !d.exists() {
		return nil
	}
	return d.db.Close()
}

func (d *disk) clear() error {
	err := d.close()
	d.made = make(chan struct{})
	if removed := os.Remove(d.path); !errors.Is(removed, fs.ErrNotExist) {
		err = errors.Join(err, removed)
	}
	return err
}

func (d *disk) version(written int64) (Version, error) {
	if written == 0 {
		return Version{}, nil
	}
	info, err := os.Stat(d.path)
	if err != nil {
		return Version{}, err
	}
	return Version{Written: written, Size: info.Size()}, nil
}

// guard turns bbolt's panic over a damaged page into an error that names the cure.
func (d *disk) guard(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%s is damaged (%v): stop the broker and delete that file to have it rebuilt", d.path, cause)
	}
}

// view runs read unless nothing has been written yet.
func (d *disk) view(read func(*bolt.Tx) error) (err error) {
	if !d.exists() {
		return nil
	}
	defer d.guard(&err)
	return d.db.View(func(tx *bolt.Tx) error {
		if tx.Bucket(summaryBucket) == nil {
			return nil
		}
		return read(tx)
	})
}

func (d *disk) get(id int64) (p fact.Park, ok bool, err error) {
	err = d.view(func(tx *bolt.Tx) error {
		p, ok, err = bucketsOf(tx).get(id)
		return err
	})
	return p, ok, err
}

// scan returns the parks from there on that are not hidden, through the first that is past until or limit.
func (d *disk) scan(from Cursor, until int64, limit int, hidden func(id int64) bool) (parks []fact.Park, err error) {
	err = d.view(func(tx *bolt.Tx) error {
		b := bucketsOf(tx)
		c := b.due.Cursor()
		for key, _ := c.Seek(from.key()); key != nil && key[0] == byte(from.waiting); key, _ = c.Next() {
			id := int64(binary.BigEndian.Uint64(key[len(key)-8:]))
			if hidden(id) {
				continue
			}
			p, _, err := b.get(id)
			if err != nil {
				return err
			}
			if parks = append(parks, p); len(parks) > limit || p.Due > until {
				break
			}
		}
		return nil
	})
	return parks, err
}

func (d *disk) between(from, to int64, limit int, hidden func(id int64) bool) (parks []fact.Park, err error) {
	err = d.view(func(tx *bolt.Tx) error {
		c := tx.Bucket(rowsBucket).Cursor()
		for key, row := c.Seek(number(from)); key != nil && len(parks) < limit; key, row = c.Next() {
			var p fact.Park
			if err := msgpack.Unmarshal(row, &p); err != nil || p.Position >= to {
				return err
			}
			if !hidden(p.ID) {
				parks = append(parks, p)
			}
		}
		return nil
	})
	return parks, err
}

// write stores a layer and the summary after it, atomically and durably.
func (d *disk) write(l *layer, s summary) (err error) {
	if !d.exists() {
		if err := d.open(); err != nil {
			_ = os.Remove(d.path) // Half a header would fail every later attempt too.
			return err
		}
	}
	defer d.guard(&err)
	return d.db.Update(func(tx *bolt.Tx) error {
		for _, name := range [][]byte{rowsBucket, movedBucket, dueBucket, summaryBucket} {
			if _, err := tx.CreateBucketIfNotExists(name); err != nil {
				return err
			}
		}
		if err := bucketsOf(tx).write(l); err != nil {
			return err
		}
		encoded, err := msgpack.Marshal(&s)
		if err != nil {
			return err
		}
		return tx.Bucket(summaryBucket).Put(summaryKey, encoded)
	})
}

type buckets struct{ rows, moved, due *bolt.Bucket }

func bucketsOf(tx *bolt.Tx) buckets {
	return buckets{rows: tx.Bucket(rowsBucket), moved: tx.Bucket(movedBucket), due: tx.Bucket(dueBucket)}
}

func (b buckets) get(id int64) (p fact.Park, ok bool, err error) {
	key := number(id)
	if position := b.moved.Get(key); position != nil {
		key = position
	}
	row := b.rows.Get(key)
	if row == nil {
		return p, false, nil
	}
	err = msgpack.Unmarshal(row, &p)
	return p, err == nil && p.ID == id, err
}

// write goes through each bucket in key order: bbolt splits pages only at the commit, so any other order is quadratic.
func (b buckets) write(l *layer) error {
	b.rows.FillPercent, b.due.FillPercent = 0.95, 0.8
	for _, id := range slices.Sorted(maps.Keys(l.changes)) {
		c := l.changes[id]
		if c.hides {
			if err := b.delete(id); err != nil {
				return err
			}
		}
		if !c.released {
			if err := b.put(c.park); err != nil {
				return err
			}
		}
	}
	var err error
	l.byDue.Scan(func(c Cursor) bool {
		err = b.due.Put(c.key(), nil)
		return err == nil
	})
	return err
}

func (b buckets) put(p fact.Park) error {
	row, err := msgpack.Marshal(&p)
	if err == nil && p.Position != p.ID {
		err = b.moved.Put(number(p.ID), number(p.Position))
	}
	return errors.Join(err, b.rows.Put(number(p.Position), row))
}

func (b buckets) delete(id int64) error {
	p, ok, err := b.get(id)
	if !ok {
		return err
	}
	return errors.Join(b.rows.Delete(number(p.Position)), b.moved.Delete(number(id)), b.due.Delete(CursorAt(p).key()))
}

func number(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }

func (c Cursor) key() []byte {
	key := append(make([]byte, 0, 17), byte(c.waiting))
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(key, uint64(c.due)), uint64(c.id))
}
