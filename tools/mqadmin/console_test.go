package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestConsoleServesUntilItIsInterrupted(t *testing.T) {
	r := newRig(t, "broker-a")
	r.try("console --listen :0").exits(exitUsage, "in the clear", "--https-cert")
	r.try("console --listen 127.0.0.1:0 --behind-proxy").exits(exitUsage, "aclEnable")
	r.try("console --https-cert absent.pem").exits(exitUsage, "absent.pem")
	r.try("console --interval 0s").exits(exitUsage, "100ms or more")

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	output, stdout := io.Pipe()
	exit := make(chan exitCode, 1)
	go func() {
		defer stdout.Close()
		exit <- r.piping("").process(stdout, t.Output()).run(ctx, words("console --listen 127.0.0.1:0 --json"))
	}()
	var started struct{ URL string }
	r.check(json.NewDecoder(output).Decode(&started))
	r.try("console --listen %s", strings.TrimPrefix(started.URL, "http://")).exits(exitFailed, "in use", "--listen")
	response, err := http.Get(started.URL)
	r.check(err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if r.check(err); !strings.Contains(string(page), "broker-a") {
		t.Errorf("the overview lacks the broker:\n%s", page)
	}
	if interrupt(); <-exit != exitOK {
		t.Error("an interrupt is a failure")
	}
}
