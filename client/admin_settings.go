package client

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/perigeemq/perigeemq/remoting"
)

// A Setting is one key of a server's configuration, with its values as a configuration file would have them.
// A secret's value is "<hidden>".
type Setting struct {
	Key, Value string
	AtStart    string // The value that the server started with, and returns to at its next start unless that is changed too.
	Changeable bool   // By [Admin.ChangeSettings].
}

// Settings returns the settings of the server at an address: a NameServer, or a replica from [Admin.Brokers].
func (a *Admin) Settings(ctx context.Context, address string) ([]Setting, error) {
	var body remoting.Settings
	if err := a.askServer(ctx, address, remoting.CodeBrokerConfig, remoting.CodeNameServerConfig, nil, &body); err != nil {
		return nil, err
	}
	settings := make([]Setting, len(body.Settings))
	for i, s := range body.Settings {
		settings[i] = Setting{Key: s.Key, Value: s.Value, AtStart: s.AtStart, Changeable: s.Changeable}
	}
	return settings, nil
}

// ChangeSettings gives new values, by key, to settings of the server at an address. It changes all or none, and
// fails with [ErrForbidden] if one is not Changeable. The change lasts until that server stops, and no other
// replica learns of it, so make it on each.
func (a *Admin) ChangeSettings(ctx context.Context, address string, values map[string]string) error {
	var body remoting.Settings
	for _, key := range slices.Sorted(maps.Keys(values)) {
		body.Settings = append(body.Settings, remoting.Setting{Key: key, Value: values[key]})
	}
	return a.askServer(ctx, address, remoting.CodeUpdateBrokerConfig, remoting.CodeUpdateNameServerConfig, body, nil)
}

// NameServerStats returns the figures that the NameServer at an address reports, by name. The names vary with its release.
func (a *Admin) NameServerStats(ctx context.Context, address string) (map[string]string, error) {
	var info remoting.RuntimeInfo
	err := a.askServer(ctx, address, remoting.CodeRuntimeInfo, remoting.CodeRuntimeInfo, nil, &info)
	return info.Table, err
}

// askServer makes one request of one server, under the code for its kind.
func (a *Admin) askServer(ctx context.Context, address string, ofBroker, ofNameServer remoting.Code, body, result any) error {
	if slices.Contains(a.c.cluster.NameServers(), address) {
		ofBroker = ofNameServer
	}
	return onBroker(address, a.c.cluster.Direct(ctx, address, func(ctx context.Context, conn *remoting.Conn) error {
		_, err := conn.Ask(ctx, ofBroker, nil, body, result)
		if errors.Is(err, remoting.NotSupported) && ofBroker != ofNameServer { // A NameServer has other addresses too.
			_, err = conn.Ask(ctx, ofNameServer, nil, body, result)
		}
		return err
	}))
}
