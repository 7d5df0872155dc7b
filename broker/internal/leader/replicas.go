package leader

import (
	"errors"
	"net"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/await"
	"github.com/perigeemq/perigeemq/broker/internal/replica"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/server"
)

const changePoll = 5 * time.Millisecond

func (s *Session) changeReplicas(r *server.Request) error {
	var request remoting.ReplicaChange
	if err := r.DecodeBody(&request); err != nil {
		return err
	}
	change, err := changeOf(request)
	if err != nil {
		return err
	}
	return s.apart(r, func(a Answer) error {
		var err error
		begin := func() bool {
			err = s.engine.Call(change)
			return err == nil
		}
		if request.Action == remoting.MoveLeader {
			s.HandOver(begin)
		} else {
			begin()
		}
		for pending := request.Action != remoting.MoveLeader; pending && err == nil; {
			if !await.Sleep(s.ctx, changePoll) {
				return remoting.Errorf(remoting.OutcomeUnknown, "the leader changed before the new membership was confirmed")
			}
			err = s.engine.Call(func(r *replica.Replica) error {
				pending = r.ChangingMembers()
				return nil
			})
		}
		if err != nil {
			return ReplicaError(err)
		}
		s.Logger.Info().Str("action", string(request.Action)).Str("replica", request.Name).Msg("replicas changed")
		a.finish(nil)
		return nil
	})
}

func changeOf(request remoting.ReplicaChange) (func(*replica.Replica) error, error) {
	switch request.Action {
	case remoting.MoveLeader:
		return func(r *replica.Replica) error { return r.HandOver(request.Name) }, nil
	case remoting.RemoveReplica:
		return func(r *replica.Replica) error { return r.RemoveMember(request.Name) }, nil
	case remoting.AddReplica:
		err := replica.ValidateName(request.Name)
		if err == nil {
			_, _, err = net.SplitHostPort(request.PeerAddress)
		}
		if err != nil {
			return nil, remoting.Errorf(remoting.Invalid, "a new replica needs its raftSelfId and the host:port of its peer port: %w", err)
		}
		return func(r *replica.Replica) error { return r.AddMember(request.Name, request.PeerAddress) }, nil
	}
	return nil, remoting.Errorf(remoting.Invalid, "%.64q is no action on replicas", request.Action)
}

// ReplicaError gives an error from the replica its reason.
func ReplicaError(err error) error {
	if _, refused := errors.AsType[*replica.Refusal](err); refused {
		return remoting.Errorf(remoting.Conflict, "%w", err)
	}
	if errors.Is(err, replica.ErrStalePlace) {
		return ErrNotLeader
	}
	return err
}
