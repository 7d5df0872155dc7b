package peer

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
)

const (
	magic        = "PMQ1"
	maxHelloSize = 4 << 10
	helloTimeout = 2 * time.Second
)

// A purpose says what follows the hello.
type purpose uint8

const (
	forRaft  purpose = 1 // Replica messages one way, and a byte now and then the other.
	forRelay purpose = 2 // A client's connection.
	forEntry purpose = 3 // One entry comes back.
)

// A hello opens every connection to the peer port, as: magic:4 length:4 msgpack.
type hello struct {
	Broker  string  `msgpack:"b"`
	Purpose purpose `msgpack:"p"`
	Client  string  `msgpack:"c,omitempty"` // The address of a relayed client.
	Via     string  `msgpack:"v,omitempty"` // The address that it connected to.
	Wanted  Wanted  `msgpack:"w"`
}

func (t *Transport) dial(ctx context.Context, address string, h hello) (net.Conn, error) {
	h.Broker = t.config.BrokerName
	encoded, err := remoting.EncodeBody(remoting.Msgpack, h)
	if err != nil {
		return nil, err
	}
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	// So little always fits in a new socket's buffer.
	if _, err := conn.Write(append(binary.BigEndian.AppendUint32([]byte(magic), uint32(len(encoded))), encoded...)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// readHello reads not a byte more, so that the connection can be handed on.
func (t *Transport) readHello(conn net.Conn) (h hello, err error) {
	if err := conn.SetReadDeadline(time.Now().Add(helloTimeout)); err != nil {
		return h, err
	}
	var prefix [len(magic) + 4]byte
	if _, err := io.ReadFull(conn, prefix[:]); err != nil {
		return h, err
	}
	size := binary.BigEndian.Uint32(prefix[len(magic):])
	if string(prefix[:len(magic)]) != magic || size > maxHelloSize {
		return h, errors.New("it is not a replica; clients use listenPort, not the port in raftPeers")
	}
	encoded := make([]byte, size)
	if _, err := io.ReadFull(conn, encoded); err != nil {
		return h, err
	}
	if err := remoting.UnmarshalMsgpack(encoded, &h); err != nil {
		return h, err
	}
	if h.Broker != t.config.BrokerName {
		return h, fmt.Errorf("its brokerName is %q, and this one's is %q; check both brokers' raftPeers", h.Broker, t.config.BrokerName)
	}
	return h, conn.SetReadDeadline(time.Time{})
}
