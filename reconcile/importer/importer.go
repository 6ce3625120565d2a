// Package importer records usage that no enforcer saw.
//
// A file is read whole before anything is sent, so a bad row imports nothing. Each row is a tally
// of its own, named by its id or its content, so the same or an overlapping file adds nothing
// twice. A voided row stays out, unless this import replaces the one that it came from. Then it is
// its id's next generation, as other content under that id is. Rows wait in temporary files, and
// memory does not grow with the file.
package importer

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"iter"
	"path/filepath"
	"slices"
	"time"

	"quotaledger/internal/usagerow"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Importer holds what an import needs.
type Importer struct {
	// History must hold every release and tenant record so far.
	History *policy.History
	Ledger  *clickhouse.Store
	Log     *kafka.Log
	Region  string
	Now     func() time.Time
}

// Options say how to read a file.
type Options struct {
	// Columns gives the header of a field whose column has another name.
	Columns map[Field]string
	// Attributes gives the header of each attribute that limits match on or count by.
	Attributes map[string]string
	// Meters gives the header of each meter's units, in a file that has a column for each.
	Meters map[string]string
	// Constants gives every row the same value of a field, of the header of one of the Meters, or else of an attribute.
	Constants map[string]string
	Calendar  sheet.Calendar
	Decimal   sheet.DecimalMark
	// AccessLog reads a gateway's log: only the calls that it served and the ledger has not charged are usage.
	AccessLog bool
	// Actor is who imports and Reason is why, for the record.
	Actor, Reason string
	// Replaces names the streams whose place the file takes, as WholeImports gives them. Void must take out
	// their rows. It is called after Preview and before any row is sent, except in a dry run.
	Replaces []string
	Void     func() error
	// DryRun does everything but record.
	DryRun bool
	// Preview, if set, is shown the new entries before any is sent. After its error none is.
	Preview func(entries iter.Seq2[*ledgerv1.Entry, error]) error
	// Progress, if set, is told now and then how many rows a stage has done.
	Progress func(stage string, rows int64)
}

// Result accounts for every row of a file.
type Result struct {
	Rows int64
	// Imported rows are new to the ledger, and Units is their sum over all meters but those of money.
	Imported, Units int64
	// Known rows stand in the ledger already, or repeat an id within the file.
	Known int64
	// Voided rows were imported before, and a void keeps them out.
	Voided int64
	// Skipped rows are calls in an access log that were not served, or that belong to no tenant with a plan.
	// So are rows with no units in any of the Meters.
	Skipped int64
	// Warnings are about rows that are valid but may not be what was meant.
	Warnings []string
	// Stream holds the imported rows. It is empty if none was sent.
	Stream string
}

// Import reads a file, which messages call name, and records its new rows.
func (im *Importer) Import(ctx context.Context, file io.Reader, name string, options Options) (Result, error) {
	if im.History.Latest() == nil {
		return Result{}, errors.New("no policy has been published, so nothing says what usage is charged to; publish one first")
	}
	if len(options.Replaces) > 0 && options.Void == nil {
		return Result{}, errors.New("an import that replaces another needs Options.Void")
	}
	if err := options.Check(); err != nil {
		return Result{}, err
	}
	j := &job{Importer: im, Options: options, name: name, started: im.Now(), layout: options.layout()}
	j.free, j.matched = map[string]*oddUnits{}, map[string]bool{}
	j.tenants, j.meters = spellingsOf(im.History.Tenants()), spellingsOf(metersOf(im.History.Latest().Policy))
	j.moneyMeters, j.unpriced = usagerow.MoneyMeters(im.History.Latest().Policy), map[string]*oddUnits{}
	for i := range j.layout.meters {
		if _, err := j.meters.respell(&j.layout.meters[i]); err != nil {
			return Result{}, fmt.Errorf("--meter: %w", err)
		}
		if slices.Contains(j.layout.meters[:i], j.layout.meters[i]) {
			return Result{}, fmt.Errorf("--meter names %q twice", j.layout.meters[i])
		}
	}
	j.lookForTokens()
	read, err := newSpool()
	if err != nil {
		return Result{}, err
	}
	defer read.close()
	fresh, err := newSpool()
	if err != nil {
		return Result{}, err
	}
	defer fresh.close()
	defer func() { j.held.close() }()

	hash := sha256.New()
	if err := j.read(ctx, io.TeeReader(file, hash), read); err != nil {
		return Result{}, err
	}
	j.sha256 = hash.Sum(nil)
	if err := j.dropKnown(ctx, read, fresh); err != nil {
		return Result{}, err
	}
	if err := j.lookUpOddities(ctx, read); err != nil {
		return Result{}, err
	}
	j.result.Warnings = j.warnings()
	if j.Preview != nil {
		if err := j.Preview(fresh.entries); err != nil {
			return Result{}, fmt.Errorf("nothing was imported: %w", err)
		}
	}
	if j.DryRun {
		return j.result, nil
	}
	if err := j.send(ctx, fresh); err != nil {
		return Result{}, fmt.Errorf("the import stopped part way; run it again, and it adds only the rest: %w", err)
	}
	return j.result, nil
}

// job is one import.
type job struct {
	*Importer
	Options
	name    string
	started time.Time
	layout  layout
	table   *sheet.Reader
	// sha256 is the digest of the file's bytes, once they have been read.
	sha256 []byte

	tenants, meters spellings
	// moneyMeters says of each limit's meter whether its amounts are written as money.
	moneyMeters map[string]bool
	// match is reused for each row.
	match policy.Match

	// held is nil until a line states its usage.
	held *heldLines
	// stated is what the held line that is being read is charged, and mostStated the most meters that any has had.
	stated     map[string]int64
	mostStated int

	// replaced holds the rows of Replaces, by keyOf. It is nil if there are none.
	replaced *nameCounts

	result Result
	oddities
}

func (j *job) report(stage string, rows int64) {
	const every = 10_000
	if j.Progress != nil && rows%every == 0 {
		j.Progress(stage, rows)
	}
}

func (j *job) void() error {
	if len(j.Replaces) == 0 {
		return nil
	}
	return j.Void()
}

func (j *job) send(ctx context.Context, rows *spool) error {
	if rows.count == 0 {
		return j.void()
	}
	beat := j.Now()
	stream, err := j.Log.OpenStream(ctx, j.Region, policy.InstantOf(beat), &ledgerv1.Marker{
		StreamKind: ledgerv1.StreamKind_STREAM_KIND_IMPORT, Source: filepath.Base(j.name), SourceSha256: j.sha256, Actor: j.Actor, Reason: j.Reason,
		SpanStartUs: int64(rows.earliest), SpanEndUs: int64(rows.latest),
	})
	if err != nil {
		return err
	}
	// The action goes first, so that no row is in the ledger without a record of who imported it.
	err = j.Log.PublishAction(ctx, j.Region, policy.InstantOf(beat), &ledgerv1.Action{
		Kind: "import", Actor: j.Actor, Reason: j.Reason,
		Detail: fmt.Sprintf("%s, as stream %s; new rows: %d", filepath.Base(j.name), stream.Name(), rows.count),
	})
	if err != nil {
		return err
	}
	// The stream is open, so no period of the new rows closes between the void and them.
	if err := j.void(); err != nil {
		return err
	}
	var sent int64
	for r, err := range rows.all() {
		if err != nil {
			return err
		}
		if err := stream.Append(ctx, r.Entry); err != nil {
			return err
		}
		sent++
		j.report("sent", sent)
		if now := j.Now(); now.Sub(beat) >= time.Second {
			beat = now
			if err := stream.Heartbeat(ctx, policy.InstantOf(now)); err != nil {
				return err
			}
		}
	}
	j.result.Stream = stream.Name()
	return stream.Close(ctx, policy.InstantOf(j.Now()))
}
