package broker

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/remoting"
)

// A FlushType says when a message counts as stored.
type FlushType string

// The flush types.
const (
	AsyncFlush FlushType = "ASYNC_FLUSH" // In the page cache.
	SyncFlush  FlushType = "SYNC_FLUSH"  // On the disk.
)

// MarshalText implements [encoding.TextMarshaler].
func (f FlushType) MarshalText() ([]byte, error) { return []byte(f), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (f *FlushType) UnmarshalText(text []byte) error {
	if *f = FlushType(strings.ToUpper(string(text))); *f != AsyncFlush && *f != SyncFlush {
		return fmt.Errorf("use %s or %s", AsyncFlush, SyncFlush)
	}
	return nil
}

// DelayLevels are the delays that messages ask for by number, from 1. As text: "1s 5m 2h 1d".
type DelayLevels []time.Duration

func defaultDelayLevels() (levels DelayLevels) {
	_ = levels.UnmarshalText([]byte("1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h"))
	return levels
}

type delayUnit struct {
	suffix string
	length time.Duration
}

var delayUnits = []delayUnit{{"d", 24 * time.Hour}, {"h", time.Hour}, {"m", time.Minute}, {"s", time.Second}, {"ms", time.Millisecond}}

// MarshalText implements [encoding.TextMarshaler].
func (l DelayLevels) MarshalText() ([]byte, error) {
	words := make([]string, len(l))
	for i, delay := range l {
		delay = delay.Truncate(time.Millisecond)
		unit := delayUnits[slices.IndexFunc(delayUnits, func(u delayUnit) bool { return delay%u.length == 0 })]
		words[i] = strconv.FormatInt(int64(delay/unit.length), 10) + unit.suffix
	}
	return []byte(strings.Join(words, " ")), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (l *DelayLevels) UnmarshalText(text []byte) error {
	*l = nil
	for word := range strings.FieldsSeq(string(text)) {
		digits := strings.TrimRight(word, "dhms")
		unit := slices.IndexFunc(delayUnits, func(u delayUnit) bool { return u.suffix == word[len(digits):] })
		count, err := strconv.ParseUint(digits, 10, 16)
		if err != nil || unit < 0 {
			return fmt.Errorf("%q is not a delay such as 500ms, 10s, 5m, 2h or 1d", word)
		}
		*l = append(*l, time.Duration(count)*delayUnits[unit].length)
	}
	return nil
}

// A Peer is one replica of a group.
type Peer struct {
	Name    string
	Address string // The host and port on which the replicas talk to each other.
}

// Peers are the replicas of a group. As text: "n0-host:port;n1-host:port".
type Peers []Peer

// MarshalText implements [encoding.TextMarshaler].
func (p Peers) MarshalText() ([]byte, error) {
	words := make([]string, len(p))
	for i, peer := range p {
		words[i] = peer.Name + "-" + peer.Address
	}
	return []byte(strings.Join(words, ";")), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (p *Peers) UnmarshalText(text []byte) error {
	*p = nil
	for word := range strings.SplitSeq(string(text), ";") {
		if word = strings.TrimSpace(word); word != "" {
			name, address, _ := strings.Cut(word, "-")
			*p = append(*p, Peer{name, address})
		}
	}
	return p.validate()
}

func (p Peers) validate() error {
	if len(p) > replica.MaxMembers {
		return fmt.Errorf("a group has at most %d replicas", replica.MaxMembers)
	}
	for i, peer := range p {
		err := replica.ValidateName(peer.Name)
		if err == nil {
			err = validateAddress(peer.Address)
		}
		if err != nil {
			return fmt.Errorf("%w; write each replica as name-host:port, with semicolons between them", err)
		}
		if slices.ContainsFunc(p[:i], func(other Peer) bool { return other.Name == peer.Name || other.Address == peer.Address }) {
			return fmt.Errorf("%s-%s repeats the name or the address of another replica", peer.Name, peer.Address)
		}
	}
	return nil
}

func (p Peers) find(name string) (Peer, bool) {
	if i := slices.IndexFunc(p, func(peer Peer) bool { return peer.Name == name }); i >= 0 {
		return p[i], true
	}
	return Peer{}, false
}

func validateAddress(address string) error {
	if !remoting.IsAddress(address) {
		return fmt.Errorf("%q is not a host:port", address)
	}
	return nil
}
