package reconcile

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	// maxUnpublished bounds the repairs that wait for Kafka, at some tens of megabytes.
	maxUnpublished = 1 << 17
	// publishWait keeps a Kafka outage from holding up repairs.
	publishWait = 2 * time.Second
)

func (r *Reconciler) recordRepair(p *pass, repair *counter.Repair, done *counter.Repaired) {
	after := done.After
	body := &ledgerv1.Repair{
		Kind:   ledgerv1.RepairKind_REPAIR_KIND_TRUE_UP,
		Tenant: after.Tenant, Limit: after.Limit, Subject: after.Subject, Shadow: after.Shadow,
		WindowStartUs: int64(after.Window.Start), WindowEndUs: int64(after.Window.End), Epoch: uint64(after.Epoch),
		UsedBefore: done.UsedBefore, UsedAfter: after.Used(), WatermarkUs: int64(p.watermark), Proof: repair.Token,
	}
	if repair.Kind == counter.Raise {
		body.Kind = ledgerv1.RepairKind_REPAIR_KIND_RAISE
		r.raises.Add(1)
	} else {
		r.trueUps.Add(1)
	}
	switch change := body.UsedAfter - body.UsedBefore; {
	case r.countsMoney(after.AccountWindow, p.now):
	case change > 0:
		r.undercounted.Add(uint64(change))
	default: // What a void or a correction took back was no error of the counter's.
		r.overcounted.Add(uint64(max(0, min(0, repair.WrittenChange())-change)))
	}
	if len(r.unpublished) >= maxUnpublished {
		r.unrecorded.Add(1)
		return
	}
	operation := r.operation(p, fmt.Sprint(after.AccountWindow, after.Epoch, after.Version))
	operation.Body = &ledgerv1.Operation_Repair{Repair: body}
	r.unpublished = append(r.unpublished, operation)
}

// countsMoney reports that an account's units are billionths of a currency, which cannot be added to other units.
func (r *Reconciler) countsMoney(a ledger.AccountWindow, now policy.Instant) bool {
	if r.config.History == nil {
		return false
	}
	quota, found := r.config.History.Quota(a.Tenant, a.Limit, min(now, a.Window.End-1))
	return found && quota.Limit.Currency != ""
}

func (r *Reconciler) recordProof(p *pass, marker counter.Marker, buckets, counters int) {
	r.proofs.Add(1)
	r.proving = ""
	r.config.Log.Info("Redis agrees with the ledger", "region", r.config.Region, "buckets", buckets, "counters", counters, "after", p.now.Sub(marker.Started).Round(time.Millisecond))
	operation := r.operation(p, marker.Token)
	operation.Body = &ledgerv1.Operation_Proof{Proof: &ledgerv1.Proof{
		Token: marker.Token, StartedUs: int64(marker.Started),
		Buckets: uint32(buckets), Counters: uint64(counters),
	}}
	r.unpublished = append(r.unpublished, operation)
}

// operation gets its id from what it was done to, so that publishing it twice records it once.
func (r *Reconciler) operation(p *pass, subject string) *ledgerv1.Operation {
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %d %s", r.config.Region, p.now, subject))
	return &ledgerv1.Operation{Format: ledger.Format, Id: hex.EncodeToString(digest[:12]), TimeUs: int64(p.now), Region: r.config.Region}
}

// publish keeps what Kafka does not take for the next pass.
func (r *Reconciler) publish(ctx context.Context) error {
	for operations := range slices.Chunk(r.unpublished, batchSize) {
		bounded, cancel := context.WithTimeout(ctx, publishWait)
		err := r.config.Publish(bounded, operations...)
		cancel()
		if err != nil {
			return fmt.Errorf("record repairs: %w", err)
		}
		r.unpublished = r.unpublished[len(operations):]
	}
	r.unpublished = nil
	return nil
}
