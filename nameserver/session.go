package nameserver

import (
	"net/netip"
	"slices"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/acl"
	"github.com/perigeemq/perigeemq/remoting/server"
)

// A session answers one connection. No request waits for anything, so each is answered at once.
type session struct {
	routes     *routeTable
	values     *valueTable
	self       *self
	conn       *server.Conn
	link       link
	guard      *acl.Guard
	trust      trust
	network    string
	client     netip.AddrPort
	caller     *acl.Caller // Of the latest request.
	registered bool        // Spares the route table a search whenever a mere client leaves.

	pages []remoting.RegisteredTopic // Of a registration that is not whole yet.
}

func (n *NameServer) newSession(conn *server.Conn) server.Session {
	s := &session{
		routes: n.routes, values: &n.values, self: &n.self, conn: conn, link: link{serial: n.sessions.Add(1), hangUp: conn.Close},
		guard: n.guard, client: conn.RemoteAddr(), trust: n.trust, network: conn.Network(),
	}
	s.trust.conn = conn
	return s
}

func (s *session) Handle(request *server.Request) {
	if err := s.answer(request); err != nil {
		request.Fail(err)
	}
}

func (s *session) Closed() {
	if s.registered {
		s.routes.disconnect(s.link)
	}
}

// An endpoint is a handler, which either replies or returns an error, and whom it serves under access control.
type endpoint struct {
	handle func(*session, *server.Request) error
	serves audience
}

type audience uint8

const (
	admins   audience = iota
	accounts          // Any that has some right.
	brokers           // They have no account: the handler asks for the cluster secret instead.
)

var handlers = map[remoting.Code]endpoint{
	remoting.CodeRoute:          {(*session).route, accounts},
	remoting.CodeClusterInfo:    {(*session).clusterInfo, accounts},
	remoting.CodeListTopics:     {(*session).listTopics, accounts},
	remoting.CodeDownBrokers:    {(*session).downBrokers, accounts},
	remoting.CodeForgetBroker:   {(*session).downBrokers, admins},
	remoting.CodeDeleteRoute:    {(*session).deleteRoute, admins},
	remoting.CodePutKV:          {(*session).keyValue, admins},
	remoting.CodeGetKV:          {(*session).keyValue, admins},
	remoting.CodeDeleteKV:       {(*session).keyValue, admins},
	remoting.CodeChallenge:      {(*session).challenge, brokers},
	remoting.CodeProve:          {(*session).prove, brokers},
	remoting.CodeRegisterBroker: {(*session).register, brokers},

	remoting.CodeNameServerConfig:       {(*session).showSettings, admins},
	remoting.CodeUpdateNameServerConfig: {(*session).changeSettings, admins},
	remoting.CodeRuntimeInfo:            {(*session).runtimeInfo, admins},
}

func (s *session) answer(request *server.Request) error {
	endpoint, served := handlers[request.Code]
	if endpoint.serves != brokers {
		caller, err := s.guard.Identify(request.Frame, s.client, s.caller)
		if err != nil {
			return err
		}
		s.caller = caller
		s.conn.Recognize()
	}
	if !served {
		return s.self.unserved.Refuse(s.conn, request.Code)
	}
	if endpoint.serves == admins {
		if err := s.caller.Require(acl.Admin()); err != nil {
			return err
		}
	}
	return endpoint.handle(s, request)
}

func (s *session) clusterInfo(request *server.Request) error {
	request.ReplyBody(nil, s.routes.clusterInfo(s.network))
	return nil
}

func (s *session) listTopics(request *server.Request) error {
	list := s.routes.topicList()
	list.Topics = slices.DeleteFunc(list.Topics, func(topic string) bool { return !s.caller.Has(acl.Use(topic)) })
	request.ReplyBody(nil, list)
	return nil
}

func (s *session) route(request *server.Request) error {
	var header remoting.TopicHeader
	if err := request.DecodeHeader(&header); err != nil {
		return err
	}
	stock := request.Encoding != remoting.Msgpack
	route, err := s.routes.route(header.Topic, s.network, stock)
	if err != nil {
		s.self.unrouted.Add(1)
		return err
	}
	s.self.routed.Add(1)
	request.ReplyBody(nil, route)
	return nil
}

func (s *session) register(request *server.Request) error {
	if err := s.trust.checkBroker(); err != nil {
		return err
	}
	s.conn.Recognize()
	var registration remoting.Registration
	if err := request.DecodeBody(&registration); err != nil {
		return err
	}
	err := s.takePage(registration)
	if err == nil {
		request.Reply(remoting.StatusSuccess, nil, nil)
	}
	return err
}

func (s *session) takePage(r remoting.Registration) error {
	earlier := s.pages
	s.pages = nil
	if err := validateTopics(r.Topics, len(earlier)); err != nil {
		return err
	}
	if r.Topics = append(earlier, r.Topics...); r.More {
		s.pages = r.Topics
		return nil
	}
	s.registered = true
	return s.routes.register(r, s.link)
}

func (s *session) deleteRoute(request *server.Request) error {
	var header remoting.DeleteRouteHeader
	if err := request.DecodeHeader(&header); err != nil {
		return err
	}
	s.routes.deleteTopic(header.Topic, header.Cluster)
	request.Reply(remoting.StatusSuccess, nil, nil)
	return nil
}

func (s *session) keyValue(request *server.Request) error {
	var header remoting.KVHeader
	if err := request.DecodeHeader(&header); err != nil {
		return err
	}
	key := valueKey{header.Namespace, header.Key}
	var result remoting.Header
	var err error
	switch request.Code {
	case remoting.CodePutKV:
		err = s.values.put(key, header.Value)
	case remoting.CodeDeleteKV:
		s.values.delete(key)
	default:
		var value string
		value, err = s.values.get(key)
		result = &remoting.ValueHeader{Value: value}
	}
	if err == nil {
		request.Reply(remoting.StatusSuccess, result, nil)
	}
	return err
}
