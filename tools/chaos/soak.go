package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/perigeemq/perigeemq/tools/chaos/internal/servers"
	"github.com/perigeemq/perigeemq/tools/chaos/internal/vitals"
)

const (
	shortestSoak = 2 * time.Minute // Time for a timer to outlive its file.
	longestSoak  = 2 * time.Hour   // The history is in memory.
	// In a run shorter than this, the log and the tables are still filling when the first readings count.
	shortestJudged = 10 * time.Minute

	soakRate = 200
	// The log reaches back some 40 s at that rate. Its limit spares what a group has not consumed, however slow the machine is.
	soakFileSize = 256 << 10
	soakLogSize  = 16 * soakFileSize

	rests = 120 // In a run, at most.
	// settling lets the clients find a new leader, and then lets their last requests end.
	settling = time.Second
)

var soakSettings = []string{fmt.Sprint("mappedFileSizeCommitLog=", soakFileSize), fmt.Sprint("maxCommitLogSize=", soakLogSize)}

// A soakRun is a long run with retention. A process that ends forgets its leaks, so one replica and one NameServer never do.
// A leadership forgets its own too, so in the middle third that replica stays the leader.
type soakRun struct {
	run
	dir      string
	survivor *servers.Process
	findings soakResult
}

// A stance is what the survivor is while the servers are measured.
type stance string

const (
	following stance = "as a follower"
	leading   stance = "as a new leader"
	reigning  stance = "as a lasting leader"
)

func (r *soakRun) execute(ctx context.Context, dir string, blows *dealer) error {
	return r.underLoad(ctx, dir, func(ctx context.Context) error {
		r.dir, r.survivor = dir, r.cluster.Replicas[0]
		r.spared = []*servers.Process{r.survivor, r.cluster.NameServers[0]}
		fmt.Fprintf(r.out, "%s and %s are paused where a fault would end them\n", r.spared[0].Name, r.spared[1].Name)
		if r.duration < shortestJudged {
			fmt.Fprintf(r.out, "growth is judged only in a run of %v or more\n", shortestJudged)
		}
		for began, round := time.Now(), 0; time.Since(began) < r.duration; round++ {
			s := []stance{following, leading}[round%2]
			if 3*time.Since(began)/r.duration == 1 {
				s = reigning
			}
			if err := r.rest(ctx, s); err != nil {
				return err
			}
			for rested := time.Now(); time.Since(rested) < r.duration/rests; {
				b := blows.next()
				if s == reigning {
					b = b.offTheLeader()
				}
				if err := r.deal(ctx, b); err != nil {
					return err
				}
			}
		}
		if err := r.endRetention(ctx); err != nil {
			return err
		}
		return r.conclude(ctx)
	})
}

// rest measures the servers while all are well, with the clients connected and the sends held back:
// the buffers of a busy leader would hide a small leak.
func (r *soakRun) rest(ctx context.Context, s stance) error {
	leader := r.survivor
	if s == following {
		leader = r.cluster.Replicas[1+len(r.result.resumes)%(r.replicas-1)]
	}
	if err := r.makeLeader(ctx, leader); err != nil {
		return err
	}
	sleep(ctx, settling)
	defer r.load.Hold()()
	sleep(ctx, settling)
	for _, p := range slices.Concat(r.cluster.Replicas, r.cluster.NameServers) {
		if p != leader || p == r.survivor { // The others compare as followers.
			if err := r.measure(ctx, p, s); err != nil {
				return err
			}
		}
	}
	if s != reigning {
		return nil
	}
	return await(ctx, "the term", func(ctx context.Context) error {
		set, err := r.admin.Replicas(ctx, servers.BrokerName)
		if replica, _ := set.Replica(r.survivor.Name); err == nil {
			r.findings.reign.note(replica.Term, time.Now())
		}
		return err
	})
}

func (r *soakRun) measure(ctx context.Context, p *servers.Process, s stance) error {
	name := p.Name
	if p == r.survivor {
		name += " " + string(s)
	}
	w := r.findings.watch(name, slices.Contains(r.spared, p) && r.duration >= shortestJudged)
	return await(ctx, "the figures of "+p.Name, func(ctx context.Context) error {
		reading, err := vitals.Read(ctx, p, filepath.Join(r.dir, fmt.Sprintf("%s.%03d.heap", p.Name, len(r.result.resumes))))
		if err == nil {
			w.series = append(w.series, reading)
		}
		return err
	})
}

// endRetention counts the files that have gone, and keeps the rest, so that each replica's last reader finds the same.
func (r *soakRun) endRetention(ctx context.Context) error {
	for _, p := range r.cluster.Replicas {
		if err := await(ctx, p.Name+" to end retention", func(ctx context.Context) error {
			start, err := firstPosition(p.Store)
			if err == nil {
				err = r.admin.ChangeSettings(ctx, p.Address, map[string]string{"maxCommitLogSize": "0"})
			}
			if err == nil {
				r.findings.trimmed = append(r.findings.trimmed, start/soakFileSize)
			}
			return err
		}); err != nil {
			return err
		}
	}
	// A trim that is under way ends with its leadership.
	return errors.Join(r.makeLeader(ctx, r.cluster.Replicas[1]), r.makeLeader(ctx, r.survivor))
}

// firstPosition returns where a store's oldest CommitLog file begins, which is its name.
func firstPosition(store string) (int64, error) {
	files, err := os.ReadDir(filepath.Join(store, "commitlog"))
	for _, file := range files {
		if position, err := strconv.ParseInt(file.Name(), 10, 64); err == nil {
			return position, nil
		}
	}
	return 0, errors.Join(fmt.Errorf("%s has no CommitLog file", store), err)
}

func (r *soakRun) judge() error {
	if r.result.checked {
		r.findings.report(r.out, r.duration, r.load.Tally.All(), &r.result.violations)
	}
	return r.run.judge()
}
