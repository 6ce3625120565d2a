package enforcer

import (
	"sync/atomic"
	"time"

	"quotaledger/policy"
)

// Clock is the machine's clock, corrected to that of Redis. It keeps its last offset while Redis is away.
type Clock struct {
	local  func() time.Time
	origin time.Time
	offset atomic.Int64 // microseconds
}

// NewClock returns a Clock that starts out agreeing with local, which is time.Now outside tests.
func NewClock(local func() time.Time) *Clock {
	c := &Clock{local: local, origin: local()}
	c.offset.Store(int64(policy.InstantOf(c.origin)))
	return c
}

// Now returns the corrected time.
func (c *Clock) Now() policy.Instant { return policy.Instant(c.elapsed() + c.offset.Load()) }

// elapsed is monotonic, so that setting the machine's clock moves nothing here.
func (c *Clock) elapsed() int64 { return c.local().Sub(c.origin).Microseconds() }

// since is the time from an earlier reading of elapsed.
func (c *Clock) since(earlier int64) time.Duration {
	return time.Duration(c.elapsed()-earlier) * time.Microsecond
}

// observe takes a time that Redis read between two readings of elapsed. The offset moves only as far
// as that reply proves it wrong, so a slow reply changes nothing.
func (c *Clock) observe(sent, received int64, redis policy.Instant) {
	least, most := int64(redis)-received, int64(redis)-sent
	offset := c.offset.Load()
	if corrected := min(max(offset, least), most); corrected != offset {
		c.offset.CompareAndSwap(offset, corrected)
	}
}
