package client_test

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/perigeemq/perigeemq/client"
	"github.com/perigeemq/perigeemq/client/clienttest"
	"github.com/perigeemq/perigeemq/client/internal/testkit"
	"github.com/perigeemq/perigeemq/remoting"
)

// Most of Admin is tested through its commands, in tools/mqadmin. Here is what only the SDK offers.

// An adminRig has a group, billing, and a topic, orders, with three messages an hour apart in its one queue.
type adminRig struct {
	*testing.T
	*client.Admin
	cluster *clienttest.Cluster
	client  *client.Client
	queue   client.Queue
}

func newAdminRig(t *testing.T) *adminRig {
	t.Parallel()
	r := &adminRig{T: t, cluster: clienttest.Start(t)}
	r.client = r.cluster.Client(t)
	r.Admin = r.client.Admin()
	testkit.Must(t, r.CreateTopic(t.Context(), client.Topic{Name: "orders", Queues: 1}))
	testkit.Must(t, r.CreateGroup(t.Context(), client.Group{Name: "billing"}))
	for range 3 {
		receipt, err := r.client.Send(t.Context(), client.Message{Topic: "orders", Body: []byte("x")})
		testkit.Must(t, err)
		r.queue = receipt.Queue
		r.cluster.Advance(time.Hour)
	}
	return r
}

func TestAdminUndoesAReset(t *testing.T) {
	r := newAdminRig(t)
	first, err := r.ResetOffset(t.Context(), client.Reset{Group: "billing", Topic: "orders", ToOffsets: map[client.Queue]int64{r.queue: 1}})
	testkit.Must(t, err)
	if want := []client.OffsetMove{{Queue: r.queue, To: 1, Unread: true}}; !reflect.DeepEqual(first.Moves, want) {
		t.Errorf("the first reset made %+v, want %+v", first.Moves, want)
	}
	second, err := r.ResetOffset(t.Context(), client.Reset{Group: "billing", Topic: "orders", ToEnd: true})
	testkit.Must(t, err)
	_, err = r.ResetOffset(t.Context(), second.Undo)
	testkit.Must(t, err)
	if lag, err := r.Lag(t.Context(), "billing"); err != nil || lag.Messages != 2 {
		t.Errorf("after the undo the lag is %d, %v; want 2", lag.Messages, err)
	}
}

func TestAdminDryRunStoresNoOffset(t *testing.T) {
	r := newAdminRig(t)
	for range 2 {
		result, err := r.ResetOffset(t.Context(), client.Reset{Group: "billing", Topic: "orders", ToEnd: true, DryRun: true})
		if err != nil || len(result.Moves) != 1 || !result.Moves[0].Unread {
			t.Fatalf("ResetOffset() = %+v, %v; want one move in a queue that is unread", result, err)
		}
	}
}

func TestAdminFindsTheOffsetOfATime(t *testing.T) {
	r := newAdminRig(t)
	second, err := r.MessageAt(t.Context(), r.queue, 1)
	testkit.Must(t, err)
	for at, want := range map[time.Time]int64{{}: 0, second.StoredAt: 1, second.StoredAt.Add(time.Millisecond): 2, r.cluster.Now(): 3} {
		if got, err := r.OffsetAt(t.Context(), r.queue, at); err != nil || got != want {
			t.Errorf("OffsetAt(%v) = %d, %v; want %d", at, got, err, want)
		}
	}
}

func TestAdminPreviewsATopicAsItWillBe(t *testing.T) {
	r := newAdminRig(t)
	for _, change := range []client.TopicChange{
		{Queues: new(4), DedupWindow: new(time.Minute)}, {Queues: new(2), ReadOnly: new(true)}, {ReadQueues: new(3), DedupWindow: new(time.Duration(0))},
	} {
		preview, err := r.PreviewTopic(t.Context(), "orders", change)
		testkit.Must(t, err)
		before, err := r.Topic(t.Context(), "orders")
		testkit.Must(t, errors.Join(err, r.UpdateTopic(t.Context(), "orders", change)))
		after, err := r.Topic(t.Context(), "orders")
		if err != nil || !reflect.DeepEqual(preview, after) || reflect.DeepEqual(before, after) {
			t.Errorf("the topic went from %+v to %+v, %v; the preview was %+v", before, after, err, preview)
		}
	}
}

func TestAdminKeepsABackoffThatApachesToolsSet(t *testing.T) {
	r := newAdminRig(t)
	config := remoting.DefaultGroupConfig("billing")
	config.RetryPolicy = remoting.RetryPolicy{Type: "EXPONENTIAL", Exponential: &remoting.ExponentialRetry{InitialMillis: 1000, MaxMillis: 5000, Multiplier: 2}}
	conn, err := remoting.Dial(t.Context(), r.cluster.Broker(), remoting.ConnConfig{})
	testkit.Must(t, err)
	defer conn.Close()
	_, err = conn.Ask(t.Context(), remoting.CodeUpsertGroup, nil, &config, nil)
	testkit.Must(t, errors.Join(err, r.PauseGroup(t.Context(), "billing"), r.ResumeGroup(t.Context(), "billing")))
	group, err := r.Group(t.Context(), "billing")
	if want := []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 5 * time.Second}; err != nil || !reflect.DeepEqual(group.Backoff, want) {
		t.Errorf("the back-off is %v, %v; want %v", group.Backoff, err, want)
	}
}

func TestAdminRefusesWithTheCause(t *testing.T) {
	r := newAdminRig(t)
	ctx := t.Context()
	failure := func(_ any, err error) error { return err }
	for name, tc := range map[string]struct{ got, want error }{
		"a topic twice":        {r.CreateTopic(ctx, client.Topic{Name: "orders"}), client.ErrTopicExists},
		"negative queues":      {r.CreateTopic(ctx, client.Topic{Name: "t", Queues: -1}), client.ErrInvalid},
		"a billion queues":     {r.CreateTopic(ctx, client.Topic{Name: "t", Queues: 1e9}), client.ErrInvalid},
		"an unknown broker":    {r.CreateTopic(ctx, client.Topic{Name: "t", Brokers: []string{"z"}}), client.ErrNotFound},
		"an unknown topic":     {r.UpdateTopic(ctx, "t", client.TopicChange{}), client.ErrTopicNotFound},
		"a group twice":        {r.CreateGroup(ctx, client.Group{Name: "billing"}), client.ErrConflict},
		"a back-off of zero":   {r.CreateGroup(ctx, client.Group{Name: "g", Backoff: []time.Duration{0}}), client.ErrInvalid},
		"pausing nobody":       {r.PauseGroup(ctx, "g"), client.ErrGroupNotFound},
		"nobody's lag":         {failure(r.Lag(ctx, "g")), client.ErrGroupNotFound},
		"nobody's members":     {failure(r.Members(ctx, "g")), client.ErrGroupNotFound},
		"two targets":          {failure(r.ResetOffset(ctx, client.Reset{Group: "billing", Topic: "orders", ToStart: true, ToEnd: true})), client.ErrInvalid},
		"a negative offset":    {failure(r.MessageAt(ctx, r.queue, -1)), client.ErrNotFound},
		"an unknown queue":     {failure(r.MessageAt(ctx, client.Queue{Topic: "orders", Broker: r.queue.Broker, ID: 1}, 0)), client.ErrQueueNotFound},
		"recalling no key":     {failure(r.client.Recall(ctx, "orders", "")), client.ErrInvalid},
		"recalling in nothing": {failure(r.client.Recall(ctx, "t", "k")), client.ErrTopicNotFound},
	} {
		if !errors.Is(tc.got, tc.want) || !errors.Is(tc.got, client.ErrFinal) {
			t.Errorf("%s: error = %v, want a final %v", name, tc.got, tc.want)
		}
	}
}

func TestRecallNeedsNoNameServer(t *testing.T) {
	r := newAdminRig(t)
	_, err := r.client.Send(t.Context(), client.Message{Topic: "orders", Body: []byte("x"), Keys: []string{"k"}, Delay: time.Hour})
	testkit.Must(t, err)
	r.cluster.StopNameServer()
	for _, want := range []int{1, 0} {
		if n, err := r.client.Recall(t.Context(), "orders", "k"); n != want || err != nil {
			t.Errorf("Recall() = %d, %v; want %d", n, err, want)
		}
	}
}

// losingAnswer returns a client whose connection is cut in place of the first answer to a request with that code.
func (r *adminRig) losingAnswer(code remoting.Code) *client.Client {
	tap := testkit.Tap{Code: code, Answers: testkit.Times(1, testkit.ErrCut)}
	return r.cluster.ClientWith(r.T, client.Config{Dial: tap.Dialer(r.T)})
}

func TestAdminDoesNotTakeItsOwnTopicForAnothers(t *testing.T) {
	r := newAdminRig(t)
	testkit.Must(t, r.losingAnswer(remoting.CodeUpsertTopic).Admin().CreateTopic(t.Context(), client.Topic{Name: "refunds"}))
}

func TestRecallDoesNotSayTooLateWhenItsAnswerWasLost(t *testing.T) {
	r := newAdminRig(t)
	_, err := r.client.Send(t.Context(), client.Message{Topic: "orders", Body: []byte("x"), Keys: []string{"k"}, Delay: time.Hour})
	testkit.Must(t, err)
	if n, err := r.losingAnswer(remoting.CodeRecallByKey).Recall(t.Context(), "orders", "k"); !errors.Is(err, client.ErrOutcomeUnknown) {
		t.Errorf("Recall() = %d, %v; want an unknown outcome", n, err)
	}
	for timer, err := range r.Timers(t.Context(), client.TimerFilter{Topic: "orders"}) {
		t.Errorf("there is still a timer: %+v, %v", timer, err)
	}
}

func TestATopicCanBeReadAndRecalledFromBeforeItsRouteArrives(t *testing.T) {
	r := newAdminRig(t)
	lagging := func() *client.Client {
		tap := testkit.Tap{Code: remoting.CodeRoute, Requests: testkit.Times(2, remoting.Errorf(remoting.TopicNotFound, "not yet"))}
		return r.cluster.ClientWith(t, client.Config{Dial: tap.Dialer(t)})
	}
	read := 0
	for _, err := range lagging().Read(t.Context(), client.Range{Topic: "orders"}) {
		testkit.Must(t, err)
		read++
	}
	if _, err := lagging().Recall(t.Context(), "orders", "k"); read != 3 || err != nil {
		t.Errorf("Read yielded %d messages and Recall failed with %v; want 3 and no error", read, err)
	}
}

func TestSettingsOfANameServerThatIsKnownByAnotherName(t *testing.T) {
	r := newAdminRig(t)
	address := strings.Replace(r.client.Config().NameServers[0], "127.0.0.1", "localhost", 1)
	settings, err := r.Settings(t.Context(), address)
	if err != nil || !slices.ContainsFunc(settings, func(s client.Setting) bool { return s.Key == "brokerExpiry" }) {
		t.Errorf("Settings(%s) = %v, %v", address, settings, err)
	}
}
