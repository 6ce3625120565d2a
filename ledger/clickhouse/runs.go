package clickhouse

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// run is a row of `stream_runs`: consecutive entries of one stream, up to HighestSeq.
type run struct {
	ledger.Stream
	firstSeq uint64
	// closingSeq is the number of the stream's closing marker, or 0 if that is not in this run.
	closingSeq uint64
	// markers are the numbers of the run's markers, which have no row in `entries`.
	markers []uint64
	// recovered says that the stream was closed by a later process, from the journal that it left.
	recovered bool
	// expired says that the run was restored from a checkpoint, so its entries have no rows.
	expired bool
	// features has the bits of ledgerv1.Feature that the run's markers have.
	features uint32
}

var runColumns = []column[run]{
	field("stream", func(r *run) string { return r.Name }),
	field("first_seq", func(r *run) uint64 { return r.firstSeq }),
	field("last_seq", func(r *run) uint64 { return r.HighestSeq }),
	field("first_time", func(r *run) time.Time { return r.FirstTime.Time() }),
	field("last_time", func(r *run) time.Time { return r.LastTime.Time() }),
	list("marker_seqs", func(r *run) []uint64 { return r.markers }, itself),
	field("expired", func(r *run) bool { return r.expired }),
	field("kind", func(r *run) string { return string(r.Kind) }),
	field("region", func(r *run) string { return r.Region }),
	field("enforcer", func(r *run) string { return r.Enforcer }),
	field("source", func(r *run) string { return r.Source }),
	field("span_start", func(r *run) time.Time { return r.Span.Start.Time() }),
	field("span_end", func(r *run) time.Time { return r.Span.End.Time() }),
	field("closing_seq", func(r *run) uint64 { return r.closingSeq }),
	field("recovered", func(r *run) bool { return r.recovered }),
	field("policy_version", func(r *run) uint32 { return r.PolicyVersion }),
	field("policy_stale", func(r *run) bool { return r.PolicyStale }),
	field("features", func(r *run) uint32 { return r.features }),
}

var streamKinds = map[ledgerv1.StreamKind]ledger.StreamKind{
	ledgerv1.StreamKind_STREAM_KIND_ENFORCER:   ledger.EnforcerStream,
	ledgerv1.StreamKind_STREAM_KIND_IMPORT:     ledger.ImportStream,
	ledgerv1.StreamKind_STREAM_KIND_ADJUSTMENT: ledger.AdjustmentStream,
}

func runsOf(deliveries []Delivery) []run {
	byStream := map[string][]*ledgerv1.Entry{}
	for _, d := range deliveries {
		byStream[d.GetStream()] = append(byStream[d.GetStream()], d.Entry)
	}
	var runs []run
	for _, name := range slices.Sorted(maps.Keys(byStream)) {
		entries := byStream[name]
		slices.SortFunc(entries, func(a, b *ledgerv1.Entry) int { return cmp.Compare(a.GetSeq(), b.GetSeq()) })
		for i, e := range entries {
			if i > 0 && e.GetSeq() == entries[i-1].GetSeq() {
				continue
			}
			if i == 0 || e.GetSeq() > entries[i-1].GetSeq()+1 || runs[len(runs)-1].hasOtherAbsence(e.GetMarker()) {
				runs = append(runs, run{Stream: ledger.Stream{Name: name, FirstTime: policy.Forever}, firstSeq: e.GetSeq()})
			}
			runs[len(runs)-1].add(e)
		}
	}
	return runs
}

// hasOtherAbsence reports that the run and an enforcer's marker tell of two absences of Redis. A run has room for one.
func (r *run) hasOtherAbsence(m *ledgerv1.Marker) bool {
	lost := policy.Instant(m.GetSpanStartUs())
	return m.GetStreamKind() == ledgerv1.StreamKind_STREAM_KIND_ENFORCER && lost != 0 && r.Span.Start != 0 && lost != r.Span.Start
}

func (r *run) add(e *ledgerv1.Entry) {
	at := policy.Instant(e.GetTimeUs())
	r.HighestSeq, r.FirstTime, r.LastTime = e.GetSeq(), min(r.FirstTime, at), max(r.LastTime, at)
	r.Region, r.Enforcer = cmp.Or(r.Region, e.GetRegion()), cmp.Or(r.Enforcer, e.GetEnforcer())
	switch body := e.GetBody().(type) {
	case *ledgerv1.Entry_Imported:
		r.Kind = ledger.ImportStream
	case *ledgerv1.Entry_Adjustment:
		r.Kind = ledger.AdjustmentStream
	case *ledgerv1.Entry_Marker:
		m := body.Marker
		r.markers = append(r.markers, e.GetSeq())
		r.Kind, r.Source = cmp.Or(r.Kind, streamKinds[m.GetStreamKind()]), cmp.Or(r.Source, m.GetSource())
		r.Span.Start = max(r.Span.Start, policy.Instant(m.GetSpanStartUs()))
		r.Span.End = max(r.Span.End, policy.Instant(m.GetSpanEndUs()))
		r.PolicyVersion, r.PolicyStale = m.GetPolicyVersion(), m.GetPolicyStale()
		r.features |= m.GetFeatures()
		if m.GetKind() == ledgerv1.MarkerKind_MARKER_KIND_CLOSE {
			r.closingSeq, r.recovered = e.GetSeq(), m.GetRecovered()
		}
	default:
		r.Kind = ledger.EnforcerStream
	}
}
