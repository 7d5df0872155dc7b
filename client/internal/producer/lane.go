package producer

import (
	"context"
	"slices"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
)

// stallLimit is how long a broker group may leave every batch unanswered before others are preferred.
const stallLimit = time.Second

// A lane writes the batches of every stream on one broker group, so a group that hangs holds up no other.
type lane struct {
	p      *Producer
	broker string
	wake   chan struct{}

	ready   []*stream // Those that may have something to write, in turn.
	batches int       // In all its streams.
	heard   time.Time // The last answer, or when the wait for one began.
	down    bool      // The last attempt failed for a reason that passes.
	probing bool
}

func (p *Producer) lane(broker string) *lane {
	l := p.lanes[broker]
	if l == nil {
		l = &lane{p: p, broker: broker, wake: make(chan struct{}, 1)}
		p.lanes[broker] = l
		p.start(l.run)
	}
	return l
}

// healthy reports whether the group deserves messages that could go elsewhere. Asking about one that
// is down has it probed, since a message sent to find out could be stuck there.
func (l *lane) healthy(now time.Time) bool {
	if l.down && !l.probing {
		l.probing = true
		l.p.start(l.probe)
	}
	return !l.down && (l.batches == 0 || now.Sub(l.heard) < stallLimit)
}

func (l *lane) probe() {
	p := l.p
	if !p.pause() {
		return
	}
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	err := p.config.Cluster.Ping(ctx, l.broker)

	p.mu.Lock()
	defer p.mu.Unlock()
	l.probing, l.down = false, l.down && err != nil
	for _, topics := range p.topics {
		for _, t := range topics {
			t.assign()
		}
	}
}

func (l *lane) schedule(s *stream) {
	if !s.listed && s.next() != nil {
		s.listed = true
		l.ready = append(l.ready, s)
		signal(l.wake)
	}
}

// front returns the stream whose turn it is, and its batch.
func (l *lane) front() (*stream, *batch) {
	for len(l.ready) > 0 {
		if b := l.ready[0].next(); b != nil {
			return l.ready[0], b
		}
		l.pop()
	}
	return nil, nil
}

func (l *lane) pop() {
	l.ready[0].listed = false
	l.ready = slices.Delete(l.ready, 0, 1)
}

func (l *lane) hasWork() bool {
	l.p.mu.Lock()
	defer l.p.mu.Unlock()
	_, b := l.front()
	return b != nil
}

func (l *lane) run() {
	p := l.p
	for {
		select {
		case <-l.wake:
		case <-p.ctx.Done():
			return
		}
		for l.hasWork() {
			conn, err := p.config.Cluster.Conn(p.ctx, l.broker)
			if err == nil {
				l.writeNext(conn)
				continue
			}
			l.unreachable(err)
			if !p.pause() {
				return
			}
		}
	}
}

func (l *lane) unreachable(err error) {
	l.p.mu.Lock()
	defer l.p.unlockAndTell()
	for _, s := range slices.Clone(l.ready) {
		s.unreachable(err)
	}
}

// writeNext makes one attempt at one batch. It blocks while the connection's buffer is full.
func (l *lane) writeNext(conn *remoting.Conn) {
	p := l.p
	p.mu.Lock()
	s, b := l.front()
	if b == nil {
		p.mu.Unlock()
		return
	}
	header := s.launch(b)
	request := remoting.Request{Code: remoting.CodeProduce, Header: &header, Body: b.body}
	first := b == s.batches[0]
	l.pop()
	l.schedule(s)
	p.mu.Unlock()

	done := func(reply *remoting.Frame, err error) {
		var stored result
		if err == nil && reply != nil {
			err = stored.decode(reply)
		}
		if err != nil {
			p.config.Cluster.Report(conn, err)
		}
		p.mu.Lock()
		defer p.unlockAndTell()
		s.land(b, first, stored, err)
	}
	if header.Acks == remoting.AcksNone {
		err := conn.OneWay(p.ctx, request)
		if err == nil {
			err = conn.Flush(p.ctx)
		}
		done(nil, err)
	} else if err := conn.Go(p.ctx, request, p.config.RequestTimeout, done); err != nil {
		done(nil, err)
	}
}

func (r *result) decode(reply *remoting.Frame) error {
	err := reply.DecodeHeader(&r.ProduceResultHeader)
	if err == nil && len(reply.Body) > 0 {
		var exceptions remoting.ProduceResult
		err = reply.DecodeBody(&exceptions)
		r.exceptions = exceptions
	}
	if err != nil {
		return remoting.Errorf(remoting.OutcomeUnknown, "cannot read the broker's acknowledgement: %w", err)
	}
	return nil
}
