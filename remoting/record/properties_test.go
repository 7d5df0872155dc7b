package record_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/perigeemq/perigeemq/remoting/record"
)

// properties writes the separators as = and ;.
func properties(text string) record.Properties {
	return record.Properties(strings.NewReplacer("=", "\x01", ";", "\x02").Replace(text))
}

func pairs(p record.Properties) (all [][2]string) {
	for name, value := range p.All() {
		all = append(all, [2]string{string(name), string(value)})
	}
	return all
}

func TestPropertiesAreReadWithOrWithoutTheLastSeparator(t *testing.T) {
	for _, text := range []string{"TAGS2=x;TAGS=paid;EMPTY=;LAST=z;", "TAGS2=x;TAGS=paid;;EMPTY=;LAST=z"} {
		p := properties(text)
		want := [][2]string{{"TAGS2", "x"}, {"TAGS", "paid"}, {"EMPTY", ""}, {"LAST", "z"}}
		if got := pairs(p); !slices.Equal(got, want) || p.Validate() != nil {
			t.Errorf("%s: All() = %q, and Validate() = %v", text, got, p.Validate())
		}
		for _, pair := range want {
			if got := p.Get(pair[0]); got == nil || string(got) != pair[1] {
				t.Errorf("%s: Get(%s) = %q, want %q", text, pair[0], got, pair[1])
			}
		}
		for _, absent := range []string{"TAG", "AGS", "paid", ""} {
			if got := p.Get(absent); got != nil {
				t.Errorf("%s: Get(%s) = %q, want nil", text, absent, got)
			}
		}
	}
}

func TestPropertiesAreAddedAndDropped(t *testing.T) {
	wantBytes(t, properties("a=1").Append("b", "2").AppendBytes("c", []byte("3")), properties("a=1;b=2;c=3;"))

	p := properties("a=1;ab=2;a=3;c=4")
	wantBytes(t, p.Without("a", "absent"), properties("ab=2;c=4;"))
	wantBytes(t, p, properties("a=1;ab=2;a=3;c=4"))
}

func TestKeysAreSplitAtSpaces(t *testing.T) {
	got := slices.Collect(properties("KEYS= a  订单 b\tc ;").Keys())
	wantBytes(t, bytes.Join(got, []byte("|")), []byte("a|订单|b\tc"))
}

func TestIllegalPropertiesAreRefusedWithTheirCause(t *testing.T) {
	largest := "a=" + strings.Repeat("x", record.MaxPropertiesSize-2)
	if err := errors.Join(properties(largest).Validate(), record.ValidateProperty("a", "")); err != nil {
		t.Errorf("legal properties are refused: %v", err)
	}
	for cause, err := range map[string]error{
		"32768 bytes, and the limit is 32767": properties(largest + ";").Validate(),

		`"bare"`:       properties("a=1;bare;").Validate(),
		`"twice"`:      properties("twice=1=2").Validate(),
		`near ""`:      properties("=nameless").Validate(),
		`needs a name`: record.ValidateProperty("", "x"),
		`"a\x01b"`:     record.ValidateProperty("a\x01b", "x"),
		`"note"`:       record.ValidateProperty("note", "x\x02TAGS"),
	} {
		if !errors.Is(err, record.ErrProperties) || !strings.Contains(err.Error(), cause) {
			t.Errorf("error = %v, want ErrProperties with %s", err, cause)
		}
	}
}

func TestTagHashIsJavasStringHash(t *testing.T) {
	for tag, want := range map[string]int64{
		"": 0, "paid": 3433164, "order-created-and-paid": 2107909862, "polygenelubricants": -2147483648,
		"café": 3045921, "订单": 1129459, "ok🚀!": 160662338,
	} {
		if got := record.TagHash(tag); got != want {
			t.Errorf("TagHash(%q) = %d, want %d", tag, got, want)
		}
	}
}

// FuzzProperties holds that the ways to read properties agree, and that an edit touches only what it names.
func wantJavaHash(t *testing.T, tag string) {
	var want int32
	for _, unit := range utf16.Encode([]rune(tag)) {
		want = 31*want + int32(unit)
	}
	if text, raw := record.TagHash(tag), record.TagHash([]byte(tag)); text != int64(want) || raw != text {
		t.Errorf("TagHash(%q) = %d, and %d of its bytes, want %d", tag, text, raw, want)
	}
}

func FuzzProperties(f *testing.F) {
	f.Add([]byte(properties("TAGS=paid;KEYS=a b")), "TAGS", "new")
	f.Add([]byte(properties("a=1;;a=2;=3;bare;b==")), "a", "")
	f.Add([]byte{}, "TAGS", "ok🚀 订单\xff\xf0\x9f")
	f.Fuzz(func(t *testing.T, raw []byte, name, value string) {
		wantJavaHash(t, value)
		if record.ValidateProperty(name, value) != nil {
			t.Skip()
		}
		p := record.Properties(raw)
		all, named := pairs(p), func(pair [2]string) bool { return pair[0] == name }
		i, got := slices.IndexFunc(all, named), p.Get(name)
		if (i < 0) != (got == nil) || i >= 0 && string(got) != all[i][1] {
			t.Errorf("Get(%q) = %q among %q", name, got, all)
		}

		edited := p.Without(name).Append(name, value)
		if want := append(slices.DeleteFunc(all, named), [2]string{name, value}); !slices.Equal(pairs(edited), want) {
			t.Errorf("after an edit they are %q, want %q", pairs(edited), want)
		}
		if err := edited.Validate(); err != nil && p.Validate() == nil && len(edited) <= record.MaxPropertiesSize {
			t.Errorf("a legal edit made them illegal: %v", err)
		}
	})
}
