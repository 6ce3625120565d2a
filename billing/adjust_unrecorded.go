package billing

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/proto"

	"quotaledger/billing/books"
	"quotaledger/internal/billingstore"
	"quotaledger/ledger"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/money"
	"quotaledger/ledger/recorder"
	"quotaledger/ledger/watermark"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// fetchWait is how long Kafka may send nothing of the entries that it is known to have.
const fetchWait = time.Minute

// unrecorded writes one adjustment's entries, and finds its tenant's among those that ClickHouse may not have yet.
type unrecorded struct {
	log        *kafka.Log
	now        func() policy.Instant
	kafka      kafka.Config
	offsets    *recorder.Offsets
	tenant, id string
	// next is where the next read starts. It begins at what the recorders have stored.
	next watermark.Position
}

func (b *Biller) openUnrecorded(ctx context.Context, log *kafka.Log, tenant, id string) (billingstore.Adjusting, error) {
	offsets, err := recorder.OffsetsOn(ctx, log, b.config.Store)
	if err != nil {
		return nil, err
	}
	return &unrecorded{log: log, now: b.now, kafka: log.Config(), offsets: offsets, tenant: tenant, id: id}, nil
}

func (u *unrecorded) Close() { u.offsets.Close() }

func (u *unrecorded) Append(ctx context.Context, region string, entries ...*ledgerv1.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	stream, err := u.log.OpenStream(ctx, region, u.now(), &ledgerv1.Marker{StreamKind: ledgerv1.StreamKind_STREAM_KIND_ADJUSTMENT})
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := stream.Append(ctx, entry); err != nil {
			return err
		}
	}
	return stream.Close(ctx, u.now())
}

func (u *unrecorded) Unrecorded(ctx context.Context) (found []*ledgerv1.Entry, err error) {
	if u.next == nil {
		// A broker takes a moment to coordinate its first group, and one that it has just taken over.
		u.next, err = backoff.Retry(ctx, func() (watermark.Position, error) {
			recorded, err := u.offsets.Recorded(ctx)
			if err != nil && !kerr.IsRetriable(err) {
				err = backoff.Permanent(err)
			}
			return recorded, err
		}, backoff.WithMaxElapsedTime(fetchWait))
		if err != nil {
			return nil, err
		}
	}
	ends, err := u.offsets.Ends(ctx)
	if err != nil {
		return nil, err
	}
	topic := u.kafka.Topic(kafka.Entries)
	behind := map[int32]kgo.Offset{}
	for p, end := range ends {
		if p.Topic == topic && u.next[p] < end {
			behind[p.Number] = kgo.NewOffset().At(u.next[p])
		}
	}
	if len(behind) == 0 {
		return nil, nil
	}
	left := len(behind)
	client, err := u.kafka.NewClient(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: behind}),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.FetchMaxWait(100*time.Millisecond))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	for left > 0 {
		waiting, cancel := context.WithTimeout(ctx, fetchWait)
		fetches := client.PollFetches(waiting)
		cancel()
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("%s: cannot look for adjustment %q among the entries that are not recorded yet: %w; try again", u.kafka, u.id, err)
		}
		for r := range fetches.RecordsAll() {
			p := watermark.Partition{Topic: topic, Number: r.Partition}
			if u.next[p] < ends[p] && r.Offset+1 >= ends[p] {
				left--
			}
			u.next[p] = r.Offset + 1
			if e := u.match(r.Value); e != nil {
				found = append(found, e)
			}
		}
	}
	// The view `adjustments` has the same order.
	slices.SortFunc(found, func(a, b *ledgerv1.Entry) int {
		return cmp.Or(cmp.Compare(a.GetTimeUs(), b.GetTimeUs()), cmp.Compare(a.GetStream(), b.GetStream()), cmp.Compare(a.GetSeq(), b.GetSeq()))
	})
	return found, nil
}

// match returns nil for any other entry, and for a record that a recorder would set aside.
func (u *unrecorded) match(value []byte) *ledgerv1.Entry {
	if !bytes.Contains(value, []byte(u.tenant)) {
		return nil
	}
	e := &ledgerv1.Entry{}
	if e.UnmarshalVT(value) != nil || ledger.CheckEntry(e) != nil || e.GetTenant() != u.tenant || e.GetAdjustment() == nil {
		return nil
	}
	return e
}

func withID(entries []*ledgerv1.Entry, id string) []*ledgerv1.Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e *ledgerv1.Entry) bool { return e.GetAdjustment().GetId() != id })
}

// adjustmentOf is the reverse of Adjustment.entry.
func adjustmentOf(e *ledgerv1.Entry) (Adjustment, error) {
	body := e.GetAdjustment()
	amount, err := money.Parse(cmp.Or(body.GetAmount(), "0"))
	return Adjustment{
		Adjustment: books.Adjustment{
			Tenant: e.GetTenant(), ID: body.GetId(), At: policy.Instant(e.GetTimeUs()), Actor: body.GetActor(), Reason: body.GetReason(),
			Limit: body.GetLimit(), Grant: body.GetGrant(), Usage: body.GetUsage(), Amount: amount.In(body.GetCurrency()), Currency: body.GetCurrency(),
		},
		Subject: accountOf(e).Subject,
	}, err
}

// accountOf is zero for a credit or a debit.
func accountOf(e *ledgerv1.Entry) (account ledger.AccountWindow) {
	for _, charge := range e.GetCharges() {
		account = ledger.AccountWindowOf(charge)
	}
	return account
}

// reversals takes the entries of commands that raced under one id, the one that counts first. Tallies
// merge repeats only within an account's window, so it returns an opposite entry for each other window.
// Every racer that sees the same entries writes the same ones, and those merge in turn.
func reversals(raced []*ledgerv1.Entry) (opposites []*ledgerv1.Entry) {
	seen := map[ledger.AccountWindow]bool{{}: true, accountOf(raced[0]): true}
	for _, e := range raced[1:] {
		account := accountOf(e)
		if seen[account] {
			continue
		}
		seen[account] = true
		reason := fmt.Sprintf("undoes a second %q, which was entered at the same time as the first", e.GetAdjustment().GetId())
		opposites = append(opposites, oppositeOf(e, reason))
	}
	return opposites
}

// oppositeOf returns the entry that takes back an adjustment that is in the log.
func oppositeOf(e *ledgerv1.Entry, reason string) *ledgerv1.Entry {
	opposite := proto.CloneOf(e)
	body := opposite.GetAdjustment()
	body.Id, body.Reason = "undo "+ledger.EntryID{Stream: e.GetStream(), Seq: e.GetSeq()}.String(), reason
	if amount, err := money.Parse(body.GetAmount()); err == nil {
		body.Amount = amount.Neg().String()
		return opposite
	}
	charge := opposite.GetCharges()[0]
	body.Grant, body.Usage = -body.GetGrant(), -body.GetUsage()
	charge.Units, charge.Granted, charge.Tally = body.GetUsage(), body.GetGrant(), ledger.NamedTally(ledger.ByAdjustment, body.GetId(), body.GetUsage())
	opposite.Name = charge.GetTally().GetName()
	return opposite
}
