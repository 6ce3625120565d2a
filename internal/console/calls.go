package console

import (
	"cmp"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"quotaledger/internal/explain"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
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

type callsPage struct {
	Search, Tenant, Since, Until string
	OwnOnly                      bool
	Span                         lookBack
	Filters                      []choice
	// Outcomes count what the search matches, whatever the filter.
	Outcomes listing[tables.Outcome]
	AllLink  string
	listing[tables.Call]
}

func (c *console) calls(v *visit) (p callsPage, err error) {
	p.Search, p.Tenant, p.OwnOnly = policy.Normalize(strings.TrimSpace(v.query.Get("q"))), v.tenant(), v.isTenant()
	// A tenant's name can look like an id, so only one that the ledger has counts as one.
	if d, err := c.decision(v, p.Search); err == nil {
		return p, seeOther(link("call", "id", d.ID, "tenant", d.Tenant))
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
	p.Since, p.Until = v.query.Get("since"), v.query.Get("until")
	if p.Span, err = v.lookBack("24h"); err != nil {
		return p, err
	}
	if window := &p.Span.Window; strings.TrimSpace(v.query.Get("since")) != "" {
		if window.Start, err = v.instant("since", 0); err != nil {
			return p, err
		}
		if p.Since = v.when(window.Start.Time()); window.Start >= window.End {
			return p, badSearchField("since", "the search must start before it ends, and %s is not before %s.", p.Since, v.when(window.End.Time()))
		}
	}
	if v.query.Get("until") != "" {
		p.Until = v.when(p.Span.Window.End.Time())
	} else {
		// New calls must not push rows from one page to the next.
		v.query.Set("until", v.now.String())
	}
	p.AllLink = v.change("outcome", "all")

	search := tables.Search{Span: p.Span.Window, Tenant: p.Tenant, Text: p.Search}
	if parts := traceparent.FindStringSubmatch(search.Text); parts != nil {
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
	err = reads.Wait()
	return p, err
}

// decision looks up an id. To a tenant, another's decision is one that does not exist.
func (c *console) decision(v *visit, text string) (explain.Story, error) {
	id, err := ledger.ParseEntryID(strings.ToLower(strings.TrimSpace(text)))
	if err != nil {
		return explain.Story{}, clickhouse.ErrNotRecorded
	}
	if !v.isTenant() {
		return explain.Read(v.ctx, c.Store, id)
	}
	own, err := explain.ReadForTenant(v.ctx, c.Store, id, v.tenant())
	return own.Story, err
}

type callPage struct {
	explain.Story
	OwnOnly bool
	Facts   []explain.Line
	// Rule says what the limit that refused the call allowed then, unless a control had a say.
	Rule string
	// Statements are those that the call was charged to, or that of the quota that refused it.
	Statements []statement
}

func (c *console) call(v *visit) (p callPage, err error) {
	p.Story, err = c.decision(v, v.query.Get("id"))
	if errors.Is(err, clickhouse.ErrNotRecorded) {
		return p, &problem{http.StatusNotFound, "The ledger has no such call", "An id looks like `3k7qv2m4xw6zt5ab-42`, and comes with every answer as `decision_id`. A new call takes a second or two to arrive."}
	} else if err != nil {
		return p, err
	}
	p.NoteOverrides(c.History)
	if p.OwnOnly, p.Facts = v.isTenant(), p.Lines(); p.OwnOnly {
		p.Facts = explain.TenantStory{Story: p.Story}.Lines()
	}
	if r := c.History.Release(p.PolicyVersion); r != nil && p.DeniedBy != "" && len(p.Controls) == 0 && p.Reason != string(policy.Blocked) {
		day, _ := c.History.Day(p.Tenant, policy.InstantOf(p.Time))
		if l := r.Policy.On(day).Limit(p.Plan, p.Tenant, p.DeniedBy); l != nil && !l.Shared {
			p.Rule = limitText(l)
		}
	}
	accounts := slices.Clone(p.Charges)
	if r := p.Refusal; r != nil {
		accounts = append(accounts, clickhouse.Charge{Tenant: r.Tenant, Limit: r.Limit, Subject: r.Subject, WindowStart: r.WindowStart})
	}
	for _, a := range accounts {
		if a.Kind == "settlement" {
			continue // It is in its decision's window.
		}
		s, err := c.statementAt(v, a.Tenant, a.Limit, a.Subject, policy.InstantOf(a.WindowStart))
		if err != nil {
			return p, err
		} else if s != nil {
			p.Statements = append(p.Statements, *s)
		}
	}
	return p, nil
}
