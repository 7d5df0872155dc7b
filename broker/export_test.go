package broker

import "github.com/perigeemq/perigeemq/broker/internal/engine"

// Engine lets a test compare the live state with a rebuilt one.
func (b *Broker) Engine() *engine.Engine { return b.engine }
