package park

import (
	"bytes"
	"errors"
	"fmt"
	"math"

	bolt "go.etcd.io/bbolt"

	"github.com/perigeemq/perigeemq/broker/internal/fact"
)

// Read visits every park in the file that a checkpoint saw at version, and changes no byte of it.
// It fails if the file is lost or damaged, or its rows do not agree with its totals and its index by due time.
func Read(path string, version Version, visit func(fact.Park)) (err error) {
	if version.Written == 0 {
		return nil
	}
	d := &disk{path: path, readOnly: true}
	s, err := d.load(version)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.close()) }()
	var found Totals
	for from := int64(0); ; {
		parks, err := d.between(from, math.MaxInt64, maxScanned, func(int64) bool { return false })
		if err != nil {
			return err
		}
		if len(parks) == 0 && found == s.Totals {
			return d.checkDue(found)
		}
		if len(parks) == 0 || parks[len(parks)-1].Position < from {
			return fmt.Errorf("the rows of %s do not add up to its totals", path)
		}
		for _, p := range parks {
			found.add(p, 1)
			visit(p)
		}
		from = parks[len(parks)-1].Position + 1
	}
}

// checkDue fails unless the index by due time lists each park once, in its place. One that it lacks would never fall due.
func (d *disk) checkDue(totals Totals) error {
	return d.view(func(tx *bolt.Tx) error {
		b := bucketsOf(tx)
		for waiting := range fact.Waitings {
			left, last := totals.Count[waiting], First(waiting)
			for id := range b.byDue(First(waiting)) {
				r, ok, err := b.get(id)
				if err != nil {
					return err
				}
				key := CursorAt(r.Park).key(r.Run)
				if listed, _ := b.due.Cursor().Seek(key); !ok || !bytes.Equal(listed, key) || !last.less(CursorAt(r.Park)) {
					return b.damaged("a park is listed under the wrong due time")
				}
				left, last = left-1, CursorAt(r.Park)
			}
			if left != 0 {
				return b.damaged("its index by due time does not list each park once")
			}
		}
		return nil
	})
}
