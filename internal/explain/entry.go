package explain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"quotaledger/internal/restate"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
)

// Explanation is what the ledger knows of an entry of any kind. It is also meant to be written as JSON.
type Explanation interface {
	Lines() []Line
	// Call returns what the entry has of a decision's fields.
	Call() clickhouse.Decision
}

// Call is Explanation's.
func (s Story) Call() clickhouse.Decision { return s.Decision }

// Entry looks up a decision, an imported row, a void, a restatement or an adjustment. Its answer names staff
// and their reasons, so it is not for tenants. For an id that the ledger lacks, the error is a clickhouse.ErrNotRecorded.
func Entry(ctx context.Context, store *clickhouse.Store, id ledger.EntryID) (Explanation, error) {
	t := tables.Of(store)
	story, notDecided := Read(ctx, store, id)
	if notDecided == nil {
		return readDecided(ctx, t, story)
	}
	if !errors.Is(notDecided, clickhouse.ErrNotRecorded) {
		return nil, notDecided
	}
	source, err := t.SourceOf(ctx, id)
	if err != nil {
		return nil, err
	}
	if source == nil {
		return nil, notDecided
	}
	return readEntered(ctx, t, *source)
}

// decided is a decision, with the restatements of its hour.
type decided struct {
	Story
	priced
	tables.Restated
}

func readDecided(ctx context.Context, t tables.Tables, story Story) (d decided, err error) {
	d.Story = story
	for _, c := range d.Charges {
		d.noteCurrency(c)
	}
	restated := d.Time
	if s := d.Settlement; s != nil && s.Outcome == "corrected" {
		restated = s.Time
	}
	if err = d.readTerms(ctx, t, d.Tenant, d.ID, d.Time, d.Reserved); err == nil {
		d.Restated, err = t.RestatedAt(ctx, d.Tenant, restated)
	}
	return d, err
}

func (d decided) Lines() []Line {
	return slices.Concat(d.Story.Lines(), d.termLines(), restatementLines(d.Restated))
}

// entered is an entry that no enforcer wrote.
type entered struct {
	tables.Source
	// Row is set for an imported row and for its void. Other is then the one of the two that this entry is not.
	Row     *tables.RowFacts      `json:"row,omitempty"`
	Other   *tables.Source        `json:"other,omitempty"`
	Charges []tables.SourceCharge `json:"charges"`
	priced
	tables.Restated
}

func readEntered(ctx context.Context, t tables.Tables, source tables.Source) (e entered, err error) {
	e.Source = source
	charges, err := t.ChargesOf(ctx, source)
	if e.Charges = append([]tables.SourceCharge{}, charges...); err != nil || restate.Kind(e.Kind) == restate.Restatement {
		return e, err
	}
	for _, c := range e.Charges {
		e.noteCurrency(c.Charge)
	}
	if err = e.readTerms(ctx, t, e.Tenant, e.EntryID, e.Time, false); err != nil {
		return e, err
	}
	if e.Restated, err = t.RestatedAt(ctx, e.Tenant, e.Time); err != nil {
		return e, err
	}
	if e.Row, err = t.RowOf(ctx, source); err != nil || e.Row == nil || e.Row.VoidID == "" {
		return e, err
	}
	other := e.Row.VoidID
	if other == e.EntryID {
		other = e.Row.EntryID
	}
	id, err := ledger.ParseEntryID(other)
	if err == nil {
		e.Other, err = t.SourceOf(ctx, id)
	}
	return e, err
}

func (e entered) Call() clickhouse.Decision {
	d := clickhouse.Decision{ID: e.EntryID, Time: e.Time, Tenant: e.Tenant}
	if r := e.Row; r != nil {
		d.Plan, d.App, d.Method, d.Endpoint, d.TraceID, d.Attributes, d.Usage = r.Plan, r.App, r.Method, r.Endpoint, r.TraceID, r.Attributes, r.Usage
	}
	return d
}

func (e entered) Lines() []Line {
	lines := sourceLines(e.Source)
	if e.Other != nil {
		lines = append(lines, sourceLines(*e.Other)...)
	}
	if e.Row != nil {
		lines = append(lines, Line{"Usage", describeCall(e.Call())})
	}
	if len(e.Charges) == 0 {
		lines = append(lines, Line{"Charged", "no units"})
	}
	for _, c := range e.Charges {
		topic, units := "Charged", c.Units
		if c.Granted != 0 && c.Units == 0 {
			topic, units = "Granted", c.Granted
		}
		window := describeWindow(ledger.Account{Tenant: c.Tenant, Limit: c.Limit, Subject: c.Subject}, c.WindowStart, c.WindowEnd)
		if c.Plan != "" {
			window += fmt.Sprintf(", under plan %q", c.Plan)
		}
		statement := describeStatement(c.Statement)
		if c.StatementPlan != c.Plan {
			statement += fmt.Sprintf("; the allowance is that of plan %q", c.StatementPlan)
		}
		lines = append(lines, Line{topic, describeUnits(units, c.Charge) + " to " + window}, Line{"Statement", statement})
	}
	return slices.Concat(lines, e.termLines(), restatementLines(e.Restated))
}

func sourceLines(s tables.Source) []Line {
	at := s.Time.Format(time.RFC3339Nano)
	switch restate.Kind(s.Kind) {
	case restate.Import:
		// No file's name has a slash.
		if strings.Contains(s.File, "/") {
			return []Line{{"Event", fmt.Sprintf("%s, with the id %q, for %s", s.EntryID, s.ID, at)}, {"Sent", "to " + s.File + " " + describeActor(s)}}
		}
		file := fmt.Sprintf("%q; the first release kept no line or digest", s.File)
		if s.FileSHA256 != "" {
			file = fmt.Sprintf("%q, line %d, with the SHA-256 digest %s", s.File, s.Line, s.FileSHA256)
		}
		return []Line{{"Row", fmt.Sprintf("%s, with the id %q, for %s", s.EntryID, s.ID, at)}, {"File", file}, {"Imported", describeActor(s)}}
	case restate.Void:
		return []Line{{"Void", fmt.Sprintf("%s, of the row with the id %q", s.EntryID, s.ID)}, {"Voided", describeActor(s)}}
	case restate.Restatement:
		return []Line{
			{"Restates", fmt.Sprintf("%s, the entries of tenant %q in the hour from %s, which `usage_entries` lists", s.EntryID, s.Tenant, at)},
			{"Entered", describeActor(s)},
		}
	}
	return []Line{{"Adjusts", fmt.Sprintf("%s, with the id %q, tenant %q at %s", s.EntryID, s.ID, s.Tenant, at)}, {"Entered", describeActor(s)}}
}

func restatementLines(r tables.Restated) (lines []Line) {
	for _, s := range r.Restatements {
		lines = append(lines, Line{"Restated", fmt.Sprintf("its hour, as %s, %s", s.EntryID, describeActor(s))})
	}
	for _, plan := range r.Plans {
		for _, release := range r.Releases[plan] {
			lines = append(lines, Line{"Now", fmt.Sprintf("usage of its hour counts under plan %q at the prices of release %d; the charges above are as first recorded", plan, release)})
		}
	}
	return lines
}

func describeActor(s tables.Source) string {
	text := fmt.Sprintf("by %q at %s", s.Actor, s.RecordedAt.Format(time.RFC3339))
	if s.Reason != "" {
		text += fmt.Sprintf(": %q", s.Reason)
	}
	return text
}
