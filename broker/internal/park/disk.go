package park

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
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
	path     string
	db       *bolt.DB // Readers look at it only once made is closed.
	made     chan struct{}
	readOnly bool
}

func openDisk(path string, want Version) (*disk, summary, error) {
	d := &disk{path: path}
	if want.Written == 0 {
		return d, summary{}, d.clear()
	}
	s, err := d.load(want)
	return d, s, err
}

// load opens the file that a checkpoint saw at a version.
func (d *disk) load(want Version) (summary, error) {
	// bbolt would fault on a file that was cut short, so look before it does.
	info, err := os.Stat(d.path)
	if err != nil {
		return summary{}, err
	}
	if info.Size() < want.Size {
		return summary{}, fmt.Errorf("%s has shrunk from %d to %d bytes", d.path, want.Size, info.Size())
	}
	d.made = make(chan struct{})
	if err := d.open(); err != nil {
		return summary{}, err
	}
	var s summary
	err = d.view(func(tx *bolt.Tx) error {
		for _, name := range bucketNames {
			if tx.Bucket(name) == nil {
				return fmt.Errorf("%s has another layout: it lacks %q", d.path, name)
			}
		}
		b := bucketsOf(tx)
		return b.decode(b.summary.Get(summaryKey), &s)
	})
	if err == nil && s.Written < want.Written {
		err = fmt.Errorf("%s is older than the checkpoint", d.path)
	}
	if err != nil {
		return summary{}, errors.Join(err, d.close())
	}
	return s, nil
}

func (d *disk) open() (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer d.guard(&err)
	db, err := bolt.Open(d.path, 0o600, &bolt.Options{
		Timeout:         time.Second,
		ReadOnly:        d.readOnly,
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
		*err = damaged(d.path, fmt.Sprint(cause))
	}
}

func damaged(path, cause string) error {
	return fmt.Errorf("%s is damaged (%s): stop the broker and delete that file to have it rebuilt", path, cause)
}

// view runs read unless nothing has been written yet.
func (d *disk) view(read func(*bolt.Tx) error) (err error) {
	if !d.exists() {
		return nil
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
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
		var r row
		r, ok, err = bucketsOf(tx).get(id)
		p = r.Park
		return err
	})
	return p, ok, err
}

// scan returns the parks from there on that are not hidden, through the first that is past until or limit.
func (d *disk) scan(from Cursor, until int64, limit int, hidden func(id int64) bool) (parks []fact.Park, err error) {
	err = d.view(func(tx *bolt.Tx) error {
		b := bucketsOf(tx)
		for id := range b.byDue(from) {
			if hidden(id) {
				continue
			}
			r, ok, err := b.get(id)
			if err != nil {
				return err
			}
			if !ok {
				return b.damaged("a park that is listed as due has no row")
			}
			if parks = append(parks, r.Park); len(parks) > limit || r.Due > until {
				break
			}
		}
		return nil
	})
	return parks, err
}

func (d *disk) between(from, to int64, limit int, hidden func(id int64) bool) (parks []fact.Park, err error) {
	err = d.view(func(tx *bolt.Tx) error {
		b := bucketsOf(tx)
		c := b.rows.Cursor()
		for key, value := c.Seek(number(from)); key != nil && len(parks) < limit; key, value = c.Next() {
			var r row
			if err := b.decode(value, &r); err != nil || r.Position >= to {
				return err
			}
			if !hidden(r.ID) && !b.isSpent(r.ID) {
				parks = append(parks, r.Park)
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
	err = d.db.Update(func(tx *bolt.Tx) error {
		for _, name := range bucketNames {
			if _, err := tx.CreateBucketIfNotExists(name); err != nil {
				return err
			}
		}
		b := bucketsOf(tx)
		if err := b.write(l); err != nil {
			return err
		}
		return b.save(summaryKey, &s)
	})
	if err == nil {
		_ = d.sweep() // The layer is stored, and the next write sweeps what is left.
	}
	return err
}

// sweep erases the spent rows.
func (d *disk) sweep() (err error) {
	defer d.guard(&err)
	for {
		var ids []int64
		err := d.db.View(func(tx *bolt.Tx) error {
			ids = bucketsOf(tx).someSpent()
			return nil
		})
		if err != nil || len(ids) == 0 {
			return err
		}
		if err := d.db.Update(func(tx *bolt.Tx) error { return bucketsOf(tx).sweep(ids) }); err != nil {
			return err
		}
	}
}
