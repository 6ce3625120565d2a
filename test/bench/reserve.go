package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"quotaledger/internal/bench"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// Every call of the app meets a money quota, a rate of tokens and a slot, and none ever denies.
const reservePolicy = `
meters:
  cost:
    currency: USD
    sum:
      - {meter: input_tokens, price: {amount: 3, per: 1000000}}
      - {meter: output_tokens, price: {amount: 15, per: 1000000}}
default_plan: bench
plans:
  bench:
    currency: USD
    limits:
      spend: {quota: 1000000.00/month, meter: cost, match: {app: llm}}
      tokens: {rate: 100000000/minute, meter: output_tokens, match: {app: llm}}
      open: {concurrency: 1000, match: {app: llm}}
`

// The policy's prices for one token, in billionths.
const inputPrice, outputPrice = 3000, 15_000

const reserveTenants = 1000

func tokens(input, output int64) map[string]int64 {
	return map[string]int64{"input_tokens": input, "output_tokens": output}
}

// reservations reserves and settles as an LLM API does. A pair counts as one check.
type reservations struct {
	// spent is the billionths that the settled calls came to.
	spent atomic.Int64
}

func (v *reservations) call(ctx context.Context, conn *grpc.ClientConn, _ int, nextTenant func() string) (bench.Counts, error) {
	const estimate = 1000
	client := quotaledgerv1.NewEnforcerClient(conn)
	input, output := 100+rand.Int64N(2000), 1+rand.Int64N(estimate)
	decision, err := client.Check(ctx, &quotaledgerv1.CheckRequest{Tenant: nextTenant(), App: "llm", Usage: tokens(input, estimate), Reserve: true})
	if err != nil || !decision.GetAllowed() {
		return bench.CountOf(decision), err
	}
	settlement, err := client.Settle(ctx, &quotaledgerv1.SettleRequest{Ticket: decision.GetTicket(), Usage: tokens(input, output)})
	if err == nil && !settlement.GetSettled() {
		err = errors.New("a ticket was not settled: " + settlement.GetReason())
	}
	v.spent.Add(input*inputPrice + output*outputPrice)
	return bench.CountOf(decision), err
}

// auditUsed fails unless the statements of a limit add up to what was sent.
func (r *rig) auditUsed(ctx context.Context, limit string, sent int64) error {
	var used int64
	err := r.ledger.Conn().QueryRow(ctx, `SELECT toInt64(sum(used)) FROM statements WHERE limit_name = $1`, limit).Scan(&used)
	if err == nil && used != sent {
		err = fmt.Errorf("the callers used %d of %q, and the statements have %d", sent, limit, used)
	}
	return err
}

func reserveAndSettle(ctx context.Context, o options) error {
	var ours *row
	peer, err := besidePeer(ctx, o, reservePolicy, reserveTenants, func(r *rig) (err error) {
		var sent reservations
		load := r.load(bench.Check, reserveTenants)
		load.Call = sent.call
		// Each tenant calls several times a second, so its leases grow soon.
		if ours, err = r.sustain(ctx, "reserve and settle, 1,000 tenants", load, 15*time.Second, sealPeriod); err != nil {
			return err
		}
		printCPU(ours)
		return r.auditUsed(ctx, "spend", sent.spent.Load())
	})
	if err == nil {
		o.ratio("CPU for a reservation and its settlement, enforcer and Redis, against two calls of the peer", ours.front(), 2*peer, "µs", 1)
	}
	return err
}
