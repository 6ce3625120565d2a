package billingsim

import (
	"cmp"
	"fmt"
	"slices"

	"quotaledger/internal/restate"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/release"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// follower is one process's copy of the history, which lags until it catches up.
type follower struct {
	*policy.History
	// read is how much of world.written it has.
	read int
}

func newFollower() follower { return follower{History: policy.NewHistory(policy.PrivateKey{})} }

func (w *world) catchUp(f *follower) {
	for ; f.read < len(w.written); f.read++ {
		w.must(w.written[f.read](f.History))
	}
}

// write logs a release, a record, a price correction, a lasting grant or a control.
func (w *world) write(add func(*policy.History) error) {
	w.written = append(w.written, add)
	w.catchUp(&w.latest)
}

// storeLater leaves a record's row to a recorder.
func (w *world) storeLater(r policy.TenantRecord) {
	row := tables.TenantRecord{TenantRecord: r, Offset: int64(len(w.written)), SignedBy: "support", SignedAt: w.now, Restates: r.Release == 0}
	w.unstored = append(w.unstored, func() {
		w.tables.StoreRecord(restate.Record{Tenant: r.Tenant, At: r.At, Signed: row.SignedAt, Restates: row.Restates, By: row.SignedBy})
		if w.ClickHouse != nil {
			w.must(tables.Of(w.ClickHouse).InsertTenantRecords(w.ctx, []tables.TenantRecord{row}))
		}
	})
}

func (w *world) storeCorrectionLater(c policy.PriceCorrection) {
	w.unstored = append(w.unstored, func() {
		if c.Tenant != "" {
			w.tables.StoreRecord(restate.Record{Tenant: c.Tenant, At: c.Span.Start, Signed: c.Made, Restates: true, IsCorrection: true, By: actor, Reason: c.Reason})
		}
		if w.ClickHouse != nil {
			w.must(tables.Of(w.ClickHouse).InsertPriceCorrections(w.ctx, release.TenantBatch{Corrections: []policy.PriceCorrection{c}, Actor: actor}))
		}
	})
}

func (w *world) storeGrantLater(g policy.Grant) {
	offset := int64(len(w.written))
	w.unstored = append(w.unstored, func() {
		w.tables.StoreRecord(restate.Record{Tenant: g.Tenant, At: g.At, Signed: g.Made, Restates: true, Grant: g.ID, By: g.Actor, Reason: g.Reason})
		if w.ClickHouse != nil {
			w.must(tables.Of(w.ClickHouse).InsertGrants(w.ctx, release.TenantBatch{Grants: []policy.Grant{g}}, offset))
		}
	})
}

func (w *world) storeReleaseLater(r policy.Release) {
	row := &release.Release{Version: r.Version, Published: w.now, Effective: r.Effective}
	w.unstored = append(w.unstored, func() {
		w.tables.StoreRecord(restate.Record{At: row.Published, Signed: row.Published, Restates: true, Release: r.Version})
		if w.ClickHouse != nil {
			w.must(tables.Of(w.ClickHouse).InsertRelease(w.ctx, row))
		}
	})
}

// stream is one writer's entries in the log.
type stream struct {
	name   string
	seq    uint64
	marker *ledgerv1.Marker
	// pending are those that no recorder has stored.
	pending []clickhouse.Delivery
}

func (w *world) newStream() *stream { return &stream{name: fmt.Sprintf("%016x", w.rng.Uint64())} }

func (w *world) openStream(marker *ledgerv1.Marker) *stream {
	s := w.newStream()
	s.marker = marker
	w.mark(s, ledgerv1.MarkerKind_MARKER_KIND_OPEN)
	return s
}

func (w *world) mark(s *stream, kind ledgerv1.MarkerKind) {
	marker := &ledgerv1.Marker{Kind: kind, StreamKind: s.marker.GetStreamKind(), SpanStartUs: s.marker.GetSpanStartUs(), SpanEndUs: s.marker.GetSpanEndUs()}
	w.append(s, &ledgerv1.Entry{TimeUs: int64(w.now), Body: &ledgerv1.Entry_Marker{Marker: marker}})
}

func (w *world) append(s *stream, e *ledgerv1.Entry) {
	s.seq++
	e.Format, e.Stream, e.Seq, e.Region = ledger.Format, s.name, s.seq, cmp.Or(e.GetRegion(), region)
	w.must(ledger.CheckEntry(e))
	if len(s.pending) == 0 {
		w.streams = append(w.streams, s)
	}
	s.pending = append(s.pending, clickhouse.Delivery{Entry: e, SentAt: w.now.Time()})
	w.writes++
}

// record has a recorder store some of what waits. The rest may wait for weeks, and so come late.
func (w *world) record() {
	for _, s := range slices.Clone(w.streams) {
		if w.chance(0.6) {
			w.store(s, pick(w, len(s.pending), int(w.upTo(int64(len(s.pending))))))
		}
	}
	if w.chance(0.7) {
		w.storeRecords()
	}
}

// recordAll has the recorders catch up.
func (w *world) recordAll() {
	w.storeRecords()
	for len(w.streams) > 0 {
		w.store(w.streams[0], len(w.streams[0].pending))
	}
	w.raiseWatermark()
}

func (w *world) storeRecords() {
	for _, insert := range w.unstored {
		w.trace("a recorder stores a record")
		insert()
	}
	w.unstored = nil
}

// store stores a stream's next entries.
func (w *world) store(s *stream, n int) {
	batch := s.pending[:n]
	w.trace("a recorder stores stream %s up to %d", s.name, batch[n-1].GetSeq())
	if s.pending = s.pending[n:]; len(s.pending) == 0 {
		w.streams = slices.DeleteFunc(w.streams, func(other *stream) bool { return other == s })
	}
	for _, d := range batch {
		if d.GetDecision() == nil && d.GetImported() == nil {
			continue
		}
		at := policy.Instant(d.GetTimeUs())
		if w.tenant(d.GetTenant()).inUse = true; w.latest.Basis(d.GetTenant(), at).Digest != d.GetBasis() {
			w.happened("usage that arrives under stale terms")
		}
		if w.isClosed(d.GetTenant(), at) {
			w.happened("usage that arrives for a closed period")
		}
	}
	w.tables.Record(batch)
	if w.ClickHouse != nil {
		w.must(w.ClickHouse.Record(w.ctx, batch))
	}
}

func (w *world) raiseWatermark() {
	w.watermark, w.tables.Watermark = w.now, w.now
	if w.ClickHouse != nil {
		w.must(w.ClickHouse.RaiseWatermark(w.ctx, region, w.now))
	}
}
