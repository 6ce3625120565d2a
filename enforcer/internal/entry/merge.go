package entry

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	flushMergedEvery = time.Second
	// maxMerging bounds a flood of made-up names. Beyond it, denials are told apart by their reason alone.
	maxMerging = 1024
)

// merger keeps a flood of denials from filling a journal that is nearly full. The first of a kind is
// recorded before its answer, as ever. Its repeats are counted, and recorded as one entry a second.
type merger struct {
	mu     sync.Mutex
	byKind map[denialKind]*mergedDenial
	// order holds the same denials, oldest first, so that they are written in a repeatable order.
	order []*mergedDenial
	// total is how many checks have been counted, ever.
	total uint64
}

// denialKind is what a denial shares with its repeats.
type denialKind struct {
	tenant, limit, subject, reason string
	degraded                       bool
}

// mergedDenial is a recorded denial, and the count of its repeats.
type mergedDenial struct {
	kind          denialKind
	plan          string
	policyVersion uint32
	source        ledgerv1.CounterSource
	// last is the numbers of the latest repeat. It is nil if the kind names no limit.
	last *ledgerv1.Denial
	// seq is the recorded denial's entry, which is the id that its repeats are answered with.
	seq uint64
	// unrecorded is the repeats that no entry has yet, and since is when they began to be counted.
	unrecorded uint32
	since      policy.Instant
}

// kindOf needs the lock.
func (m *merger) kindOf(d *Draft) denialKind {
	kind := denialKind{tenant: d.Entry.Tenant, limit: d.Decision.DeniedBy, reason: d.Decision.Reason, degraded: d.Decision.Degraded}
	if d.set.Denied != nil {
		kind.subject = d.set.Denied.Subject
	}
	if len(m.order) >= maxMerging && m.byKind[kind] == nil {
		return denialKind{reason: kind.reason, degraded: kind.degraded}
	}
	return kind
}

// savesRoomOn is false for a refused report of usage that has happened, since only its own entry has its amounts.
func (w *Writer) savesRoomOn(d *Draft) bool {
	return !d.Decision.Allowed && !d.set.Options.Happened && w.Journal.NearFull()
}

// mergeDenial counts a draft as a repeat of a recorded denial, if it is one, and gives it that denial's Seq.
func (w *Writer) mergeDenial(d *Draft) bool {
	if !w.savesRoomOn(d) || w.Journal.Err() != nil {
		return false
	}
	m := &w.merger
	m.mu.Lock()
	defer m.mu.Unlock()
	first := m.byKind[m.kindOf(d)]
	if first == nil {
		return false
	}
	if first.kind.limit != "" && d.set.Denied != nil {
		if first.last == nil {
			first.last = new(ledgerv1.Denial)
		}
		describeDenial(first.last, d.set, d.set.Denied)
		first.source = d.Decision.CounterSource
	}
	first.unrecorded++
	m.total++
	d.Seq = first.seq
	return true
}

// startMerging lets the repeats of a recorded denial be counted.
func (w *Writer) startMerging(d *Draft) {
	if !w.savesRoomOn(d) {
		return
	}
	m := &w.merger
	m.mu.Lock()
	defer m.mu.Unlock()
	kind := m.kindOf(d)
	if m.byKind[kind] != nil {
		return
	}
	kind.tenant, kind.subject = strings.Clone(kind.tenant), strings.Clone(kind.subject)
	first := &mergedDenial{kind: kind, policyVersion: d.Decision.PolicyVersion, source: d.Decision.CounterSource, seq: d.Seq, since: d.set.Now}
	if kind.tenant != "" {
		first.plan = d.Decision.Plan
	}
	if m.byKind == nil {
		m.byKind = map[denialKind]*mergedDenial{}
	}
	m.byKind[kind], m.order = first, append(m.order, first)
}

// FlushMerged records the counts that are a second old by an instant, and forgets the denials that had no repeat.
func (w *Writer) FlushMerged(by policy.Instant) {
	var due []*mergedDenial
	var entries []*ledgerv1.Entry
	m, now := &w.merger, w.Time.Now()
	m.mu.Lock()
	m.order = slices.DeleteFunc(m.order, func(denial *mergedDenial) bool {
		switch {
		case by.Sub(denial.since) < flushMergedEvery:
		case denial.unrecorded == 0:
			delete(m.byKind, denial.kind)
			return true
		default:
			due, entries = append(due, denial), append(entries, denial.entry())
			denial.since, denial.unrecorded = now, 0
		}
		return false
	})
	m.mu.Unlock()
	if len(due) == 0 {
		return
	}
	done, _, _ := w.Journal.AppendBatch(now, len(entries), func(i int, _ uint64, _ policy.Instant) *ledgerv1.Entry { return entries[i] })
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := done; i < len(due); i++ { // The journal is full, so these counts wait for room.
		due[i].unrecorded += entries[i].GetDecision().GetCalls()
		due[i].last = cmp.Or(due[i].last, entries[i].GetDecision().GetDenial())
	}
}

// Merged is how many denials have shared an entry.
func (w *Writer) Merged() uint64 {
	w.merger.mu.Lock()
	defer w.merger.mu.Unlock()
	return w.merger.total
}

// entry needs the lock. What it returns shares no memory with later repeats.
func (m *mergedDenial) entry() *ledgerv1.Entry {
	last := m.last
	m.last = nil
	return &ledgerv1.Entry{Tenant: m.kind.tenant, Body: &ledgerv1.Entry_Decision{Decision: &ledgerv1.Decision{
		Reason: m.kind.reason, DeniedBy: m.kind.limit, Degraded: m.kind.degraded, CounterSource: m.source,
		PolicyVersion: m.policyVersion, Plan: m.plan, Calls: m.unrecorded, Denial: last,
	}}}
}
