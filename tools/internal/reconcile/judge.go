package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting"
)

// namedPlaces bounds the detail of a repeated key.
const namedPlaces = 4

func withdrawn(l client.Life) bool {
	return l.State == client.EventRolledBack || l.State == client.EventRecalled || l.State == client.EventDeduplicated
}

// A tally is what the messages of one key add up to.
type tally struct {
	copies   map[string]int // By topic: the messages that no forward accounts for.
	handled  bool
	filtered string // A group that filtered one out.
	unmet    string // The first reason why one is not consumed.
}

func (j *job) judge(key string, lives []client.Life) (findings []Finding) {
	sent := slices.DeleteFunc(slices.Clone(lives), withdrawn)
	switch {
	case len(lives) == 0:
		return []Finding{{key, Missing, "the log has no message with this key"}}
	case len(sent) == 0:
		return []Finding{{key, Missing, "its message was " + string(lives[len(lives)-1].State)}}
	}
	t := tally{copies: map[string]int{}}
	for _, l := range sent {
		t.copies[l.Topic]++
	}
	for _, l := range sent {
		t.add(l, j.checked[l.Topic])
	}
	originals := 0
	for _, n := range t.copies {
		originals += n
	}
	if originals > 1 {
		findings = append(findings, Finding{key, Repeated, places(sent)})
	}
	if t.unmet != "" || !t.handled {
		findings = append(findings, Finding{key, Unconsumed, cmp.Or(t.unmet, t.filtered, "no group has handled it")})
	}
	return findings
}

func (t *tally) add(l client.Life, groups []string) {
	var forwarders []string
	for _, o := range l.Outcomes {
		rest, forwarded := strings.CutPrefix(o.Note, remoting.ForwardNote)
		if to, _, _ := strings.Cut(rest, " "); forwarded && t.copies[to] > 0 && (to != l.Topic || t.copies[to] > 1) {
			t.copies[to]--
			forwarders = append(forwarders, o.Group)
		}
	}
	switch {
	case l.State != client.EventStored:
		t.unmet = cmp.Or(t.unmet, fmt.Sprintf("it still waits in %s: %s", l.Topic, l.State))
		return
	case len(groups) == 0 && len(forwarders) == 0:
		t.unmet = cmp.Or(t.unmet, fmt.Sprintf("it is in %s, which none of the groups reads", l.Topic))
	}
	for _, group := range groups {
		o := client.TraceOutcome{Kind: client.OutcomeUnknown, Reason: "retention has removed the message"}
		if i := slices.IndexFunc(l.Outcomes, func(o client.TraceOutcome) bool { return o.Group == group }); i >= 0 {
			o = l.Outcomes[i]
		}
		switch {
		case o.Kind == client.OutcomeHandled:
			t.handled = true
		case o.Kind == client.OutcomeFilteredOut:
			t.filtered = describe(l, group, o)
		case t.unmet == "" && !slices.Contains(forwarders, group):
			t.unmet = describe(l, group, o)
		}
	}
}

func describe(l client.Life, group string, o client.TraceOutcome) string {
	text := fmt.Sprintf("%s in %s: %s", group, l.Topic, o.Kind)
	if why := cmp.Or(o.Note, o.Reason); why != "" {
		text += " (" + why + ")"
	}
	return text
}

func places(lives []client.Life) string {
	var named []string
	for _, l := range lives[:min(len(lives), namedPlaces)] {
		if l.Offset >= 0 {
			named = append(named, fmt.Sprintf("%v@%d", l.Queue, l.Offset))
		} else {
			named = append(named, l.Topic+"/"+l.Queue.Broker)
		}
	}
	if len(lives) > namedPlaces {
		named = append(named, "more")
	}
	return "at " + strings.Join(named, " and ")
}
