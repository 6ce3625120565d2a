package door

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"quotaledger/enforcer"
)

// longestTimeout keeps a check's deadline from overflowing.
const longestTimeout = 365 * 24 * time.Hour

// shareRequest is a ShareRequest.
type shareRequest struct {
	checks      []sharedCheck
	cancelled   []uint64
	acknowledge bool
	arrived     time.Time
}

// sharedCheck is a NumberedCheck, and how far it has got.
type sharedCheck struct {
	id uint64
	// request is the CheckRequest, in wire format.
	request     string
	traceparent string
	// deadline is zero if the caller has none.
	deadline time.Time

	span trace.Span
	// apart says that the check must wait for Redis or in a queue, and is answered apart from the rest of its message.
	apart bool
	// cancelled says that the client has named the check as one whose caller has gone.
	cancelled atomic.Bool
	// cancel ends the wait of a check that is apart. The stream's lock guards it.
	cancel context.CancelFunc
}

// read fills in all but the insides of the CheckRequests.
func (m *shareRequest) read(message undecoded) error {
	var malformed bool
	r, count := reader{unread: string(message), malformed: &malformed}, 0
	for counting := r; counting.next(); {
		if counting.tag == 1<<3|delimited {
			count++
		}
	}
	if count > enforcer.MaxBatch {
		return invalid("checks", fmt.Sprintf("there are more than %d; send smaller messages", enforcer.MaxBatch))
	}
	m.checks = make([]sharedCheck, 0, count)
	for r.next() {
		switch r.tag {
		case 1<<3 | delimited:
			m.checks = m.checks[:len(m.checks)+1]
			m.checks[len(m.checks)-1].read(r.nested(), m.arrived)
		case 2<<3 | varint:
			m.cancelled = append(m.cancelled, r.number)
		case 2<<3 | delimited:
			for packed := r.nested(); packed.unread != "" && !malformed; {
				m.cancelled = append(m.cancelled, packed.varint())
			}
		case 3<<3 | varint:
			m.acknowledge = r.number != 0
		}
	}
	if malformed {
		return invalid("request", "is not a ShareRequest")
	}
	return nil
}

func (c *sharedCheck) read(r reader, arrived time.Time) {
	for r.next() {
		switch r.tag {
		case 1<<3 | varint:
			c.id = r.number
		case 2<<3 | delimited:
			c.request = r.text
		case 3<<3 | varint:
			if c.deadline = (time.Time{}); r.number > 0 {
				c.deadline = arrived.Add(time.Duration(min(r.number, uint64(longestTimeout/time.Microsecond))) * time.Microsecond)
			}
		case 4<<3 | delimited:
			c.traceparent = r.text
		}
	}
}
