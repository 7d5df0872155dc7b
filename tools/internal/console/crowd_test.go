package console

import (
	"net/http"
	"testing"

	"github.com/perigeemq/perigeemq/client/clienttest"
)

func TestAConnectionPastTheLimitIsToldWhyUntilThereIsRoom(t *testing.T) {
	t.Parallel()
	c := start(t, clienttest.Start(t), Config{})
	browsers := make([]*browser, maxConnections)
	for i := range browsers {
		browsers[i] = browse(t, c)
		if r := browsers[i].get("/static/absent"); r.status != http.StatusNotFound {
			t.Fatalf("connection %d got status %d", i, r.status)
		}
	}
	late := browse(t, c)
	if r := late.get("/topics").shows("512 connections", "start another console"); r.status != http.StatusServiceUnavailable {
		t.Errorf("one more got status %d", r.status)
	}
	browsers[0].get("/topics").shows("Topics")
	browsers[0].http.CloseIdleConnections()
	late.await("/topics", "Topics")
}
