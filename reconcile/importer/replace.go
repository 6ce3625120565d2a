package importer

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"

	"quotaledger/internal/refusal"
	"quotaledger/internal/tables"
	"quotaledger/internal/usagerow"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
)

// WholeImports returns the streams that must be voided to take out the named imports: those, and the runs of the
// same file that were cut short just before each. It refuses one that is still running.
func WholeImports(ctx context.Context, store *clickhouse.Store, named []string) (streams, warnings []string, err error) {
	var others []ledger.Stream
	for _, name := range named {
		sha256, err := tables.Of(store).FileOf(ctx, name)
		if err != nil {
			return nil, nil, err
		}
		runs, err := importsOfFile(ctx, store, sha256)
		if err != nil {
			return nil, nil, err
		}
		others = append(others, runs...)
		for i := slices.IndexFunc(runs, func(s ledger.Stream) bool { return s.Name == name }) - 1; i >= 0 && !runs[i].Closed; i-- {
			if !slices.Contains(named, runs[i].Name) && !slices.Contains(streams, runs[i].Name) {
				streams = append(streams, runs[i].Name)
				warnings = append(warnings, fmt.Sprintf("the import %s is an unfinished run of the same file as %s, so its rows are taken out too", runs[i].Name, name))
			}
		}
	}
	streams = append(streams, slices.Compact(slices.Sorted(slices.Values(named)))...)
	taken, err := importsNamed(ctx, store, streams)
	if err != nil {
		return nil, nil, err
	}
	for _, s := range taken {
		if !s.Ended() {
			return nil, nil, refusal.Conflict("the import %s is still running, or was cut short; try again once it has ended, or `streams abandon %[1]s` has given it up", s.Name)
		}
	}
	staying, err := standing(ctx, store, others, streams)
	for _, name := range staying {
		warnings = append(warnings, fmt.Sprintf("the import %s read the same file, and its rows stay", name))
	}
	return streams, warnings, err
}

func importsOfFile(ctx context.Context, store *clickhouse.Store, sha256 string) ([]ledger.Stream, error) {
	names, err := tables.Of(store).ImportsOfFile(ctx, sha256)
	if err != nil || len(names) == 0 {
		return nil, err
	}
	streams, err := store.OpenStreams(ctx, names...)
	streams = slices.DeleteFunc(streams, func(s ledger.Stream) bool { return !slices.Contains(names, s.Name) })
	slices.SortFunc(streams, func(a, b ledger.Stream) int { return slices.Index(names, a.Name) - slices.Index(names, b.Name) })
	return streams, err
}

func importsNamed(ctx context.Context, store *clickhouse.Store, names []string) (imports []ledger.Stream, err error) {
	streams, err := store.OpenStreams(ctx, names...)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		i := slices.IndexFunc(streams, func(s ledger.Stream) bool { return s.Name == name && s.Kind == ledger.ImportStream })
		if i < 0 {
			return nil, refusal.NotFound("the ledger has no rows of an import %q; `streams` lists the imports", name)
		}
		imports = append(imports, streams[i])
	}
	return imports, nil
}

// standing names the imports, but for some, that have a row which is not void.
func standing(ctx context.Context, store *clickhouse.Store, imports []ledger.Stream, but []string) (names []string, err error) {
	for _, s := range imports {
		if slices.Contains(but, s.Name) || slices.Contains(names, s.Name) {
			continue
		}
		if stands, err := tables.Of(store).Stands(ctx, s); err != nil {
			return nil, err
		} else if stands {
			names = append(names, s.Name)
		}
	}
	return names, nil
}

// earlierReadings names the imports of this very file that its new rows may repeat.
func (j *job) earlierReadings(ctx context.Context) ([]string, error) {
	runs, err := importsOfFile(ctx, j.Ledger, hex.EncodeToString(j.sha256))
	if err != nil {
		return nil, err
	}
	// A run that was cut short leaves new rows, but with the same flags it leaves known ones too.
	runs = slices.DeleteFunc(runs, func(s ledger.Stream) bool { return !s.Closed && j.result.Known > 0 })
	return standing(ctx, j.Ledger, runs, j.Replaces)
}

// readReplaced notes the rows of the imports that this one replaces. The caller closes j.replaced.
func (j *job) readReplaced(ctx context.Context) error {
	imports, err := importsNamed(ctx, j.Ledger, j.Replaces)
	if err != nil {
		return err
	}
	var rows int64
	for _, s := range imports {
		if !s.Ended() {
			return refusal.Conflict("the import %s is still running", s.Name)
		}
		rows += int64(s.HighestSeq) //nolint:gosec // It counts entries.
	}
	if j.replaced, err = newNameCounts(rows); err != nil {
		return err
	}
	for _, s := range imports {
		err := tables.Of(j.Ledger).RowsOfImport(ctx, s, func(e tables.ImportedRow) error {
			_, _, err := j.replaced.add(keyOf(e), usagerow.Digest{})
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func keyOf(e tables.ImportedRow) usagerow.Digest {
	return usagerow.DigestOf(e.Tenant, e.ID, e.Meters[0], fmt.Sprint(int64(e.At), e.Generation))
}

// withoutReplaced leaves out an id's rows that are being replaced, and the voided ones before them.
func (j *job) withoutReplaced(earlier []tables.ImportedRow) (rest []tables.ImportedRow, err error) {
	if j.replaced == nil {
		return earlier, nil
	}
	var latest uint32
	for _, e := range earlier {
		if _, slot, err := j.replaced.find(keyOf(e)); err != nil {
			return nil, err
		} else if slot.count() > 0 {
			latest = max(latest, e.Generation)
		} else {
			rest = append(rest, e)
		}
	}
	return slices.DeleteFunc(rest, func(e tables.ImportedRow) bool { return e.Voided && e.Generation < latest }), nil
}
