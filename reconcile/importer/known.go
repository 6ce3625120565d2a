package importer

import (
	"context"
	"fmt"

	"quotaledger/internal/tables"
	"quotaledger/internal/usagerow"
)

// dropKnown names every row, and keeps those that are new to the ledger.
func (j *job) dropKnown(ctx context.Context, rows, fresh *spool) error {
	if j.AccessLog && rows.count > 0 {
		if err := j.awaitLedger(ctx, rows.latest); err != nil {
			return err
		}
	}
	if len(j.Replaces) > 0 {
		defer func() { j.replaced.close() }()
		if err := j.readReplaced(ctx); err != nil {
			return err
		}
	}
	// A row has a name for each of its meters, and may have a former id.
	names, err := newNameCounts(rows.count * int64(len(j.layout.meters)+len(j.layout.tokenMeters)+j.mostStated+2))
	if err != nil {
		return err
	}
	defer names.close()
	var batch []usagerow.Row
	var done int64
	for r, err := range rows.all() {
		if err != nil {
			return err
		}
		done++
		j.report("compared", done)
		first, err := j.identify(&r, names)
		if err != nil {
			return err
		}
		if first {
			batch = append(batch, r)
		}
		if len(batch) == tables.MaxLookup || done == rows.count {
			if err := j.keepNew(ctx, batch, fresh); err != nil {
				return err
			}
			batch = batch[:0]
		}
	}
	return nil
}

func (j *job) keepNew(ctx context.Context, batch []usagerow.Row, fresh *spool) error {
	if len(batch) == 0 {
		return nil
	}
	imported, err := j.importedBefore(ctx, batch)
	if err != nil {
		return fmt.Errorf("look up earlier imports: %w", err)
	}
	allowed, err := j.allowedCalls(ctx, batch)
	if err != nil {
		return fmt.Errorf("look up recorded calls: %w", err)
	}
	for _, r := range batch {
		earlier := r.Earlier(imported)
		rest, err := j.withoutReplaced(earlier)
		if err != nil {
			return err
		}
		if allowed[tables.TracedCall{Tenant: r.Tenant(), TraceID: r.TraceID()}] {
			j.matched[r.Tenant()] = true
			j.result.Known++
			continue
		}
		if j.isVoided(r, rest) {
			j.result.Voided++
			continue
		}
		if j.isKnown(r, rest) {
			j.result.Known++
			continue
		}
		r.Name(usagerow.NextGeneration(earlier))
		j.noteNew(r)
		j.result.Imported++
		for _, amount := range r.Amounts() {
			if !j.moneyMeters[amount.GetMeter()] {
				j.result.Units += amount.GetUnits()
			}
		}
		if err := fresh.add(r); err != nil {
			return err
		}
	}
	return nil
}

// isVoided reports whether the latest of the earlier rows that said the same was voided.
func (j *job) isVoided(r usagerow.Row, earlier []tables.ImportedRow) bool {
	latest := usagerow.LatestOf(earlier, func(e tables.ImportedRow) bool { return j.saysTheSame(r, e) })
	if latest.Voided {
		if j.voided.add(r.Line()); j.voided.count == 1 {
			j.firstVoided = latest
		}
	}
	return latest.Voided
}

// isKnown reports whether one of the earlier rows stands.
func (j *job) isKnown(r usagerow.Row, earlier []tables.ImportedRow) bool {
	standing := usagerow.Standing(earlier)
	switch {
	case len(standing) == 0:
		return false
	case !r.HasAmountsOf(standing...):
		j.differing.add(r.Line())
	case len(standing) == 1 && len(standing[0].Meters) == len(r.Amounts()) && !j.saysTheSame(r, standing[0]):
		j.redescribed.add(r.Line())
	}
	return true
}

func (j *job) saysTheSame(r usagerow.Row, e tables.ImportedRow) bool {
	// The first release kept no digest of the content, but for the id that it made from one.
	return r.SaysTheSame(e) || j.AccessLog && e.Content == 0 && e.ID == r.FormerID
}
