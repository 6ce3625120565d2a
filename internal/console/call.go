package console

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"quotaledger/internal/explain"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

// decision looks up an id. To a tenant, another's decision is one that does not exist.
func (c *console) decision(v *visit, text string) (explain.Story, error) {
	id, err := explain.ParseID(text)
	if err != nil {
		return explain.Story{}, clickhouse.ErrNotRecorded
	}
	if !v.isTenant() {
		return explain.Read(v.ctx, c.Store, id)
	}
	own, err := explain.ReadForTenant(v.ctx, c.Store, c.History, id, v.tenant())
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
	Offers     []choice
}

func (c *console) call(v *visit) (p callPage, err error) {
	p.Story, err = c.decision(v, v.query.Get("id"))
	if errors.Is(err, clickhouse.ErrNotRecorded) {
		return p, noSuchCall(v)
	} else if err != nil {
		return p, err
	}
	p.NoteOverrides(c.History)
	p.Offers = c.offersForCall(v, p.Story)
	if p.OwnOnly, p.Facts = v.isTenant(), p.Lines(); p.OwnOnly {
		p.Facts = v.inOwnZone(explain.TenantStory{Story: p.Story}.Lines())
	}
	if p.DeniedBy != "" && len(p.Controls) == 0 && p.Reason != string(policy.Blocked) {
		if l := p.Limit(c.History, p.DeniedBy); l != nil && (!l.Shared || !p.OwnOnly) {
			p.Rule = limitText(l) + matchText(l, !p.OwnOnly)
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

func noSuchCall(v *visit) error {
	advice := "The ledger is behind, so the call may have yet to arrive. Try again once it has caught up."
	if _, err := explain.ParseID(v.query.Get("id")); err != nil {
		advice = "An id looks like `3k7qv2m4xw6zt5ab-42`, and comes with every answer as `decision_id`."
	} else if !v.ledger.Behind {
		advice = fmt.Sprintf("The ledger is complete up to %s (%s), and a later call may have yet to arrive. For an earlier one, check the id. Old entries may have expired.",
			v.when(v.ledger.UpTo.Time()), v.zone)
	}
	return &problem{http.StatusNotFound, "The ledger has no such call", advice}
}
