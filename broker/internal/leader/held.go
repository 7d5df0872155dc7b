package leader

import "sync"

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
