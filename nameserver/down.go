package nameserver

import (
	"slices"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/server"
)

// maxDown bounds the groups that are remembered after their last replica has gone. No route shows them, but an
// operator's listing would otherwise look whole without them.
const maxDown = 256

// noteDown and dropDown are called with t.mu held.
func (t *routeTable) noteDown(g *group) {
	t.down = append(slices.Delete(t.down, 0, max(0, len(t.down)+1-maxDown)), g)
	if countRoutes(t.down) > maxRoutes/4 {
		g.topics = nil
	}
}

func (t *routeTable) dropDown(name string) {
	t.down = slices.DeleteFunc(t.down, func(g *group) bool { return g.name == name })
}

// downNames returns the groups that are down and may have a topic, or with "" all of them.
func (t *routeTable) downNames(topic string) (names []string) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, g := range t.down {
		if _, has := g.topics[topic]; has || topic == "" || g.topics == nil { // Only a leader tells its topics.
			names = append(names, g.name)
		}
	}
	return names
}

func (t *routeTable) forget(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dropDown(name)
}

func (s *session) downBrokers(request *server.Request) error {
	var header remoting.DownHeader
	if err := request.DecodeHeader(&header); err != nil {
		return err
	}
	if request.Code == remoting.CodeForgetBroker {
		s.routes.forget(header.BrokerName)
		request.Reply(remoting.StatusSuccess, nil, nil)
	} else {
		request.ReplyBody(nil, remoting.BrokerNames{Names: s.routes.downNames(header.Topic)})
	}
	return nil
}
