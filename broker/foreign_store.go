package broker

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/store/vfs"
)

// validateStore refuses a folder that Apache RocketMQ has used. Its default is the same as ours and so are the names in
// it, so recovery would take its files for damaged ones. A folder that cannot be read is left for the store to report.
func (c Config) validateStore() error {
	files := c.FS
	if files == nil {
		files = vfs.OS()
	}
	if sign := signOfApache(files, c.StoreDir); sign != "" {
		return fmt.Errorf("storePathRootDir is %s, which holds a store of Apache RocketMQ's (%s), and that format is not read; nothing was touched. "+
			"Name an empty folder, and copy from the running cluster with `mqadmin migrate`", c.StoreDir, sign)
	}
	return nil
}

func signOfApache(files vfs.FS, dir string) string {
	names, _ := files.List(dir)
	for _, name := range names {
		if name == "abort" || name == "timerwheel" || strings.HasPrefix(name, "dledger-") {
			return name
		}
	}
	if tables, _ := files.List(filepath.Join(dir, "config")); slices.Contains(tables, "topics.json") {
		return filepath.Join("config", "topics.json")
	}
	if logs, _ := files.List(filepath.Join(dir, "commitlog")); len(logs) > 0 {
		if first := filepath.Join("commitlog", logs[0]); startsWithApacheRecord(files, filepath.Join(dir, first)) {
			return first
		}
	}
	return ""
}

func startsWithApacheRecord(files vfs.FS, path string) bool {
	file, err := files.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	var head [8]byte
	_, err = file.ReadAt(head[:], 0)
	return err == nil && record.HasMagic(head[:])
}
