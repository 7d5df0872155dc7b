package doctor

import (
	"fmt"

	"github.com/perigeemq/perigeemq/remoting"
)

func (e *exam) examineTransactions(topics map[string]*topic) {
	for _, b := range e.brokers {
		if b.checkup.MoreHalves {
			e.skipped("the newest transactions on "+b.name, "too many wait to look at them all")
		}
		for _, h := range b.checkup.Halves {
			if topics[h.Topic] != nil || e.Topic+e.Group == "" {
				e.examineHalves(b, h)
			}
		}
	}
}

func (e *exam) examineHalves(b *brokerGroup, h remoting.WaitingHalves) {
	if h.Exhausted > 0 {
		e.found(Finding{
			Cause: TransactionsExhausted, Severity: Problem, Topic: h.Topic, Group: h.Group,
			Summary:  fmt.Sprintf("transactions of producer group %s in topic %s are exhausted, undecided", h.Group, h.Topic),
			Evidence: linef("%s has %s whose check-backs are spent", b.name, counted(h.Exhausted, "transaction")),
			Cure: fmt.Sprintf("Mend the producers' check and run `%s`, or decide each with `mqadmin tx commit` or `mqadmin tx rollback`.",
				mqadmin("tx", "resume", h.Topic)),
			Command: mqadmin("tx", "ls", h.Topic, "--exhausted", "--group", h.Group),
		})
	}
	if h.Unasked > 0 {
		e.found(Finding{
			Cause: TransactionsUnasked, Severity: Warning, Topic: h.Topic, Group: h.Group,
			Summary:  fmt.Sprintf("transactions in topic %s wait, and no producer of group %s is there to ask", h.Topic, h.Group),
			Evidence: linef("%s has %s whose check-back is overdue", b.name, counted(h.Unasked, "transaction")),
			Cure:     "Start a producer of that group, with the right to send to the topic, or decide each with `mqadmin tx commit` or `mqadmin tx rollback`.",
			Command:  mqadmin("tx", "ls", h.Topic, "--pending", "--group", h.Group),
		})
	}
}
