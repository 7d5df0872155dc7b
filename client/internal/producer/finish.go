package producer

import (
	"context"
	"fmt"
	"time"

	"github.com/perigeemq/perigeemq/client/internal/cluster"
	"github.com/perigeemq/perigeemq/remoting"
)

// retryOrFail decides what follows a failed attempt. The caller lets go of the lock with unlockAndTell.
func (p *Producer) retryOrFail(b *batch, err error) {
	_, class := cluster.Classify(err)
	spent := p.config.MaxAttempts > 0 && b.attempts >= p.config.MaxAttempts
	if class == remoting.ClassFinal || spent || b.topic.acks == remoting.AcksNone {
		p.finish(b, b.failure(err, nil))
	} else {
		p.retries = append(p.retries, b.event(err))
	}
}

// unlockAndTell lets go of the lock, and then reports the retries that were decided under it.
func (p *Producer) unlockAndTell() {
	retries := p.retries
	p.retries = nil
	p.mu.Unlock()
	if len(retries) > 0 {
		e := retries[0]
		p.config.Logger.Info("send will be retried", "topic", e.Queue.Topic, "broker", e.Queue.Broker, "batches", len(retries), "error", e.Err)
	}
	if p.config.Retried != nil {
		for _, event := range retries {
			p.config.Retried(event)
		}
	}
}

func (p *Producer) expire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	timeout := p.config.DeliveryTimeout
	overdue := func(b *batch) bool { return time.Since(b.born) >= timeout }
	if oldest := p.giveUpWhile(overdue, p.timedOut()); oldest != nil {
		p.expiry.Reset(timeout - time.Since(oldest.born))
	} else {
		p.expiry = nil
	}
}

func (p *Producer) timedOut() error {
	return fmt.Errorf("not acknowledged within the delivery timeout of %v: %w", p.config.DeliveryTimeout, context.DeadlineExceeded)
}

// giveUpWhile fails unfinished batches from the oldest on, and returns the first that is not chosen.
func (p *Producer) giveUpWhile(chosen func(*batch) bool, why error) (spared *batch) {
	var doomed []*batch
	for e := p.live.Front(); e != nil && spared == nil; e = e.Next() {
		switch b := e.Value.(*batch); {
		case b.finished:
		case chosen(b):
			doomed = append(doomed, b)
		default:
			spared = b
		}
	}
	for _, b := range doomed {
		switch {
		case b.finished: // It was stored, and only waited for one before it.
		case b.stored:
			p.finish(b, nil)
		default:
			p.fail(b, b.explain(why))
		}
	}
	return spared
}

// fail finishes a batch from outside its stream, which then carries on.
func (p *Producer) fail(b *batch, err error) {
	p.finish(b, err)
	if b.stream != nil {
		b.stream.advance()
	}
}

// finish gives a batch its outcome. Waiting callers learn it at once, callbacks in their turn.
func (p *Producer) finish(b *batch, err error) {
	b.finished, b.sealed, b.err = true, true, err
	switch t := b.topic; {
	case b.stream != nil:
		b.stream.remove(b)
	case b.keyed:
		t.unrouted.batches = without(t.unrouted.batches, b)
	default:
		t.loose.batches = without(t.loose.batches, b)
	}
	if b.flying { // Its lane may be reading the body, which therefore must not be lent out again.
		b.storage = &storage{body: make([]byte, 0, leastBytes), items: b.items}
	}
	if b.calls > 0 {
		b.answerCalls()
	}
	if b.callbacks > 0 || p.config.Sent != nil || err != nil {
		p.reports = append(p.reports, b)
		signal(p.notify)
	} else {
		p.retire(b)
	}
}

func (b *batch) answerCalls() {
	var previous *call
	for it, receipt := range b.receipts() {
		if it.call != previous && previous != nil {
			close(previous.done)
		}
		if previous = it.call; previous != nil {
			previous.receipts, previous.err = append(previous.receipts, receipt), b.err
		}
	}
	if previous != nil {
		close(previous.done)
	}
}

// retire forgets a batch whose messages have all been reported, or have moved to others.
func (p *Producer) retire(b *batch) {
	b.finished, b.sealed = true, true
	p.refund(b)
	p.memory.put(b.storage)
	b.storage = nil
	b.topic.batches--
	p.live.Remove(b.element)
	for oldest := p.live.Front(); len(p.flushes) > 0; p.flushes = p.flushes[1:] {
		if oldest != nil && oldest.Value.(*batch).serial <= p.flushes[0].serial {
			break
		}
		close(p.flushes[0].done)
	}
}

// reportLoop runs every callback, one at a time, so that a slow one holds up no connection.
func (p *Producer) reportLoop() {
	for last := false; !last; {
		select {
		case <-p.notify:
		case <-p.ctx.Done():
			last = true
		}
		p.mu.Lock()
		for len(p.reports) > 0 {
			b := p.reports[0]
			p.reports = without(p.reports, b)
			p.refund(b) // First, so that senders go on meanwhile.
			p.mu.Unlock()
			p.report(b)
			p.mu.Lock()
			p.retire(b)
		}
		p.mu.Unlock()
	}
}

func (p *Producer) report(b *batch) {
	if p.config.Sent != nil {
		p.config.Sent(b.event(b.err))
	}
	if untold := len(b.items) - b.calls - b.callbacks; untold > 0 && b.err != nil {
		p.config.Logger.Warn("sends failed with nobody waiting", "topic", b.topic.name, "messages", untold, "error", b.err)
	}
	if b.callbacks > 0 {
		for it, receipt := range b.receipts() {
			if it.callback != nil {
				it.callback.Done(receipt, b.err)
			}
		}
	}
}
