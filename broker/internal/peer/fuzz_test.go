package peer

import (
	"bytes"
	"io"
	"net"
	"testing"

	"github.com/perigeemq/perigeemq/remoting/fuzztest"
	"github.com/perigeemq/perigeemq/remoting/secure"
)

// A script is a connection whose other side has said all that it will.
type script struct {
	net.Conn
	heard   io.Reader
	written bytes.Buffer
}

func (s *script) Read(b []byte) (int, error)  { return s.heard.Read(b) }
func (s *script) Write(b []byte) (int, error) { return s.written.Write(b) }
func (s *script) Close() error                { return nil }
func (s *script) RemoteAddr() net.Addr        { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

// FuzzHandshake plays either side without the secret, which the other side must then refuse.
func FuzzHandshake(f *testing.F) {
	nonce := bytes.Repeat([]byte{7}, len(secure.NewNonce()))
	var dialler, acceptor script // Writing to them cannot fail.
	_, _ = send(&dialler, magic, hello{Broker: "broker-a", Purpose: forRelay, Client: "[::1]:7", Wanted: Wanted{1, 2, 3}, Nonce: nonce})
	_, _ = send(&dialler, "", step{Proofs: [][]byte{nonce, nil}})
	_, _ = send(&acceptor, "", step{Nonce: nonce})
	_, _ = send(&acceptor, "", step{Proof: nonce})
	f.Add(dialler.written.Bytes())
	f.Add(acceptor.written.Bytes())

	keyring, err := secure.NewKeyring(secure.ClusterSecret{Secrets: []string{ourSecret}})
	if err != nil {
		f.Fatal(err)
	}
	transport := &Transport{config: Config{BrokerName: "broker-a", Security: Security{Keyring: keyring}}}
	f.Fuzz(func(t *testing.T, said []byte) {
		fuzztest.Proportionate(t, len(said), func() {
			if _, h, err := transport.accept(&script{heard: bytes.NewReader(said)}); err == nil {
				t.Errorf("the acceptor admitted %+v", h)
			}
			if transport.introduce(&script{heard: bytes.NewReader(said)}, hello{Purpose: forRaft}) == nil {
				t.Error("the dialler trusted the acceptor")
			}
		})
	})
}
