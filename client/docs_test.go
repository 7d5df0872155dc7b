package client_test

import (
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
	"github.com/perigeemq/perigeemq/client/spool"
)

func TestTheManualHasEverySettingHookAndErrorCode(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		testkit.Must(t, err)
		return string(text)
	}
	manual := read("../docs/sdk.md") + read("../docs/producing.md")
	for _, table := range []reflect.Type{reflect.TypeFor[client.Config](), reflect.TypeFor[client.Hooks](), reflect.TypeFor[spool.Config]()} {
		for field := range table.Fields() {
			if !strings.Contains(manual, "\n| `"+field.Name+"` |") {
				t.Errorf("%v.%s has no row", table, field.Name)
			}
		}
	}
	for _, code := range regexp.MustCompile(`(Err\w+) +Code =`).FindAllStringSubmatch(read("errors.go"), -1) {
		if !strings.Contains(manual, "`"+code[1]+"`") {
			t.Errorf("%s is not mentioned", code[1])
		}
	}
}
