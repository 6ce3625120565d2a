package enforcer

import (
	"slices"
	"strings"
	"sync"
	"time"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	foldEvery = time.Second
	// maxFolds bounds a flood of made-up names. Beyond it, denials fold by their reason alone.
	maxFolds = 1024
)

// folds keep a flood of denials from filling a journal that is nearly full. The first of a kind is
// recorded before its answer, as ever. Its repeats are counted, and recorded as one entry a second.
type folds struct {
	mu    sync.Mutex
	byKey map[foldKey]*fold
	order []*fold
}

type foldKey struct {
	tenant, limit, subject, reason string
	degraded                       bool
}

type fold struct {
	key           foldKey
	plan          string
	policyVersion uint32
	source        ledgerv1.CounterSource
	first         uint64
	since         policy.Instant
	repeats       uint32
}

// foldKey needs the lock.
func (c *call) foldKey() foldKey {
	d, f := &c.draft.decision, &c.enforcer.folds
	key := foldKey{tenant: c.draft.entry.Tenant, limit: d.DeniedBy, reason: d.Reason, degraded: d.Degraded}
	if c.denied != nil {
		key.subject = c.denied.Subject
	}
	if len(f.order) >= maxFolds && f.byKey[key] == nil {
		return foldKey{reason: d.Reason, degraded: d.Degraded}
	}
	return key
}

func (c *call) foldable() bool {
	return !c.draft.decision.Allowed && c.enforcer.config.Journal.NearFull()
}

// fold counts the call as a repeat of a recorded denial, if it is one, and returns that denial's entry.
func (c *call) fold() (seq uint64, folded bool) {
	e := c.enforcer
	if !c.foldable() || e.config.Journal.Err() != nil {
		return 0, false
	}
	e.folds.mu.Lock()
	defer e.folds.mu.Unlock()
	f := e.folds.byKey[c.foldKey()]
	if f == nil {
		return 0, false
	}
	f.repeats++
	e.counts.folded.Add(1)
	return f.first, true
}

// openFold lets the repeats of a recorded denial be folded.
func (c *call) openFold(seq uint64) {
	if !c.foldable() {
		return
	}
	folds, d := &c.enforcer.folds, &c.draft.decision
	folds.mu.Lock()
	defer folds.mu.Unlock()
	key := c.foldKey()
	if folds.byKey[key] != nil {
		return
	}
	key.tenant, key.subject = strings.Clone(key.tenant), strings.Clone(key.subject)
	f := &fold{key: key, policyVersion: d.PolicyVersion, source: d.CounterSource, first: seq, since: c.now}
	if key.tenant != "" {
		f.plan = d.Plan
	}
	if folds.byKey == nil {
		folds.byKey = map[foldKey]*fold{}
	}
	folds.byKey[key], folds.order = f, append(folds.order, f)
}

// flushFolds records the repeats of each fold that is a second old by then, and ends those that had none.
func (e *Enforcer) flushFolds(by policy.Instant) {
	var due []*fold
	var entries []*ledgerv1.Entry
	folds, now := &e.folds, e.now()
	folds.mu.Lock()
	folds.order = slices.DeleteFunc(folds.order, func(f *fold) bool {
		switch {
		case by.Sub(f.since) < foldEvery:
		case f.repeats == 0:
			delete(folds.byKey, f.key)
			return true
		default:
			due, entries = append(due, f), append(entries, f.entry())
			f.since, f.repeats = now, 0
		}
		return false
	})
	folds.mu.Unlock()
	if len(due) == 0 {
		return
	}
	done, _, _ := e.config.Journal.AppendBatch(now, len(entries), func(i int, _ uint64, _ policy.Instant) *ledgerv1.Entry { return entries[i] })
	folds.mu.Lock()
	defer folds.mu.Unlock()
	for i := done; i < len(due); i++ { // A full journal: the counts wait for room.
		due[i].repeats += entries[i].GetDecision().GetCalls()
	}
}

func (f *fold) entry() *ledgerv1.Entry {
	return &ledgerv1.Entry{Tenant: f.key.tenant, Body: &ledgerv1.Entry_Decision{Decision: &ledgerv1.Decision{
		Reason: f.key.reason, DeniedBy: f.key.limit, Degraded: f.key.degraded, CounterSource: f.source,
		PolicyVersion: f.policyVersion, Plan: f.plan, Calls: f.repeats,
	}}}
}
