//go:build !((linux || darwin || freebsd) && (amd64 || arm64))

package server

import "net"

func newInput(socket net.Conn) input { return plainInput{socket} }
