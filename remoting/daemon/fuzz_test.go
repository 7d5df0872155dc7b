package daemon

import (
	"testing"

	"github.com/perigeemq/perigeemq/remoting/fuzztest"
)

// FuzzSettings checks that a value which is accepted is shown in a form that means the same.
func FuzzSettings(f *testing.F) {
	f.Add([]byte(Properties(testDefaults())))
	f.Add([]byte("\ufeff# note\r\nflushInterval : 1.5s\r\nnamesrvAddr=a:1;\\\r\n  b:2;\nfileSize 64 MiB\ndiskPercent=.85\npin=\\u0031234\n"))
	f.Add([]byte("\xff\xfek\x00=\x00v\x00"))
	f.Fuzz(func(t *testing.T, text []byte) {
		var entries []entry
		fuzztest.Proportionate(t, len(text), func() { entries, _ = parseProperties(text) })
		cfg := testDefaults()
		settings := settingsOf(&cfg)
		for _, e := range entries {
			s, known := settingNamed(settings, e.key)
			if !known || e.checkValue() != nil || s.assign(e.key, e.value, "a file") != nil {
				continue
			}
			if shown := s.format(); s.assign(e.key, shown, "a file") != nil || s.format() != shown {
				t.Errorf("%s=%q is shown as %q, which is read as %q", e.key, e.value, shown, s.format())
			}
		}
	})
}
