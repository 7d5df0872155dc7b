package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/perigeemq/perigeemq/tools/interop/bench/internal/drive"
	"github.com/perigeemq/perigeemq/tools/interop/bench/internal/product"
	"github.com/perigeemq/perigeemq/tools/interop/bench/internal/report"
)

// A kind is what a row measures.
type kind int

const (
	sending    kind = iota // As fast as the product answers.
	readable               // The same, and the clock runs until all can be read.
	reading                // A backlog in the page cache.
	delivering             // At a fixed rate.
)

// What all rows have in common, unless they say otherwise.
const (
	queues      = 8
	connections = 4
	bodySize    = 1024
	batchSize   = 32
	pullSize    = 256
	backlog     = 1_000_000
	fixedRate   = 5000
)

// A row is one load, and the cells that take turns at it.
type row struct {
	name, title string
	kind        kind
	synced      bool
	replicas    int // Zero is one.
	cells       []cell
	goals       []report.Goal
}

// A cell is a product and the way in which it is loaded. A zero is the usual value.
type cell struct {
	report.Key
	open drive.Opener

	size, batch, queues, groups int
	replicas                    int   // In place of the row's.
	idle                        int   // Connections that say nothing.
	stored                      int64 // Bytes of bodies that another topic holds at the start.
	coldReader                  bool  // Reads those from the disk meanwhile.
	lazy                        bool  // See [product.Setup].
}

func frames(name product.Name) cell {
	return cell{Key: report.Key{Product: name, Variant: "frames"}, open: drive.Frames}
}

func sdk(name product.Name) cell {
	return cell{Key: report.Key{Product: name, Variant: "SDK"}, open: drive.SDK}
}

func (c cell) batched() cell { c.batch = batchSize; return c }
func (c cell) small() cell   { c.size = 128; return c }

func (c cell) as(variant string, edit func(*cell)) cell {
	c.Variant = variant
	if edit != nil {
		edit(&c)
	}
	return c
}

// faster is the goal that ours has at least so many times the other's rate. With zero it only shows the ratio.
func faster(ours, other cell, times float64) report.Goal {
	return report.Goal{Label: ours.Variant, Metric: report.Rate, Of: ours.Key, Over: other.Key, Least: times}
}

// sooner is the goals that ours takes at most such a share of the other's time.
func sooner(ours, other cell, share float64) (goals []report.Goal) {
	for _, metric := range []report.Metric{report.P50, report.P99} {
		goals = append(goals, report.Goal{Label: fmt.Sprint(ours.Variant, ", ", metric), Metric: metric, Of: ours.Key, Over: other.Key, Most: share})
	}
	return goals
}

func plan() []row { return append(besidePeers(), againstOurselves()...) }

func besidePeers() []row {
	var (
		ours, rocketMQ, limit = frames(product.Perigee), frames(product.RocketMQ), frames(product.Limit)
		ourSDK, sdkLimit      = sdk(product.Perigee), sdk(product.Limit)
		kafka                 = cell{Key: report.Key{Product: product.Kafka, Variant: "franz-go"}, open: drive.Franz}
		nats                  = cell{Key: report.Key{Product: product.NATS, Variant: "nats.go"}, open: drive.NATS}
		lazyKafka             = kafka.as("never syncing", func(c *cell) { c.lazy = true })
	)
	overLazyKafka := faster(ourSDK, lazyKafka, 0)
	overLazyKafka.Label = "SDK, with a Kafka that never syncs"
	return []row{{
		name: "single", title: "Sends, one message a request",
		cells: []cell{ours, rocketMQ, limit, ourSDK, nats},
		// The SDK cannot be kept from batching, and frames cost less than nats.go does. So NATS is held against both.
		goals: []report.Goal{faster(ours, rocketMQ, 8), faster(ours, nats, 2.5), faster(ours, limit, 0), faster(ourSDK, nats, 2.5)},
	}, {
		name: "batched", title: "Sends, batched by the client",
		cells: []cell{ours.batched(), rocketMQ.batched(), limit.batched(), ourSDK, kafka, lazyKafka, sdkLimit},
		goals: []report.Goal{faster(ours, rocketMQ, 3), faster(ours, limit, 0), faster(ourSDK, kafka, 1.25), faster(ourSDK, sdkLimit, 0), overLazyKafka},
	}, {
		name: "small", title: "Batched, 128 bytes, readable at once", kind: readable,
		cells: []cell{ours.batched().small(), rocketMQ.batched().small(), limit.batched().small(), ourSDK.small(), kafka.small(), nats.small(), sdkLimit.small()},
		goals: []report.Goal{faster(ours, rocketMQ, 2), faster(ours, limit, 0), faster(ourSDK, kafka, 1), faster(ourSDK, nats, 4), faster(ourSDK, sdkLimit, 0)},
	}, {
		name: "synced", title: "Synced before each answer", synced: true,
		cells: []cell{ours, rocketMQ, ourSDK, kafka, nats},
		goals: []report.Goal{faster(ours, rocketMQ, 6), faster(ourSDK, kafka, 1.5), faster(ourSDK, nats, 20)},
	}, {
		name: "replicated", title: "Three replicas", replicas: 3,
		cells: []cell{ours, rocketMQ, ourSDK, nats},
		goals: []report.Goal{faster(ours, rocketMQ, 15), faster(ourSDK, nats, 1.5)},
	}, {
		name: "backlog", title: "Reading a backlog", kind: reading,
		cells: []cell{ours, rocketMQ, ourSDK, kafka, nats},
		goals: []report.Goal{faster(ours, rocketMQ, 2), faster(ourSDK, kafka, 1.5), faster(ourSDK, nats, 4)},
	}, {
		name: "latency", title: "Send to delivery at 5,000 a second", kind: delivering,
		cells: []cell{ours, rocketMQ, ourSDK, kafka, nats},
		goals: slices.Concat(sooner(ours, rocketMQ, 0.33), sooner(ourSDK, kafka, 0.25), sooner(ourSDK, nats, 1)),
	}}
}

func againstOurselves() []row {
	ours, ourSDK := frames(product.Perigee), sdk(product.Perigee)
	keepsRate := func(name, title string, usual, strained cell) row {
		return row{name: name, title: title, cells: []cell{usual, strained}, goals: []report.Goal{
			{Label: "share of the send rate that is kept", Metric: report.Rate, Of: strained.Key, Over: usual.Key, Least: 0.8},
		}}
	}
	alone := ours.as("alone", nil)
	cold := row{name: "cold", title: "A reader of a cold backlog", kind: delivering, cells: []cell{
		alone,
		ours.as("beside a reader of 1 GiB", func(c *cell) { c.stored, c.coldReader = 1<<30, true }),
		ours.as("beside a reader of 6 GiB", func(c *cell) { c.stored, c.coldReader = 6<<30, true }),
	}}
	for _, c := range cold.cells[1:] {
		cold.goals = append(cold.goals, report.Goal{Label: "p99 " + c.Variant + ", over that alone", Metric: report.P99, Of: c.Key, Over: alone.Key, Most: 2})
	}
	pair := ourSDK.as("SDK", func(c *cell) { c.groups = 2 })
	memory := row{name: "memory", title: "Private memory at full rate", cells: []cell{
		ours, ourSDK, ourSDK.small().as("SDK, 128 bytes", nil), ourSDK.as("SDK, three replicas", func(c *cell) { c.replicas = 3 }),
	}}
	for _, c := range memory.cells {
		memory.goals = append(memory.goals, report.Goal{Label: "peak MiB, " + c.Variant, Metric: report.LargestMemory, Of: c.Key, Most: 128})
	}
	return []row{
		keepsRate("queues", "4,000 queues",
			ours.as("8 queues", func(c *cell) { c.open = drive.Spread }), ours.as("4,000 queues", func(c *cell) { c.open, c.queues = drive.Spread, 4000 })),
		keepsRate("connections", "10,000 idle connections", ours.as("none idle", nil), ours.as("10,000 idle", func(c *cell) { c.idle = 10_000 })),
		keepsRate("store", "A store of ten times the size",
			ours.as("1 GiB", func(c *cell) { c.stored = 1 << 30 }), ours.as("10 GiB", func(c *cell) { c.stored = 10 << 30 })),
		cold,
		{name: "groups", title: "Two broker groups", cells: []cell{pair}, goals: []report.Goal{
			{Label: "the smaller share over the larger", Metric: report.Evenness, Of: pair.Key, Least: 0.9},
		}},
		memory,
	}
}

// durability says what an acknowledgement means in the row, and what makes each of its products mean that.
func (r row) durability() string {
	promise, settings := "A send is answered once it is in the page cache of one broker, which syncs twice a second", map[product.Name]string{
		product.Perigee: "`ASYNC_FLUSH`", product.RocketMQ: "`ASYNC_FLUSH`",
		product.Kafka: "`acks=all` and `log.flush.interval.ms=500`", product.NATS: "`sync_interval: 500ms`",
	}
	switch {
	case r.synced:
		promise, settings = "A send is answered once it is on the disk of one broker", map[product.Name]string{
			product.Perigee: "`SYNC_FLUSH`", product.RocketMQ: "`SYNC_FLUSH`",
			product.Kafka: "`acks=all` and `log.flush.interval.messages=1`", product.NATS: "`sync_interval: always`",
		}
	case r.replicas > 1:
		promise = "A send is answered once it is in the page cache of two brokers of three, which sync twice a second"
		settings[product.RocketMQ], settings[product.NATS] = "DLedger and `ASYNC_FLUSH`", "three replicas and `sync_interval: 500ms`"
	case slices.ContainsFunc(r.cells, func(c cell) bool { return c.replicas > 1 }):
		promise = "A send is answered once it is in the page cache of one broker, or of two where there are three replicas, which sync twice a second"
	}
	var each []string
	for _, c := range r.cells {
		if text := c.Product.Title() + " with " + settings[c.Product]; c.Product != product.Limit && !slices.Contains(each, text) {
			each = append(each, text)
		}
	}
	if len(each) == 0 {
		return "Nothing is stored."
	}
	return promise + ": " + strings.Join(each, ", ") + "."
}

// choose narrows the plan to the rows and products that are named. An empty list is all.
func choose(rows []row, names, products []string) (chosen []row, err error) {
	var knownRows, knownProducts []string
	for _, r := range rows {
		knownRows = append(knownRows, r.name)
		r.cells = slices.DeleteFunc(slices.Clone(r.cells), func(c cell) bool {
			if !slices.Contains(knownProducts, string(c.Product)) {
				knownProducts = append(knownProducts, string(c.Product))
			}
			return len(products) > 0 && !slices.Contains(products, string(c.Product))
		})
		if len(r.cells) > 0 && (len(names) == 0 || slices.Contains(names, r.name)) {
			chosen = append(chosen, r)
		}
	}
	if err := errors.Join(checkNames("rows", names, knownRows), checkNames("products", products, knownProducts)); err != nil {
		return nil, err
	}
	if len(chosen) == 0 {
		return nil, errors.New("none of those rows has one of those products")
	}
	return chosen, nil
}

func checkNames(flag string, names, known []string) error {
	for _, name := range names {
		if !slices.Contains(known, name) {
			return fmt.Errorf("--%s has %q; choose from %s", flag, name, strings.Join(known, ", "))
		}
	}
	return nil
}
