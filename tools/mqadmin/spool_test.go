package main

import (
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/spool"
)

func TestASpoolIsListedAndReplayedOnce(t *testing.T) {
	r := newRig(t, "broker-a")
	r.run("topic add orders")
	dir := t.TempDir()
	cutOff, err := client.Dial(t.Context(), client.Config{NameServers: []string{r.freeAddress().String()}, StartOffline: true})
	r.check(err)
	defer cutOff.Close(t.Context())
	application, err := spool.Open(cutOff, spool.Config{Dir: dir, Timeout: time.Millisecond})
	r.check(err)
	for _, body := range []string{"a", "b"} {
		_, err := application.Send(t.Context(), client.Message{Topic: "orders", Body: []byte(body), Keys: []string{"key-" + body}, OrderKey: "k"})
		r.check(err)
	}

	r.run("spool ls %s", dir).prints(`waiting orders key-a 1 B .*\n.* waiting orders key-b`)
	r.try("spool replay %s", dir).exits(exitFailed, "in use")
	r.run("spool rm %s --force", dir).prints("No entry is set aside")
	r.check(application.Close())
	r.run("spool replay %s", dir).prints("Sent 2 messages")
	r.run("spool replay %s", dir).prints("Sent 0 messages")
	r.run("spool ls %s --json", dir).lists()
	r.run("read orders --raw").prints(`\Aa\nb\n\z`)
	r.try("spool ls %s", filepath.Join(dir, "absent")).exits(exitFailed, "absent").lists()
}

func TestWhatIsSetAsideGoesOnlyWhenAsked(t *testing.T) {
	r := newRig(t, "broker-a")
	r.run("topic add orders")
	dir := t.TempDir()
	application, err := spool.Open(r.dial(client.Config{MaxMessageBytes: 4}), spool.Config{Dir: dir})
	r.check(err)
	defer application.Close()
	for _, body := range []string{"first", "second", "third"} {
		if _, err := application.Send(t.Context(), client.Message{Topic: "orders", Body: []byte(body)}); !errors.Is(err, client.ErrTooLarge) {
			t.Fatalf("Send() error = %v, want too large", err)
		}
	}
	entries := decoded[struct{ Entry, State, Body string }](r, "spool ls %s", dir)
	if len(entries) != 3 || entries[1].State != "set aside" || entries[1].Body != "second" {
		t.Fatalf("the spool holds %+v", entries)
	}

	r.run("spool replay %s %s", dir, entries[0].Entry).prints("Sent 1 message")
	r.try("spool rm %s %s", dir, entries[1].Entry).exits(exitUsage, "delete 1 message that never reached a broker")
	r.run("spool rm %s %s --force", dir, entries[1].Entry)
	r.try("spool rm %s %s --force", dir, entries[1].Entry).exits(exitNotFound)
	r.check(application.Close())
	r.run("spool replay %s", dir).prints("Sent 0 messages")
	r.try("spool replay %s --set-aside --max-size 4", dir).exits(exitFailed, "1 message met a final error").prints("1 set aside")
	r.run("spool replay %s --set-aside", dir).prints("Sent 1 message")
	r.run("read orders --raw").lists("first", "third")
}
