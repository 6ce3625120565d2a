package explain

import (
	"fmt"
	"strings"
	"time"

	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// reasons must each be true of every denial that has it, whatever its numbers.
var reasons = map[string]string{
	"rate":           "the rate had no room for it",
	"concurrency":    "no slot was free for it",
	"quota":          "too little of the quota was left",
	"queue_timeout":  "it waited in a queue, and its time ran out",
	"suspended":      "the tenant was suspended or closed",
	"blocked":        "a block matched it",
	"unknown_tenant": "the enforcer knew of no plan for the tenant",
	"no_policy":      "the enforcer had no release in force",
	"unpriced":       "its money meter had no price for some of the usage",
	"unavailable":    "the enforcer could not use the limit's count, and could not admit the call without it",
}

// Denial says what the reason of a denial means.
func Denial(reason string) string { return reasons[reason] }

// causes are those of the view `denials`, but for a limit that had too little left.
var causes = map[string]string{
	"queue":     "other calls were waiting in the limit's queue, so its count was not asked for",
	"risk":      "its risk was high, and such a call is never admitted without a count from Redis",
	"expired":   "the enforcer had been without Redis for longer than the call's risk allows",
	"allowance": "without Redis, the enforcer could admit only its own allowance of the quota",
	"share":     "without Redis, the enforcer could admit only its own share of the limit",
	"fault":     "the enforcer could not keep a count of its own, in memory or on disk",
}

var scopes = map[string]string{"region": " in this region", "enforcer": " at this enforcer"}

// deniedByCount reports whether a rate, a concurrency or a quota refused the call.
func (s Story) deniedByCount() bool {
	return !s.Allowed && s.DeniedBy != "" && s.Reason != string(policy.Blocked) && s.Reason != string(policy.Unpriced)
}

// denialLines tell the numbers that refused the call, and then the statement of that window as it stands.
func (s Story) denialLines() (lines []Line) {
	n, r := s.Denial, s.Refusal
	switch {
	case !s.deniedByCount():
		return nil
	case s.sharedDenial:
		return []Line{{"Numbers", "the limit is shared with other tenants, so its numbers are not shown"}}
	case n != nil:
		lines = numberLines(n, ledger.Account{Tenant: s.Tenant, Limit: s.DeniedBy, Subject: n.Subject})
	default:
		if r != nil {
			lines = []Line{{"Denied by", describeWindow(ledger.Account{Tenant: r.Tenant, Limit: r.Limit, Subject: r.Subject}, r.WindowStart, r.WindowEnd)}}
		}
		lines = append(lines, Line{"Numbers", "not recorded: an enforcer or a recorder of an earlier release wrote this entry"})
	}
	if r != nil {
		lines = append(lines, Line{"Statement", describeStatement(r.Statement)})
	}
	return lines
}

func numberLines(n *tables.Denial, account ledger.Account) []Line {
	if n.Shared {
		account.Tenant = ""
	}
	lines := []Line{{"Denied by", describeLimit(n, account)}}
	if cause := causes[n.Cause]; cause != "" {
		lines = append(lines, Line{"Because", cause})
	}
	lines = append(lines, Line{"Numbers", describeNumbers(n)})
	if parts := describeCap(n); parts != "" {
		lines = append(lines, Line{"Cap", parts})
	}
	return lines
}

// unitsOf writes a number of what the limit counts.
func unitsOf(n *tables.Denial, units int64) string {
	switch {
	case n.Currency != "":
		return figure(units, n.Currency)
	case n.Meter != "":
		return figure(units, "") + " " + n.Meter
	case units == 1:
		return "1 slot"
	}
	return figure(units, "") + " slots"
}

func describeLimit(n *tables.Denial, account ledger.Account) string {
	switch {
	case n.WindowStart != nil:
		return describeWindow(account, *n.WindowStart, *n.WindowEnd)
	case n.PeriodSeconds > 0:
		period := time.Duration(n.PeriodSeconds * float64(time.Second)).Round(time.Millisecond)
		return fmt.Sprintf("%s, a rate of %s in %s", account, unitsOf(n, n.Size), period)
	}
	return fmt.Sprintf("%s, with %s", account, unitsOf(n, n.Size))
}

func describeNumbers(n *tables.Denial) string {
	text := "the call asked for " + unitsOf(n, n.Asked)
	if n.Asked == 0 {
		text = "the call needed something to be left"
	}
	if n.Remaining != nil {
		if text += ", with " + figure(*n.Remaining, n.Currency) + " left"; n.Cause == "allowance" {
			text += " of that allowance"
		}
	}
	if n.Used == nil {
		return text + "; how much of the limit was used is not known"
	}
	count := fmt.Sprintf("%s of %s used%s", figure(*n.Used, n.Currency), figure(*n.Cap, n.Currency), scopes[n.Scope])
	if n.SeenAt != nil {
		return fmt.Sprintf("%s; Redis last said %s, at %s, and what was used after that is not known", text, count, n.SeenAt.Format(time.RFC3339))
	}
	if text += "; the enforcer saw " + count; n.Asked > *n.Cap {
		text += ", so the call would not have fitted even with nothing used"
	}
	return text
}

// describeCap lists what a quota's cap was worked out from, unless that was the quota alone.
func describeCap(n *tables.Denial) string {
	if n.WindowStart == nil || n.Cap == nil {
		return ""
	}
	var parts []string
	add := func(units int64, format string) {
		if units != 0 {
			parts = append(parts, fmt.Sprintf(format, figure(units, n.Currency)))
		}
	}
	add(n.Granted, "%s of top-ups")
	add(n.Credited, "%s of credit")
	add(n.Repaid, "less %s repaid")
	add(n.BorrowMax, "up to %s borrowed")
	if (policy.Terms{OverageMax: n.OverageMax}).UnboundedOverage() {
		parts = append(parts, "any overage")
	} else {
		add(n.OverageMax, "up to %s of overage")
	}
	if len(parts) == 0 && *n.Cap == n.Size {
		return ""
	}
	text := strings.Join(append([]string{"a quota of " + figure(n.Size, n.Currency)}, parts...), ", ")
	return fmt.Sprintf("%s%s, from %s", figure(*n.Cap, n.Currency), scopes[n.Scope], text)
}
