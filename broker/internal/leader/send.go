package leader

import (
	"crypto/rand"
	"encoding/hex"
	"strings"
	"sync"
	"time"

	"github.com/perigeemq/perigeemq/broker/internal/decide"
	"github.com/perigeemq/perigeemq/broker/internal/sequencer"
	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
	"github.com/perigeemq/perigeemq/remoting/server"
)

const (
	// maxProperties is shared with the SDK, which foresees a refusal.
	maxProperties = record.MaxSentPropertiesSize
	// sendOverhead is about the memory that a send holds beside its records.
	sendOverhead = 256
	// One in so many of a connection's sends is timed, which spares the others the clock.
	timedEvery = 16
)

// A sendCommand takes one send through the sequencer. It is pooled, so that a send allocates nothing.
type sendCommand struct {
	decide.Send
	session   *Session
	answer    Answer
	wait      sequencer.Wait
	stock     bool
	uniqueKey []byte // Of a stock client's single message.
	scratch   []byte
	began     time.Time // Zero unless this send is timed.
}

var sendCommands = sync.Pool{New: func() any { return new(sendCommand) }}

func (c *sendCommand) Size() int                    { return c.Send.Size() + sendOverhead }
func (c *sendCommand) Wait() sequencer.Wait         { return c.wait }
func (c *sendCommand) Decide(d *decide.Draft) error { return c.Store(c.session.Policy(), d) }

func (c *sendCommand) Done(err error) {
	if err == nil {
		c.session.Traffic.Accept(c.Len(), c.Bytes())
		if !c.began.IsZero() {
			c.session.SendTook(time.Since(c.began))
		}
	}
	// A stock consumer that is started right after the send fails if the topic has no route yet.
	if err == nil && c.Created && c.stock && c.session.spawn(c.announceAndAnswer) == nil {
		return
	}
	c.answerWith(err)
}

func (c *sendCommand) announceAndAnswer() {
	c.session.Announce(c.session.ctx)
	c.answerWith(nil)
}

func (c *sendCommand) answerWith(err error) {
	switch {
	case err != nil:
		c.answer.Fail(err)
	case c.stock:
		c.acknowledgeSend()
	default:
		c.acknowledgeProduce()
	}
	c.recycle()
}

func (c *sendCommand) recycle() {
	c.Reset()
	*c = sendCommand{Send: c.Send, uniqueKey: c.uniqueKey[:0], scratch: c.scratch[:0]}
	sendCommands.Put(c)
}

// A sendCache spares a connection the work that is the same for each of its sends.
type sendCache struct {
	topic          string // Known to be a legal name.
	group, replyTo string // Known to the registry.
	count          uint
}

// beginSend returns a command for the request, or says what is wrong with its topic or size.
func (s *Session) beginSend(r *server.Request, topic []byte, createQueues int32, batch bool) (*sendCommand, error) {
	if s.sending.topic != string(topic) || len(topic) == 0 {
		if err := remoting.ValidateTopic(topic); err != nil {
			return nil, err
		}
		if string(topic) == remoting.DefaultTopic {
			return nil, remoting.Errorf(remoting.Forbidden, "topic %s is the template for new topics, and takes no messages", topic)
		}
		s.sending.topic = string(topic)
	}
	if batch && len(r.Body) > s.MaxMessageSize+record.BatchAllowance {
		return nil, remoting.Errorf(remoting.TooLarge, "the batch has %d bytes; the limit is %d, so send smaller batches or raise maxMessageSize",
			len(r.Body), s.MaxMessageSize+record.BatchAllowance)
	}
	c := sendCommands.Get().(*sendCommand)
	c.session, c.answer, c.wait, c.Topic = s, AnswerTo(r), sequencer.Held, s.sending.topic
	if s.sending.count++; s.sending.count%timedEvery == 1 {
		c.began = time.Now()
	}
	if policy := s.Policy(); policy.AutoCreateTopics {
		c.Create = min(createQueues, policy.DefaultQueues)
	} else if c.Topic == policy.TraceTopic {
		c.Create = 1
	}
	return c, nil
}

var errEmptyBatch = illegal(remoting.Invalid, "the batch is empty")

// finishSend submits the command, unless building it failed.
func (s *Session) finishSend(c *sendCommand, err error) error {
	if err == nil && c.Len() == 0 {
		err = errEmptyBatch
	}
	if err != nil {
		c.recycle()
		return err
	}
	s.inbox.Submit(s.ctx, c, s.willBlock)
	return nil
}

// addBatch adds each entry of a batch, with the rest of its fields from m.
func (c *sendCommand) addBatch(r *server.Request, batch []byte, m *record.Message) error {
	c.Grow(roomFor(batch, m))
	for entry, err := range record.BatchEntries(batch) {
		if err == nil {
			m.Flag, m.SysFlag, m.Properties, m.Body = entry.Flag, entry.SysFlag, entry.Properties, entry.Body
			_, err = c.add(r, m)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// roomFor guesses for an ordinary batch, whose memory is pooled. A larger one is counted, or it would be copied many times as it grows.
func roomFor(batch []byte, m *record.Message) (count, bytes int) {
	if len(batch) <= record.BatchAllowance {
		return 0, len(batch) + len(batch)/4
	}
	for range record.BatchEntries(batch) {
		count++
	}
	return count, len(batch) + count*(record.MinSize+len(m.Topic))
}

// add checks a message and adds it. It returns the message's unique key.
func (c *sendCommand) add(r *server.Request, m *record.Message) (uniqueKey []byte, _ error) {
	s, properties := c.session, record.Properties(m.Properties)
	switch {
	case len(m.Body) == 0:
		return nil, illegal(remoting.Invalid, "the message has no body")
	case len(m.Body) > s.MaxMessageSize:
		return nil, remoting.Errorf(remoting.TooLarge, "the message has %d bytes; the limit is %d, so compress it or raise maxMessageSize", len(m.Body), s.MaxMessageSize)
	case len(properties) > maxProperties && !strings.HasPrefix(c.Topic, remoting.RetryPrefix):
		return nil, remoting.Errorf(remoting.TooLarge, "the message's properties take %d bytes; the limit is %d, so move data to the body", len(properties), maxProperties)
	}
	if err := properties.Validate(); err != nil {
		return nil, err
	}
	traits := decide.TraitsOf(properties)
	if s.caller != nil {
		if err := s.mayCarry(m.Topic, properties, &traits); err != nil {
			return nil, err
		}
	}
	var now int64
	if traits.Half || traits.Timed() || len(traits.ReplyTo) > 0 {
		now = s.Now().UnixMilli()
		if m.Properties = s.complete(r, properties, &traits); len(m.Properties) > record.MaxPropertiesSize {
			return nil, record.Properties(m.Properties).Validate()
		}
	}
	if traits.Half {
		c.wait, c.Lax = sequencer.Held, false
	}
	m.SysFlag &= record.FlagCompressed | record.FlagMultiTags | record.CodecMask
	return traits.UniqueKey, c.Add(s.Policy(), m, &traits, now)
}

// complete adds what a half, a timer or a request needs, and notes that the connection may be called back.
func (s *Session) complete(r *server.Request, properties record.Properties, traits *decide.Traits) record.Properties {
	if len(traits.UniqueKey) == 0 {
		var random [16]byte
		_, _ = rand.Read(random[:]) // It never fails.
		traits.UniqueKey = []byte(strings.ToUpper(hex.EncodeToString(random[:])))
		properties = properties.Without(record.PropertyUniqueKey).AppendBytes(record.PropertyUniqueKey, traits.UniqueKey)
	}
	if traits.Half && s.sending.group != string(traits.Group) {
		s.sending.group = string(traits.Group)
		s.clients.Produces(s.conn, r.Frame, s.caller, s.sending.group, "")
	}
	if len(traits.ReplyTo) > 0 {
		properties = properties.Without(record.PropertyCluster).Append(record.PropertyCluster, s.ClusterName)
		if s.sending.replyTo != string(traits.ReplyTo) {
			s.sending.replyTo = string(traits.ReplyTo)
			s.clients.Produces(s.conn, r.Frame, s.caller, "", s.sending.replyTo)
		}
	}
	return properties
}
