package clickhouse

import (
	"context"
	"encoding/hex"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Delivery is an entry as it came from the log.
type Delivery struct {
	*ledgerv1.Entry
	// SentAt is the record's time in Kafka. It is shown as `recorded_at`, so a rebuild shows the same.
	SentAt time.Time
}

func (d *Delivery) leadMillis() int64 { return d.GetTimeUs()/1000 - d.SentAt.UnixMilli() }

func (d *Delivery) kind() string {
	switch d.GetBody().(type) {
	case *ledgerv1.Entry_Decision:
		return "decision"
	case *ledgerv1.Entry_Settlement:
		return "settlement"
	case *ledgerv1.Entry_Imported:
		return "import"
	case *ledgerv1.Entry_Adjustment:
		switch a := d.GetAdjustment(); {
		case a.GetRestates():
			return "restatement"
		case a.GetVoids() != nil:
			return "void"
		case a.GetExpires() != nil:
			return "expiry"
		}
		return "adjustment"
	}
	return "marker"
}

func micros(us int64) time.Time { return policy.Instant(us).Time() }

// Record stores entries that ledger.CheckEntry accepts, with their charges and tallies, and only
// then their streams' progress. After an error, call it again with the same entries.
func (s *Store) Record(ctx context.Context, deliveries []Delivery) error {
	if !slices.ContainsFunc(deliveries, func(d Delivery) bool { return d.GetMarker().GetKind() != ledgerv1.MarkerKind_MARKER_KIND_HEARTBEAT }) {
		// An idle ledger spares itself the receipt: no reader needs a heartbeat, since another marker follows it.
		return insertColumns(ctx, s, "stream_runs", runColumns, runsOf(deliveries))
	}
	return s.db().Stamped(ctx, func(stamp time.Time) error { return s.record(ctx, deliveries, stamp) })
}

func (s *Store) record(ctx context.Context, deliveries []Delivery, stamp time.Time) error {
	entries := make([]entryRow, 0, len(deliveries))
	charges := make([]chargeRow, 0, len(deliveries))
	var adjustments []*Delivery
	var files, expiries [][]any
	for i := range deliveries {
		d := &deliveries[i]
		if m := d.GetMarker(); m != nil {
			// A stream of events has an actor, and no file to take a digest of.
			if len(m.GetSourceSha256()) > 0 || m.GetActor() != "" && m.GetKind() == ledgerv1.MarkerKind_MARKER_KIND_OPEN {
				files = append(files, []any{d.GetStream(), micros(d.GetTimeUs()), m.GetSource(), hex.EncodeToString(m.GetSourceSha256()), m.GetActor(), m.GetReason()})
			}
			continue
		}
		entries = append(entries, newEntryRow(d))
		for place, charge := range d.GetCharges() {
			charges = append(charges, chargeRow{entry: d, Charge: charge, place: uint16(place)}) //nolint:gosec // An entry's size bounds its charges.
		}
		if d.kind() == "adjustment" {
			adjustments = append(adjustments, d)
		}
		if e := d.GetAdjustment().GetExpires(); e != nil {
			expiries = append(expiries, []any{
				d.GetTenant(), e.GetLimit(), e.GetSubject(), e.GetGrantId(), e.GetRevision(), d.GetStream(), d.GetSeq(),
				micros(d.GetTimeUs()), d.SentAt, e.GetUnits(), e.GetCurrency(),
			})
		}
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return insertColumns(groupCtx, s, "entries", stamped(entryColumns, stamp), entries) })
	group.Go(func() error { return insertColumns(groupCtx, s, "entry_charges", rawChargeColumns, charges) })
	group.Go(func() error {
		return s.insertTallies(groupCtx, stamped(tallyColumns, stamp), latestTallies(charges), stamp)
	})
	group.Go(func() error { return s.insertAdjustments(groupCtx, adjustments, stamp) })
	group.Go(func() error {
		return s.Insert(groupCtx, "import_files (stream, time, file, sha256, actor, reason)", files)
	})
	group.Go(func() error {
		return s.Insert(groupCtx, "expiry_entries (tenant, limit_name, subject, grant_id, revision, stream, seq, time, recorded_at, units, currency)", expiries)
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return insertColumns(ctx, s, "stream_runs", stamped(runColumns, stamp), runsOf(deliveries))
}

func (s *Store) insertAdjustments(ctx context.Context, deliveries []*Delivery, stamp time.Time) error {
	rows := make([][]any, len(deliveries))
	for i, d := range deliveries {
		a := d.GetAdjustment()
		rows[i] = []any{
			d.GetTenant(), a.GetId(), micros(d.GetTimeUs()), d.GetStream(), d.GetSeq(), d.SentAt,
			a.GetActor(), a.GetReason(), a.GetLimit(), a.GetGrant(), a.GetUsage(), a.GetAmount(), a.GetCurrency(), stamp,
		}
	}
	return s.Insert(ctx, "adjustment_entries (tenant, id, time, stream, seq, recorded_at, actor, reason, limit_name, granted, usage, amount, currency, inserted_at)", rows)
}

// Unreadable is a record that was set aside.
type Unreadable struct {
	Topic      string
	Partition  int32
	Offset     int64
	Time       time.Time
	Key, Value []byte
	Cause      string
}

// SetAside keeps records that could not be read, for the view `set_aside`.
func (s *Store) SetAside(ctx context.Context, records []Unreadable) error {
	rows := make([][]any, len(records))
	for i, r := range records {
		// A corrupt record's own time may be anything.
		at := time.UnixMilli(max(0, min(r.Time.UnixMilli(), policy.Forever.Time().UnixMilli())))
		rows[i] = []any{r.Topic, r.Partition, r.Offset, at, string(r.Key), string(r.Value), r.Cause}
	}
	return s.Insert(ctx, "set_aside_records", rows)
}

var repairKinds = map[ledgerv1.RepairKind]string{
	ledgerv1.RepairKind_REPAIR_KIND_RAISE:   "raise",
	ledgerv1.RepairKind_REPAIR_KIND_TRUE_UP: "true_up",
}

// RecordOperations stores repairs, abandonments, retirements, actions, proofs and the events that were set aside.
func (s *Store) RecordOperations(ctx context.Context, operations []*ledgerv1.Operation) error {
	var repairs, abandonments, actions, proofs [][]any
	var setAside []Unreadable
	for _, op := range operations {
		row := []any{op.GetId(), micros(op.GetTimeUs()), op.GetRegion()}
		if r := op.GetRepair(); r != nil {
			repairs = append(repairs, append(row, repairKinds[r.GetKind()], r.GetTenant(), r.GetLimit(), r.GetSubject(), r.GetShadow(),
				micros(r.GetWindowStartUs()), micros(r.GetWindowEndUs()), r.GetEpoch(), r.GetUsedBefore(), r.GetUsedAfter(),
				micros(r.GetWatermarkUs()), r.GetProof()))
		}
		if a := op.GetAbandonment(); a != nil {
			abandonments = append(abandonments, append(row, a.GetStream(), a.GetLastSeq(), micros(a.GetLastTimeUs()),
				max(a.GetHighestSeq(), a.GetLastSeq()), a.GetActor(), a.GetReason()))
		}
		if a := op.GetAction(); a != nil {
			actions = append(actions, append(row, a.GetKind(), a.GetActor(), a.GetTenant(), a.GetDetail(), a.GetReason()))
		}
		if s := op.GetSetAside(); s != nil {
			setAside = append(setAside, Unreadable{
				Topic: s.GetTopic(), Partition: s.GetPartition(), Offset: s.GetOffset(), Time: micros(op.GetTimeUs()),
				Key: s.GetKey(), Value: s.GetValue(), Cause: s.GetCause(),
			})
		}
		if p := op.GetProof(); p != nil {
			proofs = append(proofs, append(row, p.GetToken(), micros(p.GetStartedUs()), p.GetBuckets(), p.GetCounters()))
		}
	}
	if err := s.Insert(ctx, "repair_records", repairs); err != nil {
		return err
	}
	if err := s.Insert(ctx, "abandonment_records", abandonments); err != nil {
		return err
	}
	if err := s.Insert(ctx, "action_records", actions); err != nil {
		return err
	}
	if err := s.SetAside(ctx, setAside); err != nil {
		return err
	}
	if err := s.recordRetirements(ctx, operations); err != nil {
		return err
	}
	return s.Insert(ctx, "proof_records", proofs)
}
