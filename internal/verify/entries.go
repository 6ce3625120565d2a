package verify

import (
	"context"
	"fmt"
	"slices"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
)

func (v *verifier) checkEntries(ctx context.Context) error {
	audit, err := v.Store.Audit(ctx)
	if err != nil {
		return err
	}
	givenUp := map[string][]ledger.Gap{}
	for _, s := range audit.Streams {
		v.report.Streams++
		v.report.Entries += s.HighestSeq
		open := s.OpenGaps()
		givenUp[s.Name] = s.Gaps[:len(s.Gaps)-len(open)]
		for _, gap := range open {
			v.differ(Difference{Kind: Gap, Stream: s.Name, FirstSeq: gap.First, LastSeq: gap.Last}, "stream %s lacks %s", s.Name, gap)
		}
		for _, gap := range givenUp[s.Name] {
			v.note("stream %s was abandoned without %s", s.Name, gap)
		}
		if s.Abandoned() && !s.Closed {
			v.note("stream %s was abandoned at %s; the ledger knows nothing of it after entry %d", s.Name, s.AbandonedAt, s.HighestSeq)
		}
	}
	if expired := audit.Expired(); expired > 0 {
		v.note("%d entries had expired when the ledger was rebuilt; their tallies come from checkpoints", expired)
	}
	if count, err := audit.SetAsideCount(ctx); err != nil {
		return err
	} else if count > 0 {
		v.note("%d records were set aside; the view set_aside has them", count)
	}

	removed, err := audit.Removed(ctx)
	if err != nil {
		return err
	}
	for _, r := range removed {
		v.differ(Difference{Kind: Removed, Stream: r.Stream, FirstSeq: r.First, LastSeq: r.Last}, "stream %s had %s, and ClickHouse no longer does", r.Stream, r.Gap)
	}
	tallies, err := audit.Tallies(ctx)
	if err != nil {
		return err
	}
	for _, t := range tallies {
		message := describe(t)
		// A running tally includes the charges of entries that were lost.
		if slices.ContainsFunc(givenUp[t.Stream], func(g ledger.Gap) bool { return g.First <= t.LastSeq && t.FirstSeq <= g.Last }) {
			v.note("%s, because some were abandoned", message)
			continue
		}
		v.differ(Difference{Kind: Tally, Account: t.AccountWindow, Stream: t.Stream, FirstSeq: t.FirstSeq, LastSeq: t.LastSeq}, "%s", message)
	}
	return v.checkFolds(ctx, audit)
}

func describe(t clickhouse.TallyDifference) string {
	tally := fmt.Sprintf("the tally of stream %s, %s,", t.Stream, ledger.Gap{First: t.FirstSeq, Last: t.LastSeq})
	if t.Tally == t.Entries && t.TallyGranted == t.EntriesGranted {
		return fmt.Sprintf("%s: %s has other terms, prices or quantities than the entries", t.AccountWindow, tally)
	}
	if t.Tally == t.Entries {
		return fmt.Sprintf("%s: %s grants %d units, and the entries %d", t.AccountWindow, tally, t.TallyGranted, t.EntriesGranted)
	}
	return fmt.Sprintf("%s: %s has %d units, and the entries sum to %d", t.AccountWindow, tally, t.Tally, t.Entries)
}

func (v *verifier) checkFolds(ctx context.Context, audit *clickhouse.Audit) error {
	first, err := audit.Folds(ctx)
	if err != nil || len(first) == 0 {
		return err
	}
	// Late usage shows as a difference until its day is marked, so only what both reads find is reported.
	if err := pause(ctx, 2*time.Second); err != nil {
		return err
	}
	second, err := audit.Folds(ctx)
	for _, f := range second {
		if slices.Contains(first, f) {
			v.differ(Difference{Kind: Fold, Account: f.AccountWindow},
				"%s: the total for %s is %d units, and its tallies sum to %d", f.AccountWindow, f.Day, f.Total, f.Tallies)
		}
	}
	return err
}
