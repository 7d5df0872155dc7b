package load

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// clockTick is the unit of the times in /proc, which Linux fixes for programs whatever its own tick is.
const clockTick = 10 * time.Millisecond

// A Usage is what a process has consumed so far.
type Usage struct {
	name    string
	CPU     time.Duration
	RssAnon int64 // Bytes. Mapped files are left out: they are the page cache, which the kernel takes back.
}

func readUsage(pid int) (Usage, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return Usage{}, fmt.Errorf("cannot watch process %d, which must be running on this Linux machine: %w", pid, err)
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return Usage{}, fmt.Errorf("cannot watch process %d: %w", pid, err)
	}
	u, err := parseUsage(string(stat), string(status))
	if err != nil {
		return Usage{}, fmt.Errorf("cannot watch process %d: %w", pid, err)
	}
	return u, nil
}

func parseUsage(stat, status string) (Usage, error) {
	// The name is in brackets and may hold anything. User and system time are the 12th and 13th fields after it.
	from, to := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[to+1:])
	if from < 0 || to < from || len(fields) < 13 {
		return Usage{}, fmt.Errorf("unexpected stat file %q", stat)
	}
	u := Usage{name: stat[from+1 : to]}
	for _, field := range fields[11:13] {
		ticks, err := strconv.ParseInt(field, 10, 64)
		if err != nil {
			return Usage{}, err
		}
		u.CPU += time.Duration(ticks) * clockTick
	}
	_, rest, _ := strings.Cut(status, "\nRssAnon:")
	if _, err := fmt.Sscan(rest, &u.RssAnon); err != nil {
		return Usage{}, fmt.Errorf("it reports no memory, so it has ended: %w", err)
	}
	u.RssAnon <<= 10
	return u, nil
}

// ReadUsages asks Linux about each process.
func ReadUsages(pids []int) (usages []Usage, err error) {
	usages = make([]Usage, len(pids))
	for i, pid := range pids {
		if usages[i], err = readUsage(pid); err != nil {
			return nil, err
		}
	}
	return usages, nil
}
