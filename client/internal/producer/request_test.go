package producer_test

import (
	"bytes"
	"context"
	"reflect"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
)

func TestEachRequestGetsItsOwnReply(t *testing.T) {
	r := newRig(t, 2)
	answer := func(question []byte) client.Message {
		return client.Message{Body: bytes.Repeat(question, 5000), Tag: "quote", Properties: map[string]string{"for": string(question)}}
	}
	server := r.ClientWith(t, client.Config{Compression: client.CompressZstd})
	var serving, asking sync.WaitGroup
	serving.Go(func() {
		err := server.Consume(r.ctx, client.Subscription{Group: "quotes", Topic: topic}, func(ctx context.Context, d *client.Delivery) error {
			return server.Reply(ctx, d, answer(d.Body))
		})
		if err != nil {
			t.Error(err)
		}
	})
	for i := range 32 {
		asking.Go(func() {
			question := message(strconv.Itoa(i))
			got, err := r.c.Request(r.ctx, question)
			if got.Topic = ""; err != nil || !reflect.DeepEqual(got, answer(question.Body)) {
				t.Errorf("request %d got %.20q with %v, %v", i, got.Body, got.Properties, err)
			}
		})
	}
	asking.Wait()
	must(t, server.Close(r.ctx))
	serving.Wait()
}

func TestARequestWithoutAReplyIsOfUnknownOutcome(t *testing.T) {
	r := newRig(t, 1)
	asker := r.Client(t)
	ctx, giveUp := context.WithCancel(r.ctx)
	var asking sync.WaitGroup
	asking.Go(func() {
		_, err := asker.Request(ctx, message("anyone?"))
		expectError(t, err, client.ErrOutcomeUnknown, context.Canceled)
	})
	r.await("anyone?")
	giveUp()
	asking.Wait()

	request := stored(t, r.c)[0]
	must(t, r.c.Reply(r.ctx, request, message("late")))
	expectError(t, r.c.Reply(r.ctx, request, client.Message{Body: []byte("m"), Delay: time.Second}), client.ErrInvalid)
	expectError(t, r.c.Reply(r.ctx, &client.Delivery{}, message("unasked")), client.ErrInvalid)
	must(t, asker.Close(r.ctx))
	expectError(t, r.c.Reply(r.ctx, request, message("gone")))
}
