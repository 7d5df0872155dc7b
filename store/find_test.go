package store_test

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/perigeemq/perigeemq/store"
)

// collidingKeys returns two keys of one length with one CRC-32C. Their hashes are then equal in every topic.
func collidingKeys() (string, string) {
	rng, table := rand.New(rand.NewPCG(1, 1)), crc32.MakeTable(crc32.Castagnoli)
	for seen := map[uint32]string{}; ; {
		key := fmt.Sprintf("%016x", rng.Uint64())
		hash := crc32.Checksum([]byte(key), table)
		if other, ok := seen[hash]; ok {
			return other, key
		}
		seen[hash] = key
	}
}

func TestKeysAreFoundAcrossCollisionsRollsAndRestarts(t *testing.T) {
	config := tiny(t)
	config.IndexSlots = 1
	o := start(t, config)
	key, twin := collidingKeys()
	var others, wanted, twins []message
	for i := range 8 {
		others = append(others, o.send(numbered(orders, 10*i, 10*i+10)...)...)
		sent := o.send(message{queue: orders, keys: key}, message{queue: orders, keys: twin}, message{queue: refunds, keys: key})
		wanted, twins = slices.Insert(wanted, 0, sent[0]), slices.Insert(twins, 0, sent[1])
		if i%3 == 0 {
			must(t, o.checkpoint())
		}
		o.restart()
		o.wantFound(store.FindRequest{Topic: orders.Topic, Key: key}, wanted...)
		o.wantFound(store.FindRequest{Topic: orders.Topic, Key: twin}, twins...)
	}
	for _, m := range others {
		o.wantFound(store.FindRequest{Topic: orders.Topic, Key: m.keys}, m)
	}
}

func TestFindKeepsToItsRequest(t *testing.T) {
	o := start(t, tiny(t))
	sent := o.send(
		message{queue: orders, time: 1000, keys: "a b", id: "x"},
		message{queue: orders, time: 1500, keys: " a  a ", id: "a"},
		message{queue: orders, time: 2500, keys: "订单 a", id: "x"},
	)
	for name, tc := range map[string]struct {
		request store.FindRequest
		want    []int
	}{
		"newest first, each once": {store.FindRequest{Key: "a"}, []int{2, 1, 0}},
		"any of several keys":     {store.FindRequest{Key: "b"}, []int{0}},
		"any script":              {store.FindRequest{Key: "订单"}, []int{2}},
		"an id used twice":        {store.FindRequest{Key: "x"}, []int{2, 0}},
		"only ids":                {store.FindRequest{Key: "a", UniqueKey: true}, []int{1}},
		"times are included":      {store.FindRequest{Key: "a", From: 1500, To: 2500}, []int{2, 1}},
		"to the millisecond":      {store.FindRequest{Key: "a", From: 1001, To: 2499}, []int{1}},
		"a count":                 {store.FindRequest{Key: "a", Max: 2}, []int{2, 1}},
		"bytes":                   {store.FindRequest{Key: "a", MaxBytes: 1}, []int{2}},
		"a later time":            {store.FindRequest{Key: "a", From: 9000}, nil},
		"two keys as one":         {store.FindRequest{Key: "a b"}, nil},
		"no key":                  {store.FindRequest{}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			var want []message
			for _, i := range tc.want {
				want = append(want, sent[i])
			}
			tc.request.Topic = orders.Topic
			found, err := o.Find(background, tc.request)
			must(t, err)
			wantRecords(t, found, want)
		})
	}
}

func TestARecordThatIsOnlyIndexedIsInNoQueue(t *testing.T) {
	o := start(t, tiny(t))
	parked := numbered(orders, 0, 1)
	must(t, o.append(parked...))
	must(t, o.IndexOnly(orders.Topic, o.entries(1, 2)[0].Data[store.ChecksumSize:]))
	o.Publish()
	o.wantFound(store.FindRequest{Topic: orders.Topic, Key: parked[0].keys}, parked...)
	o.wantQueue(orders, nil)
}
