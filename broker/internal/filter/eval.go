package filter

import (
	"bytes"

	"github.com/perigeemq/perigeemq/remoting/record"
)

// A node is a part of a condition. Logic has three values, and the rules for null are Apache RocketMQ's,
// odd ones included, so that a filter selects the same messages on both.
type node interface {
	eval(record.Properties) value
}

type literal value

func (n literal) eval(record.Properties) value { return value(n) }

type property string

func (n property) eval(p record.Properties) value {
	if v := p.Get(string(n)); v != nil {
		return value{kind: text, text: v}
	}
	return value{}
}

// bare is a property that stands alone as a condition. It is never true, since properties are text.
type bare property

func (n bare) eval(p record.Properties) value {
	if property(n).eval(p).kind == null {
		return value{}
	}
	return truth(false)
}

// minus negates something other than a number, which gives null.
type minus struct{ operand node }

func (n minus) eval(p record.Properties) value {
	if v := n.operand.eval(p); v.kind == unreadable {
		return v
	}
	return value{}
}

type not struct{ operand node }

func (n not) eval(p record.Properties) value {
	v := n.operand.eval(p)
	if v.kind == boolean {
		return truth(!v.truth)
	}
	return v
}

// A junction is OR when a true term decides it, and AND when a false one does.
type junction struct {
	decisive bool
	terms    []node
}

func (n junction) eval(p record.Properties) value {
	result := truth(!n.decisive)
	for _, term := range n.terms {
		v := term.eval(p)
		if v.is(n.decisive) || v.kind == unreadable {
			return v
		}
		if v.kind == null {
			result = v
		}
	}
	return result
}

// equal also serves IS NULL, with a null on its right.
type equal struct{ left, right node }

func (n equal) eval(p record.Properties) value {
	a, b := n.left.eval(p), n.right.eval(p)
	a, b = a.as(b.kind), b.as(a.kind)
	switch {
	case a.kind == unreadable || b.kind == unreadable:
		return value{kind: unreadable}
	case b.kind == null:
		return truth(a.kind == null)
	case a.kind == null:
		return a
	case a.isNumber() && b.isNumber():
		return truth(compareNumbers(a, b) == 0)
	}
	return truth(a.kind == b.kind && a.truth == b.truth && bytes.Equal(a.text, b.text))
}

// An ordering is true when the left side is below, at or above the right one, as its fields say.
type ordering struct {
	left, right      node
	below, at, above bool
}

func (n ordering) eval(p record.Properties) value {
	a, b := n.left.eval(p), n.right.eval(p)
	if a.kind == text && b.kind == text {
		a = a.as(decimal)
	}
	a, b = a.as(b.kind), b.as(a.kind)
	switch {
	case a.kind == unreadable || b.kind == unreadable:
		return value{kind: unreadable}
	case a.kind == null || b.kind == null:
		return value{}
	}
	order := compareNumbers(a, b)
	return truth(order < 0 && n.below || order == 0 && n.at || order > 0 && n.above)
}

type in struct {
	property property
	values   set
}

func (n in) eval(p record.Properties) value {
	v := n.property.eval(p)
	if v.kind == null {
		return v
	}
	return truth(n.values[string(v.text)])
}

// A search is CONTAINS, STARTSWITH or ENDSWITH. Without text on both sides it is false, and so is its NOT form.
type search struct {
	operand node
	test    func(text, part []byte) bool
	part    []byte
	negated bool
}

func (n search) eval(p record.Properties) value {
	v := n.operand.eval(p)
	if v.kind == unreadable {
		return v
	}
	return truth(v.kind == text && len(n.part) > 0 && n.test(v.text, n.part) != n.negated)
}
