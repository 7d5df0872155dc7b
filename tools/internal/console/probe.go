package console

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/tools/internal/fail"
)

// The console holds no access rules. It learns what the servers make of some keys by signing a request with them.

const probeTimeout = 5 * time.Second

var errUnguarded = errors.New("the cluster takes this console's requests without a valid signature; " +
	"set aclEnable on its brokers, and keep the console's address off their white lists")

// checkGuarded returns nil if the cluster refuses a request that is not signed.
func checkGuarded(ctx context.Context, cluster client.Config) error {
	brokers, err := brokerAddresses(ctx, cluster, client.Credentials{})
	if errors.Is(err, client.ErrDenied) {
		return nil // Whether the brokers agree is found out at each login, which has the keys to find them.
	}
	if err != nil {
		return err
	}
	return checkRefused(ctx, cluster, brokers, client.Credentials{})
}

// checkKeys returns nil if the brokers accept the keys, and accept them for their secret: a white list would let in
// whoever knows the account's name. It returns [client.ErrDenied] if they are wrong.
func checkKeys(ctx context.Context, cluster client.Config, keys client.Credentials) error {
	brokers, err := brokerAddresses(ctx, cluster, keys)
	if err != nil {
		return err
	}
	accepted, err := probeAll(ctx, cluster, brokers, keys)
	if err != nil {
		return err
	}
	if len(accepted) == 0 {
		return client.ErrDenied
	}
	return checkRefused(ctx, cluster, accepted, client.Credentials{AccessKey: keys.AccessKey, SecretKey: rand.Text()})
}

func checkRefused(ctx context.Context, cluster client.Config, brokers []string, forged client.Credentials) error {
	accepted, err := probeAll(ctx, cluster, brokers, forged)
	if len(accepted) > 0 {
		return errUnguarded
	}
	return err
}

func brokerAddresses(ctx context.Context, cluster client.Config, keys client.Credentials) (addresses []string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	cluster.Credentials = keys
	c, err := client.Dial(ctx, cluster)
	if err != nil {
		return nil, err
	}
	defer c.Close(ctx)
	brokers, err := c.Admin().Brokers(ctx)
	for _, b := range brokers {
		if addresses = append(addresses, b.Followers...); b.Leader != "" {
			addresses = append(addresses, b.Leader)
		}
	}
	return addresses, err
}

// probeAll returns the brokers that accept the keys. It fails if none says either way.
func probeAll(ctx context.Context, cluster client.Config, brokers []string, keys client.Credentials) (accepted []string, _ error) {
	answered, silence := false, errors.New("none is registered")
	for i, err := range each(brokers, func(address string) error { return probe(ctx, cluster, address, keys) }) {
		switch {
		case err == nil, errors.Is(err, remoting.NotLeader): // A replica checks the signature before it looks for its leader.
			answered, accepted = true, append(accepted, brokers[i])
		case errors.Is(err, remoting.Denied):
			answered = true
		default:
			silence = err
		}
	}
	if !answered {
		return nil, fail.With(client.ErrUnreachable, "no broker answers: %v", silence)
	}
	return accepted, nil
}

// probe makes a request that any account may make.
func probe(ctx context.Context, cluster client.Config, address string, keys client.Credentials) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := remoting.Dial(ctx, address, remoting.ConnConfig{
		Encoding: remoting.Msgpack, Dial: cluster.Dial, Signer: remoting.NewSigner(keys.AccessKey, keys.SecretKey),
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Ask(ctx, remoting.CodeListGroups, nil, nil, nil)
	return err
}
