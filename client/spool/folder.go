package spool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/gofrs/flock"
)

// A folder has one file for each message, named by its id and its state. A file appears by a rename, after
// it was synced, so readers need no lock and a crash leaves no half. Each state has a lock for whoever sends its files.
type folder string

// A state is a file's extension.
type state string

const (
	waiting    state = ".waiting"
	setAside   state = ".aside"
	unfinished state = ".tmp"
)

const idDigits = 16

// A file is a message in the folder. Serials rise in send order.
type file struct {
	serial uint64
	state  state
	size   int64
}

func (f file) id() string { return fmt.Sprintf("%0*x", idDigits, f.serial) }

func (f file) in(s state) file { return file{f.serial, s, f.size} }

func (d folder) path(f file) string { return filepath.Join(string(d), f.id()+string(f.state)) }

func (d folder) lockPath(s state) string { return filepath.Join(string(d), string(s[1:])+".lock") }

func (d folder) create() error {
	err := os.MkdirAll(string(d), 0o700)
	if err == nil { // Now, so that it belongs to the application's user and not to an operator.
		err = os.WriteFile(d.lockPath(setAside), nil, 0o600)
	}
	if err == nil {
		err = folder(filepath.Dir(filepath.Clean(string(d)))).sync()
	}
	if err != nil {
		return fmt.Errorf("cannot create the spool: %w", err)
	}
	return nil
}

// check tells a mistyped path from an empty spool.
func (d folder) check() error {
	if _, err := os.Stat(d.lockPath(setAside)); err != nil {
		return fmt.Errorf("%q is not a spool; give the folder in the application's spool.Config.Dir: %w", string(d), err)
	}
	return nil
}

func (d folder) lock(s state) (*flock.Flock, error) {
	lock := flock.New(d.lockPath(s))
	switch locked, err := lock.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("cannot lock the spool: %w", err)
	case locked:
		return lock, nil
	case s == waiting:
		return nil, fmt.Errorf("%w: a running process has %q, and sends what waits there; each process needs its own folder", ErrInUse, string(d))
	default:
		return nil, fmt.Errorf("%w: the set-aside messages in %q are being replayed or discarded; try again after that", ErrInUse, string(d))
	}
}

// files returns the messages, oldest first.
func (d folder) files() ([]file, error) {
	return d.list(func(s state) bool { return s == waiting || s == setAside })
}

func (d folder) list(wanted func(state) bool) (files []file, _ error) {
	names, err := os.ReadDir(string(d))
	if err != nil {
		return nil, fmt.Errorf("cannot read the spool: %w", err)
	}
	for _, name := range names {
		id, extension, _ := strings.Cut(name.Name(), ".")
		serial, err := strconv.ParseUint(id, 16, 63)
		f := file{serial: serial, state: state("." + extension)}
		if err != nil || f.id() != id || !wanted(f.state) || !name.Type().IsRegular() {
			continue
		}
		if info, err := name.Info(); err == nil { // Or else it has just been sent.
			f.size = info.Size()
			files = append(files, f)
		}
	}
	return files, nil
}

// removeUnfinished clears up after a crash. No sender was told that these were spooled.
func (d folder) removeUnfinished() error {
	files, err := d.list(func(s state) bool { return s == unfinished })
	for _, f := range files {
		err = errors.Join(err, d.remove(f))
	}
	return err
}

func (d folder) read(f file) (Entry, error) {
	data, err := os.ReadFile(d.path(f))
	if err != nil {
		return Entry{}, err
	}
	entry, err := decode(data)
	if err != nil {
		entry = Entry{Error: err.Error(), Damaged: true}
	}
	entry.ID, entry.SetAside = f.id(), f.state == setAside || entry.Damaged
	return entry, nil
}

// damaged reports a file that counts as set aside whatever its name.
func (d folder) damaged(f file) bool {
	entry, _ := d.read(f)
	return entry.Damaged
}

// lines sorts the files in one state by key.
func (d folder) lines(files []file, s state) (lines []*line, _ error) {
	byKey := map[key]*line{}
	for _, f := range files {
		if f.state != s {
			continue
		}
		entry, err := d.read(f)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("cannot read the spool: %w", err)
		}
		k := keyOf(entry.Message)
		if byKey[k] == nil || !k.ordered() {
			byKey[k] = &line{key: k}
			lines = append(lines, byKey[k])
		}
		byKey[k].files = append(byKey[k].files, f)
	}
	return lines, nil
}

// write creates or replaces a file, durably.
func (d folder) write(f file, data []byte) error {
	draft := d.path(f.in(unfinished))
	out, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = out.Write(data); err == nil {
		err = out.Sync()
	}
	if err = errors.Join(err, out.Close()); err == nil {
		err = os.Rename(draft, d.path(f))
	}
	if err != nil {
		os.Remove(draft)
		return err
	}
	return d.sync()
}

func (d folder) putAside(f file) error {
	if err := os.Rename(d.path(f), d.path(f.in(setAside))); err != nil {
		return err
	}
	return d.sync()
}

func (d folder) remove(f file) error {
	if err := os.Remove(d.path(f)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return d.sync()
}

func (d folder) sync() error {
	if runtime.GOOS == "windows" { // It cannot sync a folder.
		return nil
	}
	dir, err := os.Open(string(d))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
