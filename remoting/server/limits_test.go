package server

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/secure"
)

// recognizing takes an opaque of 1 for a proof.
func recognizing(c *Conn, r *Request) {
	if r.Opaque == 1 {
		c.Recognize()
	}
	r.Reply(remoting.StatusSuccess, nil, nil)
}

func (c rawClient) ask(opaque int) rawClient {
	c.t.Helper()
	c.send(frame(opaque, 0, nil))
	check(c.t, c.expect(opaque).Err())
	return c
}

func requestOf(t *testing.T, code remoting.Code) []byte {
	raw, err := remoting.AppendFrame(nil, remoting.Envelope{Code: code, Opaque: int32(code)}, nil, nil)
	check(t, err)
	return raw
}

func TestAConnectionPastTheLimitIsToldWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Config{MaxConnections: 2}, recognizing)
		first, second := f.pipe().ask(1), f.pipe().ask(1)
		late := f.pipe()
		late.send(requestOf(t, remoting.CodeGetOffset)) // A stock client would take a failure for "no offset".
		late.send(requestOf(t, remoting.CodeSendV2))
		if err := late.expect(int(remoting.CodeSendV2)).Err(); !errors.Is(err, remoting.Busy) || !strings.Contains(err.Error(), "2 connections") {
			t.Errorf("error = %v", err)
		}
		for range maxTurnedAway - 1 {
			f.pipe()
		}
		synctest.Wait()
		began := time.Now()
		if f.pipe().expectEnd(); time.Since(began) != 0 {
			t.Errorf("one more was kept for %v", time.Since(began))
		}
		if late.expectEnd(); time.Since(began) != turnAwayPeriod {
			t.Errorf("it was closed after %v", time.Since(began))
		}

		second.ask(2)
		first.Close()
		synctest.Wait()
		f.pipe().ask(1)
	})
}

func TestStrangersKeepNobodyOut(t *testing.T) {
	config := withTLS(t, secure.ServerTLS{})
	config.MaxConnections = 3
	f := listen(t, config, recognizing)
	known, asking, silent := f.dialRaw().ask(1), f.dialRaw().ask(2), f.dialRaw()
	f.dialRaw().ask(1)
	asking.expectEnd()
	f.dialRaw().ask(1)
	silent.expectEnd()
	if known.ask(2); f.Connections() != 3 {
		t.Errorf("%d connections are counted", f.Connections())
	}
}

func TestConnectionsLeaveFilesForTheRestOfTheProcess(t *testing.T) {
	for files, want := range map[uint64]int{256: 42, 1024: 170, 4096: 1194, 60_511: 19_999, 60_512: 20_000, 1 << 63: 20_000} {
		if got := affordableConnections(files); got != want {
			t.Errorf("%d files allow %d connections, want %d", files, got, want)
		}
	}
}

// stall begins the largest frames until they fill a room.
func stall(f *fixture, room, opaque int) (stalled []rawClient) {
	for range room / remoting.MaxFrameSize {
		client := f.pipe().ask(opaque)
		client.send([]byte{0, 0xFF, 0xFF, 0xFC, 0, 0, 0, 0})
		stalled = append(stalled, client)
	}
	synctest.Wait()
	return stalled
}

// timeOf returns how long a request of a size takes.
func (c rawClient) timeOf(size int) time.Duration {
	began := time.Now()
	c.send(frame(3, 0, make([]byte, size)))
	c.expect(3)
	return time.Since(began)
}

func TestLargeRequestsShareABoundedRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Config{}, recognizing)
		client, slow := f.pipe().ask(1), f.pipe().ask(1)
		request := frame(4, 0, make([]byte, 100<<10))
		slow.send(request[:100])
		time.Sleep(time.Minute)             // Slowness is no fault while nobody waits.
		slow.send(append(request[100:], 0)) // Neither does a byte of the next frame keep the room.
		slow.expect(4)

		stall(f, strangersIntakeBytes, 2)
		stall(f, intakeBytes-remoting.MaxFrameSize, 1)
		if took := client.timeOf(remoting.MaxFrameSize - 200); took != 0 {
			t.Errorf("a request that fits waited for %v", took)
		}
		last := stall(f, remoting.MaxFrameSize, 1)[0]
		if took := client.timeOf(60 << 10); took != 0 {
			t.Errorf("a small request waited for %v", took)
		}
		if took := client.timeOf(100 << 10); took != stallTimeout || !f.logged("arrives too slowly") {
			t.Errorf("a large request waited for %v, want it to until a stalled one is cut off", took)
		}
		last.Close()
		time.Sleep(closeGrace)
	})
}

func TestALargeRequestThatKeepsArrivingIsNotCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Config{}, recognizing)
		slow, waiter := f.pipe().ask(1), f.pipe().ask(1)
		request := frame(4, 0, make([]byte, remoting.MaxFrameSize-200))
		slow.send(request[:100])
		synctest.Wait()
		stall(f, intakeBytes-remoting.MaxFrameSize, 1)
		var wg sync.WaitGroup
		wg.Go(func() { _, _ = waiter.Write(request) }) // It only has to wait.
		for part := range slices.Chunk(request[100:], 1<<20) {
			time.Sleep(time.Second)
			slow.send(part)
		}
		slow.expect(4)
		wg.Wait()
		time.Sleep(closeGrace)
	})
}

func TestAHandledRequestHoldsNoRoomWhileItsConnectionIsPaused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		held := make(chan Responder, 3)
		f := newFixture(t, Config{MaxUnanswered: 1}, hold(held))
		began := time.Now()
		for range cap(held) { // One more than fit.
			f.pipe().send(frame(1, 0, make([]byte, remoting.MaxFrameSize-200)))
		}
		if synctest.Wait(); len(held) != cap(held) || time.Since(began) != 0 {
			t.Errorf("%d requests were handled in %v", len(held), time.Since(began))
		}
		for range len(held) {
			(<-held).Dismiss()
		}
	})
}
