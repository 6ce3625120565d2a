package console

import (
	"slices"
	"time"

	"quotaledger/internal/explain"
	"quotaledger/policy"
)

// This file says which forms each page leads to, and what it fills in.

// offer returns the link to a form, with some of its fields given as pairs, or none if the visitor may not use it.
func (v *visit) offer(name, tenant string, pairs ...any) []choice {
	a := actions[name]
	if !v.caller.MayCall(a.rpc) {
		return nil
	}
	return []choice{{Label: a.title, Link: link("act", append([]any{"do", name, "tenant", tenant}, pairs...)...)}}
}

// limitAction is a form that asks for a limit, and the limits that it can be used on.
type limitAction struct {
	name  string
	suits func(*policy.Limit) bool
}

func (v *visit) limitActions() []limitAction {
	return []limitAction{{"override", isOwnLimit}, {"budget", takesBudgets}, {"reset", v.mayReset}, {"grant", isOwnQuota}}
}

func (v *visit) offersForTenant(tenant string, accounts []policy.Applied) (offers []choice) {
	for _, a := range v.limitActions() {
		if slices.ContainsFunc(accounts, func(account policy.Applied) bool { return a.suits(account.Limit) }) {
			offers = append(offers, v.offer(a.name, tenant)...)
		}
	}
	return slices.Concat(offers, v.offer("block", tenant), v.offer("plan", tenant), v.offer("credit", tenant))
}

func (v *visit) offersForControl(c policy.Control) (offers []choice) {
	if c.Kind == policy.Reset {
		return nil
	}
	if c.Kind == policy.Budget {
		for _, change := range v.offer("budget", c.Tenant, "limit", c.Limit, "subject", c.Subject) {
			offers = append(offers, choice{Label: "Change this budget", Link: change.Link})
		}
	}
	return append(offers, v.offer("end-"+string(c.Kind), c.Tenant, "target", c.ID)...)
}

// offersForCall leads to what would let a refused call through, and to a block of its key.
func (c *console) offersForCall(v *visit, call explain.Story) (offers []choice) {
	if call.Tenant == "" {
		return nil
	}
	if call.Reason == string(policy.Blocked) {
		for _, control := range call.Controls {
			if control.Status == "in_force" {
				offers = append(offers, v.offer("end-block", control.Tenant, "target", control.ID)...)
			}
		}
		return offers
	}
	var subject string
	if call.Denial != nil {
		subject = call.Denial.Subject
	}
	shared := call.Denial != nil && call.Denial.Shared
	for _, account := range c.History.Accounts(call.Tenant, v.now) {
		for _, a := range v.limitActions() {
			if account.Limit.Name == call.DeniedBy && !shared && a.suits(account.Limit) {
				offers = append(offers, v.offer(a.name, call.Tenant, "limit", call.DeniedBy, "subject", subject)...)
			}
		}
	}
	return append(offers, v.offer("block", call.Tenant, "match", call.App)...)
}

// offersForPeriod gives dates on the tenant's calendar, on which its periods start and end.
func (v *visit) offersForPeriod(tenant string, period policy.Window, zone *time.Location) []choice {
	at, before := dateOf(period.End-1, zone), dateOf(period.End, zone)
	if period.Contains(v.now) {
		at, before = "", ""
	}
	return append(v.offer("credit", tenant, "at", at), v.offer("restate", tenant, "from", dateOf(period.Start, zone), "to", before)...)
}

// offerVoids gives each imported row or event of a statement, unless it is void, the links that void it, and its whole import.
func (c *console) offerVoids(v *visit, tenant string, entries []usageEntry) error {
	var imported []string
	var times []policy.Instant
	for _, e := range entries {
		if e.Kind == "import" {
			imported, times = append(imported, e.ID), append(times, policy.InstantOf(e.Time))
		}
	}
	if len(imported) == 0 || tenant == "" || v.offer("void", tenant) == nil {
		return nil
	}
	rows, err := c.tables.RowsOfEntries(v.ctx, tenant, imported, policy.Window{Start: slices.Min(times), End: slices.Max(times) + 1})
	for i, e := range entries {
		row, found := rows[e.ID]
		if entries[i].RowID = row.ID; found && !row.Voided {
			entries[i].Offers = v.offer("void", tenant, "ids", row.ID, "only", "rows")
			if row.FromFile {
				entries[i].Offers = append(entries[i].Offers, v.offer("void-import", "", "imports", row.Stream)...)
			}
		}
	}
	return err
}
