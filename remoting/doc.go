// Package remoting speaks Apache RocketMQ's remoting protocol, and the msgpack dialect that
// PerigeeMQ adds to it.
//
// A [Frame] has an envelope (code, opaque, flags), named header fields and a body. A typed
// [Header] describes the fields once for all three encodings; typed bodies go through
// [EncodeBody] and [Frame.DecodeBody]. Each [Code] says which of them it carries.
//
// Header fields of type []byte are views into the frame: they cost no allocation, and die with
// it. Strings and decoded bodies are copies.
//
// Failures are an [*Error], whose [Reason] survives the wire:
//
//	var route remoting.Route
//	_, err := conn.Ask(ctx, remoting.CodeRoute, &remoting.TopicHeader{Topic: "orders"}, nil, &route)
//	if errors.Is(err, remoting.TopicNotFound) { ... }
package remoting
