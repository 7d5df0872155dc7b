package client

import (
	"context"
	"errors"
	"time"
)

// A TxFunc is a transaction's local step, or the check that finds out how that step ended.
// Nil commits the message, [ErrRollback] discards it, and any other error leaves it to a later check.
type TxFunc func(ctx context.Context, tx Tx) error

// A Tx is a message that waits for a decision.
type Tx struct {
	ID      string // The message's id. Save it in the local transaction, for the check to look up.
	Message Message
	Age     time.Duration // Since it was sent.
	Checks  int           // How often brokers have asked, this time included; 0 in the local step.
}

// ErrRollback, from a [TxFunc], discards the message. It may be wrapped.
var ErrRollback = errors.New("transaction rolled back")
