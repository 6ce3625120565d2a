package console

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"quotaledger/internal/explain"
	"quotaledger/internal/tables"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

var filters = []struct {
	name, label string
	answer      tables.Answer
}{
	{"denied", "Denied", tables.Denied},
	{"all", "All", tables.AnyAnswer},
	{"allowed", "Allowed", tables.Allowed},
	{"degraded", "Degraded", tables.Degraded},
	{"shadow", "Denied in shadow", tables.DeniedInShadow},
}

// traceparent is W3C's header, which holds a trace id.
var traceparent = regexp.MustCompile(`^[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}$`)

// likeTraceID matches the letters and digits of the usual kinds: hexadecimal, a UUID, or either behind a prefix.
var likeTraceID = regexp.MustCompile(`[0-9a-f]{16}|^[0-9a-z]{20,}$`)

const (
	traceWait = 10 * time.Second
	// pagedAt is the parameter with the instant at which a search's first page was read.
	pagedAt = "paged_at"
)

type callsPage struct {
	Search, Tenant, Since, Until string
	OwnOnly                      bool
	Span                         lookBack
	Filters                      []choice
	// Outcomes count what the search matches, whatever the filter.
	Outcomes listing[tables.Outcome]
	AllLink  string
	listing[tables.Call]

	// Traced says that the Rows are those of a trace id, which the filter or the span would have hidden.
	Traced bool
	// TraceTooCostly says that the search for a trace id beyond the span was given up.
	TraceTooCostly bool
	// UnboundLink is the same search up to now, if the visitor gave it an end.
	UnboundLink string
	// Ledger is set for a search that found nothing. Incomplete says that it is behind, and has not reached the span's end.
	Ledger     completeness
	Incomplete bool
}

func (c *console) calls(v *visit) (p callsPage, err error) {
	p.Search, p.Tenant, p.OwnOnly = policy.Normalize(strings.TrimSpace(v.query.Get("q"))), v.tenant(), v.isTenant()
	// A tenant's name can look like an id, so only one that the ledger has counts as one.
	if d, err := c.decision(v, p.Search); err == nil {
		return p, seeOther(link("call", "id", d.ID))
	} else if !errors.Is(err, clickhouse.ErrNotRecorded) {
		return p, err
	}
	var answer *tables.Answer
	chosen := cmp.Or(v.query.Get("outcome"), "denied")
	for _, f := range filters {
		if f.name == "shadow" && p.OwnOnly {
			continue
		}
		p.Filters = append(p.Filters, choice{Value: f.name, Label: f.label, Chosen: f.name == chosen})
		if f.name == chosen {
			answer = &f.answer
		}
	}
	if answer == nil {
		return p, badInput("%q is not an answer to filter by. Choose denied, allowed, degraded or all.", chosen)
	}
	if err := p.readSpan(v); err != nil {
		return p, err
	}
	p.AllLink = v.change("outcome", "all")
	// New calls must not push rows from one page to the next. Only the links between pages have this, and the form never.
	v.query.Set(pagedAt, p.Span.Window.End.String())

	search := tables.Search{Span: p.Span.Window, Tenant: p.Tenant, Text: p.Search}
	if parts := traceparent.FindStringSubmatch(strings.ToLower(search.Text)); parts != nil {
		search.Text = parts[1]
	}
	filtered := search
	filtered.Answer = *answer
	var reads errgroup.Group
	reads.Go(func() error {
		outcomes, err := c.tables.Outcomes(v.ctx, search, pageSize+1)
		p.Outcomes = topOf(pageSize, outcomes)
		return err
	})
	reads.Go(func() error {
		calls, err := c.tables.Calls(v.ctx, filtered, v.rows())
		p.listing = pageOf(v, calls)
		return err
	})
	if err := reads.Wait(); err != nil || len(p.Rows) > 0 {
		return p, err
	}
	p.Ledger, p.Incomplete = v.ledger, v.ledger.Behind && v.ledger.UpTo < search.Span.End
	err = c.findTrace(v, &p, search)
	return p, err
}

// readSpan reads the form's times. It keeps them as they were typed until they are known to be right.
func (p *callsPage) readSpan(v *visit) (err error) {
	p.Since, p.Until = strings.TrimSpace(v.query.Get("since")), strings.TrimSpace(v.query.Get("until"))
	if v.page > 1 {
		if v.now, err = v.instant(pagedAt, v.now); err != nil {
			return err
		}
	}
	v.query.Del(pagedAt)
	if p.Span, err = v.lookBack("24h"); err != nil {
		return err
	}
	window := &p.Span.Window
	if window.Start, err = v.instant("since", window.Start); err != nil {
		return err
	}
	if window.Start >= window.End {
		return badSearchField("since", "the search must start before it ends, and %s is not before %s.", v.when(window.Start.Time()), v.when(window.End.Time()))
	}
	if p.Since != "" {
		p.Since = v.when(window.Start.Time())
	}
	if p.Until != "" {
		p.Until, p.UnboundLink = v.when(window.End.Time()), v.change("until", "")
	}
	return nil
}

// findTrace takes the text of a search that found no call for a trace id, and lists its calls whatever their answer.
// No index has trace ids, so it looks beyond the span only for what looks like one, and only for so long.
func (c *console) findTrace(v *visit, p *callsPage, asked tables.Search) (err error) {
	traced := tables.Search{Span: asked.Span, Tenant: asked.Tenant, Trace: explain.Bare(asked.Text)}
	if traced.Trace == "" {
		return nil
	}
	within := traced
	if traced.Span, err = c.tables.SpanOfTrace(v.ctx, within); err != nil {
		return err
	}
	if traced.Span.End == 0 && len(p.Outcomes.Rows) == 0 && likeTraceID.MatchString(traced.Trace) {
		ctx, cancel := context.WithTimeout(v.ctx, traceWait)
		defer cancel()
		within.Span = policy.Window{End: policy.Forever}
		traced.Span, err = c.tables.SpanOfTrace(ctx, within)
		if p.TraceTooCostly = err != nil && (ctx.Err() != nil || tables.TooCostly(err)); p.TraceTooCostly {
			return nil
		}
	}
	if err != nil || traced.Span.End == 0 {
		return err
	}
	calls, err := c.tables.Calls(v.ctx, traced, v.rows())
	p.listing, p.Traced = pageOf(v, calls), true
	return err
}
