package filter

import (
	"errors"
	"strings"
	"testing"

	"github.com/perigeemq/perigeemq/remoting/record"
)

// message returns a record with properties given as name=value.
func message(pairs ...string) record.View {
	var properties record.Properties
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		properties = properties.Append(name, value)
	}
	return record.Append(nil, &record.Message{Topic: []byte("orders"), Properties: properties})
}

func mustParse(t testing.TB, kind, expression string) *Filter {
	t.Helper()
	f, err := Parse(kind, expression)
	if err != nil {
		t.Fatalf("Parse(%q) = %v", expression, err)
	}
	return f
}

var order = message("TAGS=paid", "n=5", "big=1700000000000", "price=19.5", "ten=10", "region=eu-west",
	"vip=True", "name=O'Brien", "empty=", "$x_1=é")

func TestAStarOrNothingMatchesEverything(t *testing.T) {
	for _, expression := range []string{"", "*", " * ", "\t"} {
		f := mustParse(t, "", expression)
		if f != nil || !f.MatchTag(7) || !f.Match(message()) || f.String() != "*" {
			t.Errorf("%q gave the filter %v", expression, f)
		}
	}
}

func TestTagsMatchByTextThoughHashesCollide(t *testing.T) {
	f := mustParse(t, KindTag, " 支付 ||Aa|| ||Aa")
	if got := f.String(); got != "Aa || 支付" {
		t.Errorf("String() = %q", got)
	}
	for tag, want := range map[string]struct{ hash, text bool }{
		"Aa": {true, true}, "支付": {true, true}, "BB": {true, false}, "aa": {}, "": {},
	} {
		if hash, text := f.MatchTag(record.TagHash(tag)), f.Match(message("TAGS="+tag)); hash != want.hash || text != want.text {
			t.Errorf("tag %q: MatchTag = %v, Match = %v, want %v", tag, hash, text, want)
		}
	}
}

// outcomes holds conditions by what they come to for the order.
var outcomes = map[string][]string{
	"true": {
		"TAGS = 'paid'", "n = 5", "5 = n", "n = 5L", "n = 5.0", "n = .5e1", "n <> 6", "n = +5", "n > -1", "n = - -5",
		"n >= 5 and n <= 5", "price > 19.", "big > 0", "n < ten", "price > ten", "n = '5'", "1 < 1.5",
		"n BETWEEN 5 AND 6", "n not between 6 and 9", "n NOT BETWEEN 9 AND 1", "n BETWEEN 1 AND ten AND vip = TRUE",
		"region IN ('us', 'eu-west')", "region NOT IN ('us')", "name = 'O''Brien'", "$x_1 = 'é'", "empty = ''",
		"region CONTAINS '-'", "region STARTSWITH 'eu'", "region ENDSWITH 'west'", "region NOT STARTSWITH 'west'",
		"gone IS NULL", "empty IS NOT NULL", "gone = lost", "n <> gone", "region = FALSE", "TRUE",
		"gone = 1 OR n = 5", "n = 5 OR n = 6 AND n = 7", "n = 5 OR region > 1", "n > 1 = TRUE", "(gone > 1) IS NULL",
		"n /* a comment */ = -- another\r\n 5 -- and a last",
	},
	"false": {
		"n = 6", "n < 5", "n > 5", "n = '05'", "TAGS = 'PAID'", "n IS NULL", "gone IS NOT NULL", "n = gone", "vip", "FALSE",
		"n BETWEEN 6 AND 9", "region IN ('eu')", "gone = 1 AND n = 6", "n = 6 AND region > 1", "(n = 5 OR n = 6) AND n = 7",
		"gone CONTAINS 'a'", "gone NOT CONTAINS 'a'", "gone NOT ENDSWITH 'a'", "region CONTAINS ''", "region NOT CONTAINS ''",
		"NOT n = 6",
	},
	"unknown": {
		"gone = 1", "gone <> 'a'", "gone > 1", "1 > gone", "region > gone", "tags = 'paid'", "gone", "NULL", "-n < 0",
		"gone IN ('a')", "gone NOT IN ('a')", "gone BETWEEN 1 AND 2", "gone NOT BETWEEN 1 AND 2",
		"gone = 1 OR n = 6", "gone = 1 AND n = 5",
	},
	"rejected": {"region > 1", "region = 1.5", "price > 1", "empty = 0", "n < region", "region < n", "region > 1 OR n = 5"},
}

func TestConditionsFollowThreeValuedLogic(t *testing.T) {
	for want, conditions := range outcomes {
		for _, condition := range conditions {
			holds := func(before, after string) bool {
				return mustParse(t, KindSQL, before+condition+"\n"+after).Match(order)
			}
			got := "rejected"
			switch {
			case holds("", ""):
				got = "true"
			case holds("NOT (", ")"):
				got = "false"
			case holds("(", ") IS NULL"):
				got = "unknown"
			}
			if got != want {
				t.Errorf("%s is %s, want %s", condition, got, want)
			}
		}
	}
}

func TestMatchingAllocatesNothing(t *testing.T) {
	filters := []*Filter{mustParse(t, KindTag, "paid || sent")}
	for _, conditions := range outcomes {
		for _, condition := range conditions {
			filters = append(filters, mustParse(t, KindSQL, condition))
		}
	}
	for _, f := range filters {
		if n := testing.AllocsPerRun(10, func() { f.Match(order) }); n > 0 {
			t.Errorf("%s allocates %v times", f, n)
		}
	}
}

func TestASyntaxErrorNamesItsPlaceAndCure(t *testing.T) {
	for condition, want := range map[string]string{
		"":                         "line 1, column 1, at the end: expected a property or a value",
		"a = 1 AND":                "column 10, at the end",
		"a = 'é' b":                `column 9, near "b": expected an operator or the end`,
		"a = 1\r\n  AND b != 2":    `line 2, column 9, near "!= 2": write <>`,
		"a == 1":                   "column 3, near \"== 1\": write =",
		`a = "x"`:                  "single quotes",
		"a = ‘x’":                  "straight single quotes",
		"a\u00a0= 1":               `column 2, near "\u00a0= 1": the character '\u00a0'`,
		"a = 'x''":                 "column 5, near \"'x''\": the string is not closed",
		"a /*/ = 1":                "the comment is not closed",
		"(a = 1":                   "expected )",
		"a LIKE 'x%'":              "use CONTAINS",
		"a NOT LIKE 'x%'":          "use CONTAINS",
		"a NOT = 1":                "after NOT",
		"a IS 1":                   "expected NULL",
		"a = NULL":                 "write IS NULL",
		"a > 'x'":                  "column 5, near \"'x'\": only numbers",
		"1 < a < 3":                "only numbers",
		"NOT a > 1":                "write NOT (a > 1)",
		"a BETWEEN 2 AND 1":        "lower bound first",
		"a BETWEEN NULL AND 1":     "only numbers",
		"a IN (1)":                 "expected a string",
		"a IN ()":                  "expected a string",
		"'a' IN ('a')":             "name of a property",
		"a = 1 OR 2":               "column 10, near \"2\": expected a condition",
		"a = 9223372036854775808":  "too large",
		"a = 1e999":                "too large",
		strings.Repeat("(", 5000):  "nested more than",
		strings.Repeat("a=", 5000): "nested more than",
		strings.Repeat(" ", 70000): "the limit is",
	} {
		if _, err := Parse(KindSQL, condition); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%.30q) = %v, want %s", condition, err, want)
		}
	}
}

func TestAnUnknownKindOrNoTagIsRefused(t *testing.T) {
	for kind, expression := range map[string]string{"CLASS": "a", KindTag: " || "} {
		if _, err := Parse(kind, expression); !errors.Is(err, ErrInvalid) {
			t.Errorf("Parse(%q, %q) = %v", kind, expression, err)
		}
	}
}

func TestALongListOfAlternativesIsNotNesting(t *testing.T) {
	if f := mustParse(t, KindSQL, strings.Repeat("(n = 1) OR ", 2000)+"n = 5"); !f.Match(order) || !f.MatchTag(7) {
		t.Error("the last alternative was not reached")
	}
}
