package counter

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"
)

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

// UseBound lowers the bound on a Memory's accounts, and on its tickets.
func (m *Memory) UseBound(most int) { m.most = most }

// Answer is an outcome, or why it is unknown.
type Answer struct {
	Outcome
	Err error
}

// TakeEach makes independent takes, in order and in one round trip.
func (r *Redis) TakeEach(ctx context.Context, takes []Take) []Answer {
	answers, requests := make([]Answer, len(takes)), make([]*request, len(takes))
	for i := range takes {
		requests[i], answers[i].Err = r.submit(ctx, &takes[i])
	}
	for i, q := range requests {
		if answers[i].Err == nil {
			answers[i].Outcome, answers[i].Err = r.outcome(q, &takes[i])
		}
	}
	return answers
}

// TakeEach makes the takes in order.
func (m *Memory) TakeEach(ctx context.Context, takes []Take) []Answer {
	answers := make([]Answer, len(takes))
	for i, take := range takes {
		answers[i].Outcome, answers[i].Err = m.Take(ctx, take)
	}
	return answers
}

// Assume marks every bucket proven without asking the ledger.
func Assume(ctx context.Context, p Prover) error {
	begun, err := p.BeginProof(ctx, "assumed")
	if err != nil {
		return err
	}
	_, err = p.FinishProof(ctx, begun)
	return err
}

// NeededCommands lists the commands that Check asks for.
func NeededCommands() (names []string) {
	for _, probe := range probes("") {
		names = append(names, probe[0].(string))
	}
	slices.Sort(names)
	return slices.Compact(names)
}
