package nameserver

import (
	"github.com/rs/zerolog"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/secure"
	"github.com/perigeemq/perigeemq/remoting/server"
)

// maxProofSize bounds the bodies that are decoded for a stranger. Decoded, one can take many times its size.
const maxProofSize = 4 << 10

// A trust is how far one connection has come in proving the cluster secret.
type trust struct {
	keyring  secure.Keyring
	refusals zerolog.Logger
	conn     *server.Conn
	pending  *secure.Exchange // A challenge is good for one try.
	proven   bool
}

func (s *session) challenge(request *server.Request) error {
	t := &s.trust
	var theirs remoting.Challenge
	if err := decodeSmall(request, &theirs); err != nil {
		return err
	}
	if len(theirs.Nonce) != secure.NonceSize {
		return remoting.Errorf(remoting.Invalid, "a challenge has %d bytes", secure.NonceSize)
	}
	t.pending = new(t.conn.Exchange(theirs.Nonce))
	request.ReplyBody(nil, remoting.Challenge{Nonce: t.pending.AcceptorNonce})
	return nil
}

func (s *session) prove(request *server.Request) error {
	t := &s.trust
	exchange := t.pending
	if t.pending = nil; exchange == nil {
		return remoting.Errorf(remoting.Invalid, "a proof needs a challenge before it")
	}
	var theirs remoting.Proofs
	if err := decodeSmall(request, &theirs); err != nil {
		return err
	}
	own, err := t.keyring.Admit(*exchange, theirs.MACs)
	if err != nil {
		return t.refuse(remoting.Errorf(remoting.Denied, "%w", err))
	}
	t.proven = true
	t.conn.Recognize()
	request.ReplyBody(nil, remoting.Proof{MAC: own})
	return nil
}

func decodeSmall[Body remoting.Challenge | remoting.Proofs](request *server.Request, body *Body) error {
	if len(request.Body) > maxProofSize {
		return remoting.Errorf(remoting.TooLarge, "a challenge or a proof has %d bytes at most", maxProofSize)
	}
	return request.DecodeBody(body)
}

// checkBroker returns an error unless this connection may register.
func (t *trust) checkBroker() error {
	if t.proven || t.keyring.Open() {
		return nil
	}
	return t.refuse(remoting.Errorf(remoting.Denied, "%w: only a broker that has shown that it knows clusterSecret may register", secure.ErrSecret))
}

func (t *trust) refuse(why error) error {
	t.refusals.Warn().Err(why).Stringer("from", t.conn.RemoteAddr()).Msg("refused a broker")
	return why
}
