package books

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/tables"
	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/event"
	"quotaledger/ledger/recorder"
	"quotaledger/policy"
)

// Handle is the recorder's handler for the billing topic.
func (b *Books) Handle(ctx context.Context, records []*kgo.Record, setAside func(*kgo.Record, error)) error {
	var revisions []clickhouse.Revision
	var alerts, postings, details, thresholds, grants, events [][]any
	for _, r := range records {
		e, err := event.Decode(r.Value)
		if errors.Is(err, event.ErrNewerFormat) {
			return fmt.Errorf("%s, partition %d, offset %d: %w", r.Topic, r.Partition, r.Offset, recorder.ErrNewerFormat)
		}
		if err != nil {
			setAside(r, err)
			continue
		}
		id := e.ID()
		switch data := e.Data.(type) {
		case *event.Statement:
			revisions = append(revisions, revisionRow(data, id, e.Time))
		case *event.Posting:
			postings, details = append(postings, postingRow(data, e.Time)), append(details, detailRows(data, e.Time)...)
		case *event.GrantChange:
			grants = append(grants, []any{data.Tenant, data.Limit, data.Subject, id, r.Value})
		case *event.GrantExpiry:
			grants = append(grants, []any{data.Tenant, data.Limit, data.Subject, id, r.Value})
		case *event.LowBalance:
			alerts = append(alerts, alertRow(e))
		case *event.Threshold:
			if alerts = append(alerts, alertRow(e)); data.Repeat > 0 {
				break
			}
			thresholds = append(thresholds, []any{
				data.Tenant, data.Limit, data.Subject, data.WindowStart.Time(), data.WindowEnd.Time(),
				data.Percent, data.Allowance, data.Used, e.Time.Time(), id,
			})
		}
		events = append(events, []any{r.Partition, r.Offset, id, string(e.Type()), e.Time.Time(), e.Tenant(), r.Value})
	}
	if err := b.store.InsertRevisions(ctx, revisions); err != nil {
		return err
	}
	// The details come first, so that no reader finds a posting without them.
	if err := b.store.Insert(ctx, detailColumns, details); err != nil {
		return err
	}
	if err := b.store.Insert(ctx, "postings", postings); err != nil {
		return err
	}
	if err := b.store.Insert(ctx, alertTable, alerts); err != nil {
		return err
	}
	if err := b.store.Insert(ctx, "threshold_records", thresholds); err != nil {
		return err
	}
	if err := b.store.Insert(ctx, "grant_event_records (tenant, limit_name, subject, event_id, event)", grants); err != nil {
		return err
	}
	return b.store.Insert(ctx, "billing_event_records", events)
}

// Record is Handle for a biller, which leaves it to the recorder to report a corrupt record.
func (b *Books) Record(ctx context.Context, records []*kgo.Record) error {
	ignore := func(*kgo.Record, error) {}
	if err := b.Handle(ctx, records, ignore); !errors.Is(err, recorder.ErrNewerFormat) {
		return err
	}
	var readable []*kgo.Record
	for _, r := range records {
		if _, err := event.Decode(r.Value); !errors.Is(err, event.ErrNewerFormat) {
			readable = append(readable, r)
			continue
		}
		newer := fmt.Errorf("%s, partition %d, offset %d: %w", r.Topic, r.Partition, r.Offset, recorder.ErrNewerFormat)
		if err := tables.Of(b.store).RequireSetAside(ctx, r.Value, newer); err != nil {
			return err
		}
	}
	return b.Handle(ctx, readable, ignore)
}

func revisionRow(s *event.Statement, id string, at policy.Instant) clickhouse.Revision {
	return clickhouse.Revision{
		Statement: ledger.Statement{
			AccountWindow: s.AccountWindow(), Quota: s.Quota, Granted: s.Granted, Repaid: s.Repaid,
			Used: s.Used, Approximate: s.Approximate, Split: s.Split, Credited: s.Credited,
		},
		Number: s.Revision, RepayUnits: s.RepayUnits, RepayWindowStart: s.RepayWindowStart, ClosedAt: at, EventID: id, Currency: s.Currency,
	}
}

// NextOffsets returns, by partition, the offset after the last recorded event.
func (b *Books) NextOffsets(ctx context.Context) (map[int32]int64, error) {
	next := map[int32]int64{}
	var partition int32
	var last int64
	err := b.db().Each(ctx, "read billing offsets", `SELECT partition, max(offset) FROM billing_event_records GROUP BY partition`,
		nil, []any{&partition, &last}, func() error { next[partition] = last + 1; return nil })
	return next, err
}

// EventFilter selects events. A zero field selects all.
type EventFilter struct {
	Tenant string
	Type   event.Type
	Since  policy.Instant
}

// Events visits events, oldest first, each also as it was emitted.
func (b *Books) Events(ctx context.Context, f EventFilter, visit func(e event.Event, encoded []byte) error) error {
	var encoded string
	return b.db().Each(ctx, "read billing events", `
		SELECT event FROM billing_events
		WHERE ($1 = '' OR tenant = $1) AND ($2 = '' OR type = $2) AND time >= `+chsql.Instant(f.Since)+`
		ORDER BY time, partition, offset`,
		[]any{f.Tenant, string(f.Type)}, []any{&encoded}, func() error {
			e, err := event.Decode([]byte(encoded))
			if err != nil {
				return err
			}
			return visit(e, []byte(encoded))
		})
}
