package importer

import (
	"context"
	"fmt"
	"slices"

	"quotaledger/internal/tables"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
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
	names, err := newNameCounts(rows.count * int64(len(j.layout.meters)+2))
	if err != nil {
		return err
	}
	defer names.close()
	var batch []row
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

func (j *job) keepNew(ctx context.Context, batch []row, fresh *spool) error {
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
		earlier := r.earlier(imported)
		rest, err := j.withoutReplaced(earlier)
		if err != nil {
			return err
		}
		if allowed[tables.TracedCall{Tenant: r.tenant(), TraceID: r.traceID()}] {
			j.matched[r.tenant()] = true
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
		generation := uint32(1)
		for _, e := range earlier {
			generation = max(generation, e.Generation+1)
		}
		r.name(generation)
		j.noteNew(r)
		j.result.Imported++
		for _, amount := range r.amounts() {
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

// earlier returns the ledger's rows that this one may repeat: those with its id and one of its meters, and one
// that the first release imported at its time, under its former id.
func (r row) earlier(imported map[rowID][]tables.ImportedRow) (earlier []tables.ImportedRow) {
	for _, e := range imported[rowID{r.tenant(), r.id()}] {
		if slices.ContainsFunc(r.amounts(), func(a *ledgerv1.Amount) bool { return slices.Contains(e.Meters, a.GetMeter()) }) {
			earlier = append(earlier, e)
		}
	}
	for _, e := range imported[rowID{r.tenant(), r.formerID}] {
		if e.Content == 0 && e.At == r.at() {
			earlier = append(earlier, e)
		}
	}
	return earlier
}

// isVoided reports whether the latest of the earlier rows that said the same was voided.
func (j *job) isVoided(r row, earlier []tables.ImportedRow) bool {
	var latest tables.ImportedRow
	for _, e := range earlier {
		if e.Generation > latest.Generation && j.saysTheSame(r, e) {
			latest = e
		}
	}
	if latest.Voided {
		if j.voided.add(r.line()); j.voided.count == 1 {
			j.firstVoided = latest
		}
	}
	return latest.Voided
}

// isKnown reports whether one of the earlier rows stands.
func (j *job) isKnown(r row, earlier []tables.ImportedRow) bool {
	standing := slices.DeleteFunc(slices.Clone(earlier), func(e tables.ImportedRow) bool { return e.Voided })
	switch {
	case len(standing) == 0:
		return false
	case !r.hasAmountsOf(standing...):
		j.differing.add(r.line())
	case len(standing) == 1 && len(standing[0].Meters) == len(r.amounts()) && !j.saysTheSame(r, standing[0]):
		j.redescribed.add(r.line())
	}
	return true
}

func (j *job) saysTheSame(r row, e tables.ImportedRow) bool {
	if e.Content != 0 {
		return e.Content == r.entry.GetImported().GetContent()
	}
	// The first release kept no digest of the content, but for the id that it made from one.
	return j.AccessLog && e.ID == r.formerID || r.hasAmountsOf(e)
}

// hasAmountsOf reports whether one of the earlier rows has each of this one's amounts, at its time.
func (r row) hasAmountsOf(earlier ...tables.ImportedRow) bool {
	for _, amount := range r.amounts() {
		if !slices.ContainsFunc(earlier, func(e tables.ImportedRow) bool {
			i := slices.Index(e.Meters, amount.GetMeter())
			return e.At == r.at() && i >= 0 && e.Units[i] == amount.GetUnits()
		}) {
			return false
		}
	}
	return true
}
