package filter

import (
	"bytes"
	"fmt"
	"math"
	"strings"
)

// A parser reads this grammar, in which NOT binds tighter than any comparison:
//
//	or       = and { OR and }
//	and      = equality { AND equality }
//	equality = relation { ( = | <> ) relation | IS [NOT] NULL }
//	relation = unary { ( < | <= | > | >= ) unary | [NOT] BETWEEN unary AND unary | [NOT] IN "(" string { , string } ")"
//	                 | [NOT] ( CONTAINS | STARTSWITH | ENDSWITH ) string }
//	unary    = ( + | - | NOT ) unary | literal | name | "(" or ")"
//
// The first error is kept and ends the input, so that every rule returns soon after.
type parser struct {
	source source
	tokens []token // What is left, down to the endToken.
	depth  int
	err    error
}

// An operand is a node and where its text starts.
type operand struct {
	node
	start int
}

func parseSQL(expression string) (node, error) {
	tokens, err := source(expression).tokens()
	if err != nil {
		return nil, err
	}
	p := parser{source: source(expression), tokens: tokens}
	whole := p.or()
	if p.next().kind != endToken {
		p.expected("an operator or the end")
	}
	condition := p.condition(whole)
	return condition, p.err
}

func (p *parser) or() operand  { return p.junction("OR", p.and) }
func (p *parser) and() operand { return p.junction("AND", p.equality) }

func (p *parser) junction(word string, term func() operand) operand {
	first := term()
	if !p.at(word) {
		return first
	}
	terms := []node{p.condition(first)}
	for p.accept(word) {
		terms = append(terms, p.condition(term()))
	}
	return operand{junction{decisive: word == "OR", terms: terms}, first.start}
}

func (p *parser) equality() operand {
	defer p.returnTo(p.depth)
	for left := p.relation(); ; p.descend() {
		switch {
		case p.accept("="):
			left.node = equal{p.notNull(left), p.notNull(p.relation())}
		case p.accept("<>"):
			left.node = not{equal{p.notNull(left), p.notNull(p.relation())}}
		case p.accept("IS"):
			left.node = negateIf(p.accept("NOT"), equal{left.node, literal{}})
			p.expect("NULL")
		default:
			return left
		}
	}
}

func (p *parser) relation() operand {
	defer p.returnTo(p.depth)
	for left := p.unary(); ; p.descend() {
		switch negated := p.accept("NOT"); {
		case p.accept("BETWEEN"):
			left.node = p.between(left, negated)
		case p.accept("IN"):
			left.node = negateIf(negated, p.in(left))
		case p.accept("CONTAINS"):
			left.node = search{left.node, bytes.Contains, []byte(p.string()), negated}
		case p.accept("STARTSWITH"):
			left.node = search{left.node, bytes.HasPrefix, []byte(p.string()), negated}
		case p.accept("ENDSWITH"):
			left.node = search{left.node, bytes.HasSuffix, []byte(p.string()), negated}
		case negated:
			p.expected("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH after NOT")
		case p.at("<") || p.at("<=") || p.at(">") || p.at(">="):
			operator := p.take().text
			left.node = p.ordering(left, operator, p.unary())
		default:
			return left
		}
	}
}

func (p *parser) ordering(left operand, operator string, right operand) node {
	return ordering{
		left: p.number(left), right: p.number(right),
		below: operator[0] == '<', at: strings.HasSuffix(operator, "="), above: operator[0] == '>',
	}
}

func (p *parser) between(subject operand, negated bool) node {
	low := p.unary()
	p.expect("AND")
	high := p.unary()
	within := junction{terms: []node{p.ordering(subject, ">=", low), p.ordering(subject, "<=", high)}}
	from, fixedFrom := low.node.(literal)
	to, fixedTo := high.node.(literal)
	if !negated && fixedFrom && fixedTo && compareNumbers(value(from), value(to)) > 0 {
		p.fail(low.start, "BETWEEN takes the lower bound first")
	}
	return negateIf(negated, within)
}

func (p *parser) in(subject operand) node {
	name, ok := subject.node.(property)
	if !ok {
		p.fail(subject.start, "IN takes the name of a property on its left")
	}
	p.expect("(")
	values := set{p.string(): true}
	for p.accept(",") {
		values[p.string()] = true
	}
	p.expect(")")
	return in{name, values}
}

func (p *parser) unary() operand {
	defer p.returnTo(p.depth)
	p.descend()
	result := operand{start: p.next().start}
	switch {
	case p.accept("+"):
		result.node = p.unary().node
	case p.accept("-"):
		result.node = negative(p.unary().node)
	case p.accept("NOT"):
		result.node = not{p.condition(p.unary())}
	case p.accept("("):
		result.node = p.or().node
		p.expect(")")
	default:
		result.node = p.leaf()
	}
	return result
}

func (p *parser) leaf() node {
	switch t := p.next(); {
	case t.kind == nameToken:
		return property(p.take().text)
	case t.kind == stringToken:
		return literal{kind: text, text: []byte(p.take().text)}
	case t.kind == integerToken:
		return p.inRange(t, readInteger([]byte(p.take().text)))
	case t.kind == decimalToken:
		return p.inRange(t, readDecimal([]byte(p.take().text)))
	case p.accept("TRUE"), p.accept("FALSE"):
		return literal(truth(t.text == "TRUE"))
	case !p.accept("NULL"):
		p.expected("a property or a value")
	}
	return literal{}
}

func (p *parser) inRange(t token, number value) node {
	if number.kind == unreadable || math.IsInf(number.decimal, 0) {
		p.fail(t.start, "the number is too large")
	}
	return literal(number)
}

func (p *parser) string() string {
	if p.next().kind != stringToken {
		p.expected("a string in single quotes")
	}
	return p.take().text
}

func negative(n node) node {
	if l, ok := n.(literal); ok && value(l).isNumber() {
		l.integer, l.decimal = -l.integer, -l.decimal
		return l
	}
	return minus{n}
}

func negateIf(negated bool, n node) node {
	if negated {
		return not{n}
	}
	return n
}

// condition checks an operand that must be true, false or unknown.
func (p *parser) condition(o operand) node {
	switch n := o.node.(type) {
	case property:
		return bare(n)
	case minus:
	case literal:
		if n.kind == boolean || n.kind == null {
			return n
		}
	default:
		return n
	}
	p.fail(o.start, "expected a condition, such as region = 'eu'")
	return o.node
}

// number checks an operand that is to be ordered.
func (p *parser) number(o operand) node {
	switch n := o.node.(type) {
	case property, minus:
		return n
	case literal:
		if value(n).isNumber() {
			return n
		}
	case not:
		p.fail(o.start, "NOT binds tightest; write NOT (a > 1)")
	}
	p.fail(o.start, "only numbers and properties can be ordered")
	return o.node
}

func (p *parser) notNull(o operand) node {
	if l, ok := o.node.(literal); ok && l.kind == null {
		p.fail(o.start, "write IS NULL or IS NOT NULL")
	}
	return o.node
}

// descend bounds the recursion of both the parser and the nodes that it builds.
func (p *parser) descend() {
	if p.depth++; p.depth > maxDepth {
		p.fail(p.next().start, fmt.Sprintf("the condition is nested more than %d deep", maxDepth))
	}
}

func (p *parser) returnTo(depth int) { p.depth = depth }

func (p *parser) next() token { return p.tokens[0] }

func (p *parser) take() token {
	t := p.next()
	if t.kind != endToken {
		p.tokens = p.tokens[1:]
	}
	return t
}

func (p *parser) at(word string) bool { return p.next().kind == fixedToken && p.next().text == word }

func (p *parser) accept(word string) bool {
	found := p.at(word)
	if found {
		p.take()
	}
	return found
}

func (p *parser) expect(word string) {
	if !p.accept(word) {
		p.expected(word)
	}
}

func (p *parser) expected(what string) {
	t := p.next()
	if t.kind == nameToken && strings.EqualFold(t.text, "LIKE") {
		p.fail(t.start, "there is no LIKE; use CONTAINS, STARTSWITH or ENDSWITH")
	}
	p.fail(t.start, "expected "+what)
}

func (p *parser) fail(offset int, problem string) {
	if p.err == nil {
		p.err = p.source.errorAt(offset, problem)
		p.tokens = p.tokens[len(p.tokens)-1:]
	}
}
