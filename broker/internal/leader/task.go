package leader

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxTasks bounds the requests that run apart from their connections. Held pulls leave room for all others.
	maxTasks = maxHeldPulls + 50_000
	// So many goroutines wait so long for a next task. A new one would spend a third of a pull's time on growing its stack.
	maxIdleWorkers = 64
	maxIdleTime    = 20 * time.Millisecond
)

// tasks are a leadership's goroutines.
type tasks struct {
	running, idle atomic.Int64
	next          chan func() // To an idle worker.

	mu      sync.RWMutex // Keeps tasks from starting once Wait has begun.
	stopped bool
	wg      sync.WaitGroup
}

// Wait returns once the leadership is over and its goroutines have ended.
func (s *Service) Wait() {
	<-s.ctx.Done()
	s.tasks.mu.Lock()
	s.tasks.stopped = true
	s.tasks.mu.Unlock()
	s.tasks.wg.Wait()
}

// spawn runs task in the background, unless there are too many or the leadership is over.
func (s *Service) spawn(task func()) error {
	t := &s.tasks
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.stopped {
		return ErrNotLeader
	}
	if t.running.Add(1) > maxTasks {
		t.running.Add(-1)
		return errBusy
	}
	select {
	case t.next <- task:
	default:
		t.wg.Go(func() { t.work(task) })
	}
	return nil
}

func (t *tasks) work(task func()) {
	timer := time.NewTimer(maxIdleTime)
	for task != nil {
		task()
		t.running.Add(-1)
		timer.Reset(maxIdleTime)
		task = t.await(timer.C)
	}
}

// await returns a worker's next task, or nil if it is to end.
func (t *tasks) await(timeout <-chan time.Time) (task func()) {
	defer t.idle.Add(-1)
	if t.idle.Add(1) <= maxIdleWorkers {
		select {
		case task = <-t.next:
		case <-timeout:
		}
	}
	return task
}
