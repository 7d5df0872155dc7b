package client

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// Config returns the client's settings, with the defaults filled in and without its Credentials.
func (c *Client) Config() Config {
	config := c.config
	config.NameServers = slices.Clone(config.NameServers)
	return config
}

// Validate returns the error that every send of m would meet, as far as that is known without asking a broker.
// It is for a message that is kept to be sent later.
func (c *Client) Validate(ctx context.Context, m Message) error {
	if err := remoting.ValidateTopic(m.Topic); err != nil {
		return publicError(err)
	}
	if m.Topic == remoting.DefaultTopic {
		return errorf(ErrForbidden, "topic %s is the template for new topics, and takes no messages", m.Topic)
	}
	if level := m.Properties[record.PropertyDelayLevel]; level != "" {
		if _, err := strconv.ParseInt(level, 10, 64); err != nil {
			return errorf(ErrInvalid, "brokers read property %s as a delay level, and %.64q is not a whole number", record.PropertyDelayLevel, level)
		}
	}
	encoded, err := c.encode(ctx, time.Now(), &m, nil)
	if size := len(encoded.Entry.Properties); err == nil && size > record.MaxSentPropertiesSize {
		return errorf(ErrTooLarge, "the tag, keys and properties take %d bytes, and brokers take %d; move data to the body",
			size, record.MaxSentPropertiesSize)
	}
	return err
}
