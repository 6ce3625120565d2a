package counter

import (
	"context"
	"strconv"
	"time"

	"quotaledger/policy"
)

// A region rests while nobody needs its watermark soon: its enforcers send few heartbeats, each of which
// costs ClickHouse several inserts. One key says so. It holds the microseconds between two heartbeats, or
// "0" after a Wake. Without the key the region is awake, so a lost Redis or a dead recorder ends a rest.
const (
	restJob = "rest"
	// restOfferedFor is how long a rest outlasts its latest offer.
	restOfferedFor = 4 * time.Second
	// AwakeFor is how long after a Wake a region cannot rest.
	AwakeFor = 10 * time.Second
)

// OfferRest lets the region's enforcers send heartbeats that far apart, for the next few seconds. It
// reports false, and does nothing, if the region was woken lately.
func (r *Redis) OfferRest(ctx context.Context, rest time.Duration) (bool, error) {
	return r.Lead(ctx, restJob, strconv.FormatInt(rest.Microseconds(), 10), restOfferedFor)
}

// Wake ends a rest, for a caller that waits for the watermark or expects that others will.
func (r *Redis) Wake(ctx context.Context) error {
	if err := r.client.Set(ctx, r.jobKey(restJob), "0", AwakeFor).Err(); err != nil {
		return r.failed(ctx, err)
	}
	return nil
}

// OfferRest is Redis.OfferRest.
func (m *Memory) OfferRest(ctx context.Context, rest time.Duration) (bool, error) {
	return m.Lead(ctx, restJob, strconv.FormatInt(rest.Microseconds(), 10), restOfferedFor)
}

// Wake is Redis.Wake.
func (m *Memory) Wake(context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.keys["lead"+restJob] = &value{expires: m.now().Add(AwakeFor), leader: "0"}
	return nil
}

func (m *Memory) rest(now policy.Instant) time.Duration {
	v := m.get("lead"+restJob, now)
	if v == nil {
		return 0
	}
	micros, _ := strconv.ParseInt(v.leader, 10, 64) // Only this file writes it.
	return time.Duration(micros) * time.Microsecond
}
