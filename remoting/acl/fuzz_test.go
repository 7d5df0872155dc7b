package acl

import (
	"strings"
	"testing"

	"github.com/perigeemq/perigeemq/remoting/fuzztest"
)

func FuzzRules(f *testing.F) {
	const secret = "n0b0dy-may-see-this"
	f.Add(strings.Replace(shopRules, "root-secret", "@", 1))
	f.Add("accounts:\n- &a {accessKey: a, secretKey: @, groupPerms: [g=SUB]}\n- {<<: *a, accessKey: b}\n---\naccounts: []\n")
	f.Add("globalWhiteRemoteAddresses: ['10.0.0.1-50', '10.0.0.{1,2}', '10.0.0.0/8', '1:2:*', '::1,::ffff:1.2.3.4', '*']\n")
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ReplaceAll(text, "@", secret) // So that it turns up anywhere in one piece.
		var r *rules
		var err error
		fuzztest.Bounded(t, 8<<20+16<<10*len(text), func() { r, err = parseText(text) })
		if err != nil {
			if strings.Contains(err.Error(), secret) {
				t.Errorf("the error shows a secret: %v", err)
			}
			return
		}
		for key := range r.accounts {
			if key == "" {
				t.Error("an account has no accessKey")
			}
		}
		for _, s := range r.white {
			if !s.prefix.IsValid() && s.first.BitLen() != s.last.BitLen() {
				t.Errorf("a pattern lets in everything from %v to %v", s.first, s.last)
			}
		}
	})
}
