package client

import (
	"context"
	"time"

	"github.com/perigeemq/perigeemq/remoting"
	"github.com/perigeemq/perigeemq/remoting/record"
)

// Reply answers a message that came from [Client.Request], or from a request of Apache's clients.
// The reply's Topic is ignored, and it cannot be delayed.
//
// Reply makes one attempt, and returns once the requester has the answer. [ErrNotOnline] means that the requester is
// not connected. A handler that returns that error does its work again, so most should only log it.
func (c *Client) Reply(ctx context.Context, request *Delivery, reply Message) error {
	requester, correlation := request.Properties[record.PropertyReplyToClient], request.Properties[record.PropertyCorrelationID]
	switch {
	case requester == "" || correlation == "":
		return errorf(ErrInvalid, "message %s is no request, so nobody waits for a reply; send it with Request", request.ID)
	case reply.Delay != 0 || !reply.DeliverAt.IsZero():
		return errorf(ErrInvalid, "a reply cannot have a Delay or DeliverAt")
	}
	properties := record.Properties(nil).Append(record.PropertyMessageType, "reply").
		Append(record.PropertyReplyToClient, requester).Append(record.PropertyCorrelationID, correlation)
	now := time.Now()
	encoded, err := c.encode(ctx, now, &reply, properties)
	if err != nil {
		return err
	}
	header := remoting.SendHeader{
		Group: []byte(requesterGroup), Topic: []byte(remoting.ReplyTopic(request.cluster)), DefaultTopic: []byte(remoting.DefaultTopic),
		SysFlag: encoded.Entry.SysFlag, BornTimestamp: now.UnixMilli(), Properties: encoded.Entry.Properties,
	}
	ctx, cancel := context.WithTimeout(ctx, c.config.RequestTimeout)
	defer cancel()
	// The requester sent its message to this broker group, so it is connected there.
	return publicError(c.cluster.Try(ctx, request.Queue.Broker, func(ctx context.Context, conn *remoting.Conn) error {
		_, err := conn.Call(ctx, remoting.Request{Code: remoting.CodeReplyV2, Header: &header, Body: encoded.Entry.Body})
		return err
	}))
}
