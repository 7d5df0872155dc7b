package leader

import (
	"sync"

	"github.com/perigeemq/perigeemq/remoting"
)

const (
	maxHeldPulls = 200_000
	// A pull counts once more for each so many bytes of the filter and the group's name that it brings.
	heldPullBytes = 512
)

var errTooManyHeld = remoting.Errorf(remoting.Busy, "the broker holds %d pulls that wait for messages, which is the most; "+
	"give topics fewer queues, or spread the groups over more brokers", maxHeldPulls)

// countAsHeld adds the pull's weight to pullsHeld, and the caller takes it off again either way.
// A pull that finds messages is never held, so never refused.
func (p *pull) countAsHeld() error {
	p.weight = int64(1 + (len(p.group)+len(p.wish.filter.String()))/heldPullBytes)
	if p.pullsHeld.Add(p.weight) > maxHeldPulls {
		return errTooManyHeld
	}
	return nil
}

// heldPulls keeps one held pull for each queue that a connection of the SDK reads in a group. The SDK cannot
// withdraw a pull when it gives up a queue. Left behind, these would pile up, and take the news of a reset.
type heldPulls struct {
	mu    sync.Mutex
	pulls map[heldKey]chan struct{}
}

type heldKey struct {
	group, topic string
	number       int32
}

// enter returns a channel that is closed when another pull takes the place.
func (h *heldPulls) enter(key heldKey) chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.pulls == nil {
		h.pulls = map[heldKey]chan struct{}{}
	}
	if earlier := h.pulls[key]; earlier != nil {
		close(earlier)
	}
	h.pulls[key] = make(chan struct{})
	return h.pulls[key]
}

func (h *heldPulls) leave(key heldKey, replaced chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.pulls[key] == replaced {
		delete(h.pulls, key)
	}
}
