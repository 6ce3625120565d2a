package clickhouse

import (
	"context"
	"fmt"
	"slices"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// MaxDifferences is how many differences of one kind an audit returns.
const MaxDifferences = 1000

// Audit compares the ledger's independent records with each other. It judges only the entries that
// were stored when it began, so traffic does not disturb it.
type Audit struct {
	store *Store
	// Streams are those that the ledger held when the audit began.
	Streams []ledger.Stream
	// expired is each stream's last entry of which only a checkpoint is left.
	expired map[string]uint64
}

// Audit begins an audit.
func (s *Store) Audit(ctx context.Context) (*Audit, error) {
	streams, err := s.Streams(ctx)
	if err != nil {
		return nil, err
	}
	a := &Audit{store: s, Streams: streams, expired: map[string]uint64{}}
	var name string
	var through uint64
	err = s.db().Each(ctx, "read the expired entries", `
		SELECT stream, toUInt64(least(maxIf(last_seq, expired), if(countIf(NOT expired) = 0, max(last_seq), toUInt64(minIf(first_seq, NOT expired) - 1))))
		FROM stream_runs WHERE stream IN (SELECT stream FROM stream_runs WHERE expired) GROUP BY stream`,
		nil, []any{&name, &through}, func() error { a.expired[name] = through; return nil })
	return a, err
}

// Expired counts the entries that a rebuild found only in checkpoints, and that an audit cannot judge.
func (a *Audit) Expired() (entries uint64) {
	for _, through := range a.expired {
		entries += through
	}
	return entries
}

// each runs a query that has the table `judged`: for each stream, the entries above `low` up to `high`.
func (a *Audit) each(ctx context.Context, query string, args, into []any, visit func() error) error {
	rows := make([][]any, len(a.Streams))
	for i, s := range a.Streams {
		rows[i] = []any{s.Name, a.expired[s.Name], s.HighestSeq}
	}
	ctx, err := chsql.WithTable(ctx, "judged", []chsql.Column{{Name: "stream", Type: "String"}, {Name: "low", Type: "UInt64"}, {Name: "high", Type: "UInt64"}}, rows)
	if err != nil {
		return err
	}
	return a.store.db().Each(ctx, "audit", query, args, into, visit)
}

// Removed is entries that were recorded, and whose rows are gone.
type Removed struct {
	Stream string
	ledger.Gap
}

// heldEntries has a row for each entry and marker; a marker may have several.
const heldEntries = `(
	SELECT toString(stream) AS stream, seq FROM entries
	UNION ALL SELECT toString(stream), arrayJoin(marker_seqs) FROM stream_runs WHERE NOT expired)`

// Removed compares the rows of entries with their streams' progress.
func (a *Audit) Removed(ctx context.Context) ([]Removed, error) {
	held := map[string]uint64{}
	var name string
	var count uint64
	err := a.each(ctx, `SELECT stream, groupBitmap(seq) FROM `+heldEntries+` AS e JOIN judged USING stream WHERE seq > low AND seq <= high GROUP BY stream`,
		nil, []any{&name, &count}, func() error { held[name] = count; return nil })
	var removed []Removed
	for _, s := range a.Streams {
		low := a.expired[s.Name]
		expected := s.HighestSeq - min(low, s.HighestSeq)
		// Gaps never arrived, and are reported as such; here they count as held.
		edges := []uint64{low, s.HighestSeq + 1}
		for _, gap := range s.Gaps {
			if gap.Last > low {
				expected -= gap.Last - max(low, gap.First-1)
				edges = append(edges, max(low, gap.First), gap.Last)
			}
		}
		if err != nil || held[s.Name] >= expected || len(removed) >= MaxDifferences {
			continue
		}
		var gap ledger.Gap
		err = a.each(ctx, `
			SELECT before + 1, toUInt64(seq - 1) FROM (
				SELECT seq, lagInFrame(seq, 1, seq) OVER (ORDER BY seq) AS before FROM (
					SELECT seq FROM `+heldEntries+` WHERE stream = $1 AND seq > $2 AND seq <= $3
					UNION ALL SELECT toUInt64(arrayJoin($4))))
			WHERE seq > before + 1 ORDER BY seq`, []any{s.Name, low, s.HighestSeq, edges}, []any{&gap.First, &gap.Last}, func() error {
			within := func(g ledger.Gap) bool { return g.First <= gap.First && gap.Last <= g.Last }
			if len(removed) < MaxDifferences && !slices.ContainsFunc(s.Gaps, within) {
				removed = append(removed, Removed{Stream: s.Name, Gap: gap})
			}
			return nil
		})
	}
	return removed, err
}

// TallyDifference is a tally that its raw charges do not sum to.
type TallyDifference struct {
	ledger.AccountWindow
	// Name is empty for a running tally.
	Name string
	// Stream, FirstSeq and LastSeq bound the tally's entries.
	Stream            string
	FirstSeq, LastSeq uint64
	// Tally and Entries are the net units by each record, and TallyGranted and EntriesGranted the top-ups.
	Tally, Entries, TallyGranted, EntriesGranted int64
}

// Tallies compares every tally with the charges of the raw entries. Where both of a difference's pairs agree,
// it is in the quantities of a money meter's terms.
func (a *Audit) Tallies(ctx context.Context) ([]TallyDifference, error) {
	var differences []TallyDifference
	var d TallyDifference
	// A tally with any row beyond `high` is still being written, and one that starts at or below `low` has lost entries to retention.
	err := a.each(ctx, fmt.Sprintf(`
		SELECT `+chsql.AccountColumns+`, name, min(stream), min(first), max(seq),
			sumIf(units, tally), sumIf(units, NOT tally), sumIf(granted, tally), sumIf(granted, NOT tally)
		FROM (
			SELECT true AS tally, tenant, limit_name, subject, shadow, window_start, window_end, name, toString(owner) AS owner, first_seq,
				toString(stream) AS stream, if(name = '', first_seq, seq) AS first, seq, spent - refunded AS units, granted,
				`+chsql.PricedKeys+` AS priced, priced_quantities
			FROM tallies FINAL
			UNION ALL
			SELECT false, tenant, limit_name, subject, shadow, window_start, window_end, tally_name, if(named, '', toString(stream)), tally_first_seq,
				toString(stream), if(named, seq, tally_first_seq), seq, units, granted, `+chsql.PricedKeys+`, arrayMap(q -> -q, priced_quantities)
			FROM counted_charges
		) AS both LEFT JOIN judged USING stream
		GROUP BY tenant, limit_name, subject, shadow, window_start, window_end, name, owner, first_seq
		HAVING min(first > low AND seq <= high) AND (sum(if(tally, units, -units)) != 0 OR sum(if(tally, granted, -granted)) != 0
			OR arrayExists(q -> q != 0, sumMap(priced, priced_quantities).2))
		ORDER BY ALL LIMIT %d`, MaxDifferences), nil,
		append(chsql.IntoAccount(&d.AccountWindow), &d.Name, &d.Stream, &d.FirstSeq, &d.LastSeq, &d.Tally, &d.Entries, &d.TallyGranted, &d.EntriesGranted),
		func() error { differences = append(differences, d); return nil })
	return differences, err
}

// FoldDifference is a daily total that its tallies do not sum to.
type FoldDifference struct {
	ledger.AccountWindow
	Day            policy.Day
	Total, Tallies int64
}

// Folds compares the daily totals that the views use with their tallies. Late usage that is being
// written at that moment shows as a difference until its day is marked.
func (a *Audit) Folds(ctx context.Context) ([]FoldDifference, error) {
	var differences []FoldDifference
	var d FoldDifference
	err := a.each(ctx, fmt.Sprintf(`
		`+withFolds+`
		SELECT `+chsql.AccountColumns+`, toInt32(fold_day), sum(total), sum(tally) FROM (
			SELECT tenant, limit_name, subject, shadow, window_start, window_end, fold_day, arraySum(totals.used) AS total, 0 AS tally
			FROM daily_totals FINAL
			UNION ALL
			SELECT tenant, limit_name, subject, shadow, window_start, window_end, fold_day, 0, spent - refunded FROM tallies FINAL)
		WHERE fold_day <= folds.1 AND NOT has(folds.2, fold_day)
		GROUP BY ALL HAVING sum(total) != sum(tally) ORDER BY ALL LIMIT %d`, MaxDifferences), nil,
		append(chsql.IntoAccount(&d.AccountWindow), (*int32)(&d.Day), &d.Total, &d.Tallies),
		func() error { differences = append(differences, d); return nil })
	return differences, err
}

// SetAsideCount returns how many records the view `set_aside` holds.
func (a *Audit) SetAsideCount(ctx context.Context) (count uint64, err error) {
	err = a.store.db().One(ctx, "count the records set aside", `SELECT count() FROM set_aside`, nil, &count)
	return count, err
}
