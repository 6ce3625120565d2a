// Package explain puts a recorded decision, or another entry, into plain words, for the command and the console alike.
package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"quotaledger/internal/balances"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

// Line is one thing to know about an entry.
type Line struct{ Topic, Text string }

// counterSources each speak of at least one of the call's limits: an entry has only the highest of their sources.
var counterSources = map[string]string{
	"none":      "no count was needed",
	"local":     "local: the enforcer's own count, for a limit with scope: local",
	"cache":     "cache: what the enforcer remembered, without asking Redis for this call",
	"lease":     "lease: units that the enforcer had taken from Redis ahead of need",
	"redis":     "redis: asked for this call",
	"allowance": "allowance: the enforcer's own rules, because Redis gave no count that it could use",
}

var chargedNothing = Line{"Charged", "nothing"}

var outcomes = map[string]string{
	"unsettled": "the ledger has no settlement, so the call is charged its estimate",
	"settled":   "settled with its real usage",
	"estimated": "settled with an estimate, since its real usage was not known",
	"corrected": "corrected to its real usage, which the charges below leave out",
	"failed":    "failed, so every quota was refunded",
	"expired":   "settled after its ticket had expired, so no part of its estimate was refunded",
}

// Lines tells the story. It quotes whatever a caller wrote, so that it cannot pass for a line of the answer.
func (s Story) Lines() []Line {
	d := s.Decision
	var lines []Line
	say := func(topic, format string, args ...any) {
		lines = append(lines, Line{topic, fmt.Sprintf(format, args...)})
	}
	say("Decision", "%s, at %s, by enforcer %q in region %q", d.ID, d.Time.Format(time.RFC3339Nano), d.Enforcer, d.Region)
	say("Call", "%s", describeCall(d))
	switch {
	case d.Allowed && d.Repeat:
		say("Answer", "allowed, as a repeat of an idempotency key, which is charged once")
	case d.Allowed:
		say("Answer", "allowed")
	case d.Reason == string(policy.Blocked):
		say("Answer", "denied (%s) by block %q", d.Reason, d.DeniedBy)
	case d.DeniedBy != "":
		say("Answer", "denied (%s) by limit %q: %s", d.Reason, d.DeniedBy, reasons[d.Reason])
	default:
		say("Answer", "denied (%s): %s", d.Reason, reasons[d.Reason])
	}
	if d.Calls > 1 {
		say("Folded", "this entry stands for %d such denials before its time, because the journal was nearly full; any numbers are those of the last", d.Calls)
	}
	lines = append(lines, s.denialLines()...)
	if d.QueuedMillis > 0 {
		say("Queued", "%d ms for limit %q", d.QueuedMillis, d.QueuedBy)
	}
	// A call may be refused before its limits are looked at, and a folded entry lists none.
	if len(d.Limits) > 0 {
		say("Limits", "%s", strings.Join(d.Limits, ", "))
	}
	lines = append(lines, s.Controls.lines()...)
	if len(d.ShadowDeniedBy) > 0 {
		say("Shadow", "would have been denied by %s", strings.Join(d.ShadowDeniedBy, ", "))
	}
	if len(d.SoftExceeded) > 0 {
		say("Soft", "passed %s", strings.Join(d.SoftExceeded, ", "))
	}
	if d.Degraded {
		say("Degraded", "at least one limit was decided without Redis; `quotaledger outages` lists such times")
	}
	say("Counts", "%s", counterSources[d.CounterSource])
	if r := d.Release; r != nil {
		say("Release", "%d, by %q, in force from %s: %q", d.PolicyVersion, r.Author, r.EffectiveAt.Format(time.RFC3339), r.Reason)
	} else if d.PolicyVersion != 0 {
		say("Release", "%d", d.PolicyVersion)
	}
	if s.Settlement != nil {
		say("Outcome", "%s", describeSettlement(s.Settlement))
	}
	if len(d.Charges) == 0 {
		lines = append(lines, chargedNothing)
	}
	for _, c := range d.Charges {
		topic := "Charged"
		if c.Kind == "settlement" {
			topic = "Settled"
		}
		account := ledger.Account{Tenant: c.Tenant, Limit: c.Limit, Subject: c.Subject}
		say(topic, "%s to %s", describeUnits(c.Units, c), describeWindow(account, c.WindowStart, c.WindowEnd))
		say("Statement", "%s", describeStatement(c.Statement))
	}
	return lines
}

func describeSettlement(s *tables.Settlement) string {
	text := outcomes[s.Outcome]
	if s.Outcome != "unsettled" && s.Outcome != "failed" {
		text += ": " + strings.Join(describeUsage(s.Usage), ", ")
	}
	if s.Actor != "" {
		text += fmt.Sprintf("; by %q: %q", s.Actor, s.Reason)
	}
	return text
}

func describeWindow(account ledger.Account, start, end time.Time) string {
	return fmt.Sprintf("%s, in the window from %s to %s", account, start.Format(time.RFC3339), end.Format(time.RFC3339))
}

func describeStatement(s clickhouse.Statement) string {
	state := "not yet final"
	if s.Final {
		state = fmt.Sprintf("final at revision %d", s.Revision)
	}
	text := func(units int64) string { return figure(units, s.Currency) }
	included := text(s.Included) + " included"
	if s.Credited != 0 {
		included += " (" + text(s.Credited) + " by lasting grants)"
	}
	return fmt.Sprintf("%s used of an allowance of %s: %s, %s borrowed, %s overage, %s excess; as it stands now, %s",
		text(s.Used), text(policy.Terms{Quota: s.Quota}.Allowance(s.Granted, s.Repaid)), included, text(s.Borrowed), text(s.Overage), text(s.Excess), state)
}

func describeUnits(units int64, of clickhouse.Charge) string {
	if currency := of.Statement.Currency; currency != "" {
		return figure(units, currency) + " of " + of.Meter
	}
	return figure(units, "") + " " + of.Meter
}

// figure writes a limit's units, which are money if the limit has a currency.
func figure(units int64, currency string) string {
	return strings.TrimSpace(balances.Amount(units, currency).String() + " " + currency)
}

func describeCall(d clickhouse.Decision) string {
	var parts []string
	for _, field := range [][2]string{{"tenant", d.Tenant}, {"plan", d.Plan}, {"app", d.App}, {"method", d.Method}, {"endpoint", d.Endpoint}, {"trace", d.TraceID}} {
		if field[1] != "" {
			parts = append(parts, fmt.Sprintf("%s %q", field[0], field[1]))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(d.Attributes)) {
		parts = append(parts, fmt.Sprintf("%s %q", key, d.Attributes[key]))
	}
	return strings.Join(append(parts, describeUsage(d.Usage)...), ", ")
}

func describeUsage(usage map[string]int64) (parts []string) {
	for _, meter := range slices.Sorted(maps.Keys(usage)) {
		parts = append(parts, fmt.Sprintf("%d of %q", usage[meter], meter))
	}
	return parts
}
