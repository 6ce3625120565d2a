package counter

import "github.com/redis/go-redis/v9"

// ClockKey is where a Redis under UseTestClock reads the time.
const ClockKey = "clock"

// UseTestClock makes the scripts read the time from ClockKey, and draws epochs from random.
func (r *Redis) UseTestClock(random func() uint64) {
	r.scripts, r.random = newScripts("call('TIME')", "{0, call('GET', '"+ClockKey+"')}"), random
}

// UseQueueLimit lowers the bound on a bucket's queue of active counters.
func (r *Redis) UseQueueLimit(limit string) { r.scripts = newScripts("$MAX_QUEUE", limit) }

// Client is the connection, for looking at keys.
func (r *Redis) Client() redis.UniversalClient { return r.client }
