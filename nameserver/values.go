package nameserver

import (
	"sync"

	"github.com/perigeemq/perigeemq/remoting"
)

const (
	maxValues    = 10_000
	maxValueSize = 4 << 10 // With its namespace and key.
)

// A valueTable holds the notes that Apache's mqadmin leaves about ordered topics, until the
// NameServer stops. As under Apache's defaults, they have no effect on routes.
type valueTable struct {
	mu     sync.Mutex
	values map[valueKey]string
}

type valueKey struct{ namespace, key string }

func (t *valueTable) put(key valueKey, value string) error {
	if size := len(key.namespace) + len(key.key) + len(value); size > maxValueSize {
		return remoting.Errorf(remoting.TooLarge, "namespace, key and value have %d bytes; the limit is %d", size, maxValueSize)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, known := t.values[key]; !known && len(t.values) >= maxValues {
		return remoting.Errorf(remoting.QuotaExceeded, "the NameServer holds %d values already; delete some", maxValues)
	}
	if t.values == nil {
		t.values = map[valueKey]string{}
	}
	t.values[key] = value
	return nil
}

func (t *valueTable) get(key valueKey) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	value, ok := t.values[key]
	if !ok {
		return "", remoting.Errorf(remoting.NotFound, "namespace %.128q has no key %.128q", key.namespace, key.key)
	}
	return value, nil
}

func (t *valueTable) delete(key valueKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.values, key)
}
