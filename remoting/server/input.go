package server

import (
	"io"
	"net"
	"time"
)

// An input is the receiving half of a socket.
type input interface {
	io.Reader
	// pause stops any reading ahead until the next Read.
	pause()
	// stop ends a Read under way and makes later ones fail. Any goroutine may call it.
	stop()
}

// A plainInput reads through package net, which never reads ahead.
type plainInput struct{ net.Conn }

func (plainInput) pause() {}

func (in plainInput) stop() {
	_ = in.SetReadDeadline(time.Unix(1, 0)) // If it is closed, reads fail anyway.
}
