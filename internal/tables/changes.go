package tables

import (
	"context"
	"strings"
	"time"

	"quotaledger/internal/tables/chsql"
	"quotaledger/policy"
)

// Change is one thing that a person or a program changed. What does not apply to its Kind is zero.
type Change struct {
	Time                  time.Time
	Kind, Actor, Approver string
	Tenant, Reason        string
	// ID is the one that the caller chose.
	ID string
	// Version is the release that the change is, or came with, or whose prices it names.
	Version uint32
	// Detail holds no amount, unless it is the description of a write that needed approval.
	Detail         string
	Limit, Subject string
	// Units are billionths if there is a Currency.
	Units    int64
	Currency string
	// Amount is what is credited, debited or paid, as ClickHouse writes a decimal.
	Amount, AmountCurrency string
	Expires                policy.Instant
	// First and Last are the earliest and the latest instant whose charges the change bears on.
	First, Last policy.Instant
}

// changeColumns are in the order of Change's fields, each with its value where it does not apply.
var changeColumns = [][3]string{
	{"time", "DateTime64(6, \\'UTC\\')"}, {"kind", "String"}, {"actor", "String"}, {"approver", "String", "''"},
	{"tenant", "String", "''"}, {"reason", "String"}, {"id", "String", "''"}, {"version", "UInt32", "0"}, {"detail", "String", "''"},
	{"limit", "String", "''"}, {"subject", "String", "''"}, {"units", "Int64", "0"}, {"currency", "String", "''"},
	{"amount", "String", "''"}, {"amount_currency", "String", "''"}, {"expires", "Int64", "0"}, {"first", "Int64", "0"}, {"last", "Int64", "0"},
}

// changeValues has an expression for some of changeColumns. Where it has none for `time`, `kind`, `actor` or
// `reason`, the source's column of that name is meant.
type changeValues map[string]string

// from selects changes. Their columns have a prefix, so that they hide none of the source's.
func (values changeValues) from(source string) string {
	columns := make([]string, len(changeColumns))
	for i, c := range changeColumns {
		value := values[c[0]]
		if value == "" {
			if value = c[2]; value == "" {
				value = c[0]
			}
		}
		columns[i] = "CAST(" + value + ", '" + c[1] + "') AS c_" + c[0]
	}
	return "SELECT " + strings.Join(columns, ", ") + " FROM " + source
}

func microsOf(column string) string { return "ifNull(toUnixTimestamp64Micro(" + column + "), 0)" }

const (
	endOfTime = `toUnixTimestamp64Micro(toDateTime64('2200-01-01', 6, 'UTC'))`
	// recordedAt is when an entry was written, which may be long after its time.
	recordedAt = `fromUnixTimestamp64Milli(toUnixTimestamp64Milli(time) - lead_ms, 'UTC')`

	// recordParts are the words, or '', for each thing but a discount that a row of tenant_records can set.
	recordParts = `if(plan = '', '', concat('plan ', plan)), toString(status), if(timezone = '', '', concat('time zone ', timezone)),
		if(billing_day = 0, '', concat('billing day ', toString(billing_day))), if(home = '', '', concat('home ', home))`
	recordDetail = `arrayStringConcat(arrayFilter(part -> part != '', [` + recordParts + `,
		if(discount_id = '' OR NOT {money:Bool}, '', concat('a discount of ', toString(toDecimal64(discount_millionths, 4) / 10000), '%'))]), ', ')`
	recordKind = `multiIf(plan != '', 'plan change', discount_id != '' AND status = '' AND timezone = '' AND billing_day = 0 AND home = '', 'discount', 'tenant record')`

	// correctingWrites are the voids, restatements and corrections of calls that were given an id. A grant's void is among the adjustments.
	correctingWrites = `(SELECT *, ifNull(decided_at, asked_at) AS made_at, if(approver = '', actor, concat(actor, ', approved by ', approver)) AS made_by FROM writes
		WHERE kind IN ('void', 'restatement', 'call correction') AND status IN ('begun', 'recorded') AND NOT startsWith(description, 'a void of the grants'))`
	// correctingEntries has what those wrote, and also what a command with no id did, or a biller by itself.
	correctingEntries = `(SELECT tenant, toString(actor) AS made_by, toString(actor_reason) AS made_for, min(` + recordedAt + `) AS made_at,
			min(time) AS earliest, max(time) AS latest, uniqExactIf(seq, kind = 'void') AS voided, anyIf(reference, kind = 'settlement') AS corrected
		FROM entries WHERE actor != '' AND kind IN ('void', 'restatement', 'settlement') AND ` + ofWantedTenant + ` GROUP BY tenant, stream, actor, actor_reason)`
	// An entry does not name its write. It is taken for that of the same actor and reason from the hour before, or from
	// the next minute, since clocks differ. So correctingKeys has each minute in which a write's first entry may fall.
	correctingKeys = `(SELECT tenant, made_by, reason, ` + madeMinute + ` + arrayJoin(range(62)) - 1 FROM ` + correctingWrites + `)`
	madeMinute     = `toInt64(toRelativeMinuteNum(made_at))`
)

// changeSources are the same for every list of changes.
var changeSources = []string{
	changeValues{
		"time": "published_at", "kind": `multiIf(verdict != '', 'verdict of the trial, as release', restores > 0, 'rollback, as release', 'release')`,
		"actor": "author", "approver": "approver", "version": "version",
	}.from("releases"),
	changeValues{
		"time": "signed_at", "kind": recordKind, "actor": `if(actor = '', signed_by, concat(actor, ', with the key ', signed_by))`, "tenant": "tenant",
		"id": `if({money:Bool} AND discount_id != '', discount_id, id)`, "expires": `if({money:Bool}, ` + microsOf("discount_expires_at") + `, 0)`,
		"detail": recordDetail, "first": microsOf("time"), "last": endOfTime,
	}.from(`(SELECT * FROM tenant_records FINAL WHERE policy_version = 0 AND ` + ofWantedTenant + ` ORDER BY log_offset, place
		LIMIT 1 BY tenant, id, if(id = '', toString((time, plan, timezone, billing_day, status, home, repeats, discount_id, discount_millionths, discount_expires_at)), ''))`),
	changeValues{
		"time": "recorded_at", "kind": `multiIf(kind = 'grant', 'top-up', kind = 'usage', 'usage correction', kind)`, "tenant": "tenant", "id": "id",
		"limit": "limit_name", "units": "granted + usage", "currency": "currency",
		"amount":          `toString(multiIf(limit_name = '', amount, {money:Bool}, paid, toDecimal128(0, 4)))`,
		"amount_currency": `multiIf(limit_name = '', currency, {money:Bool}, paid_currency, '')`,
		"expires":         microsOf("expires_at"), "first": microsOf("time"), "last": `if(decision_id = '', ` + endOfTime + `, ` + microsOf("time") + `)`,
	}.from("adjustments"),
	changeValues{
		"time": "starts_at", "tenant": "tenant", "id": "id", "limit": "limit_name", "subject": "subject", "units": "units", "currency": "currency",
		"detail":  `arrayStringConcat(arrayMap((k, v) -> concat(k, '=', v), mapKeys(match), mapValues(match)), ', ')`,
		"expires": microsOf("expires_at"),
	}.from("control_states"),
	changeValues{
		"time": "assumeNotNull(ended_at)", "kind": `concat('end of ', kind)`, "actor": "ended_by", "reason": "end_reason", "tenant": "tenant", "id": "id",
		"limit": "limit_name", "subject": "subject",
	}.from("control_states WHERE ended_at IS NOT NULL"),
	changeValues{
		"time": "made_at", "actor": "made_by", "tenant": "tenant", "id": "id", "detail": `concat(description, if(status = 'begun', ' (not finished)', ''))`,
	}.from(correctingWrites),
	changeValues{
		"time": "signed_at", "kind": `'price correction, to release'`, "actor": `if(actor = '', signed_by, actor)`, "tenant": "tenant", "version": "policy_version",
		"first": microsOf("span_start"), "last": microsOf("span_end") + " - 1",
	}.from("price_corrections"),
	changeValues{
		"time": "asked_at", "kind": `'request for approval'`, "tenant": "tenant", "id": "id",
		"detail": `concat(description, '; worth ', worth, multiIf(status = 'pending', '; waiting', status = 'expired', '; expired', ''))`,
	}.from("approvals"),
	changeValues{
		"time": "assumeNotNull(decided_at)", "kind": `if(status = 'rejected', 'rejection', 'approval')`, "actor": "approver", "reason": "approver_reason",
		"tenant": "tenant", "id": "id", "detail": `concat(description, '; asked for by ', actor)`,
	}.from("approvals WHERE decided_at IS NOT NULL"),
	changeValues{"kind": `'abandonment'`, "detail": `concat('stream ', stream)`}.from("abandonments"),
	changeValues{"kind": `'retirement'`, "detail": `concat('region ', region)`}.from("retirement_records FINAL"),
	changeValues{"tenant": "tenant", "detail": "detail"}.from("actions"),
}

// tenantChangeSources have one tenant's part of the changes that are to many: releases, imports and events.
var tenantChangeSources = []string{
	changeValues{
		"time": "published_at", "kind": `concat(` + recordKind + `, ', by release')`, "actor": "author", "approver": "approver", "reason": "published_for",
		"tenant": "tenant", "version": "policy_version", "detail": recordDetail, "first": microsOf("time"), "last": endOfTime,
	}.from(`(SELECT * FROM tenant_records FINAL WHERE policy_version > 0 AND tenant = {tenant:String}) AS records
		JOIN (SELECT version AS policy_version, published_at, author, approver, reason AS published_for FROM release_records FINAL WHERE stage = 'live') AS live USING policy_version`),
	changeValues{
		"time": "made_at", "kind": `if(position(file, '/') > 0, 'events', 'import')`, "tenant": "{tenant:String}",
		"detail": `concat(file, ', as stream ', stream, '; rows of this tenant: ', toString(taken))`, "first": microsOf("earliest"), "last": microsOf("latest"),
	}.from(`(SELECT toString(e.stream) AS stream, uniqExact(seq) AS taken, min(time) AS earliest, max(time) AS latest, min(` + recordedAt + `) AS made_at
			FROM entries AS e WHERE tenant = {tenant:String} AND kind = 'import' GROUP BY e.stream, toDate(` + recordedAt + `)) AS taken_rows
		LEFT JOIN (SELECT stream, file, actor, reason FROM imports) AS files USING stream`),
}

var entryChanges = changeValues{
	"time": "made_at", "kind": `multiIf(voided > 0, 'void', corrected != '', 'call correction', 'restatement')`, "actor": "made_by", "reason": "made_for",
	"tenant": "tenant", "detail": `multiIf(voided > 0, concat('rows: ', toString(voided)), corrected != '', concat('call ', corrected), '')`,
	"first": microsOf("earliest"), "last": microsOf("latest"),
}.from(correctingEntries)

// ChangeSearch picks changes. Its zero value picks all that do not concern money.
type ChangeSearch struct {
	// Tenant picks the changes to one tenant, with the blocks and the price corrections that are for all.
	Tenant string
	// WithMoney adds credits, debits, discounts, approvals and dismissed dead letters, whose reasons concern money, and what was paid for a grant.
	WithMoney bool
	// At picks those that were made at one instant.
	At policy.Instant
}

// Changes lists the changes that a search picks, latest first.
func (t Tables) Changes(ctx context.Context, s ChangeSearch, page Page) ([]Change, error) {
	if s.At != 0 {
		return t.changes(ctx, s, entryChanges, `c_time = `+from, startingAt(s.At), page)
	}
	// A write with an id is listed in place of its entries, unless it is to many tenants and the search is for one.
	return t.changes(ctx, s, entryChanges+` WHERE (tenant, made_by, made_for, `+madeMinute+`) NOT IN `+correctingKeys+`
		AND ({tenant:String} != '' OR ('', made_by, made_for, `+madeMinute+`) NOT IN `+correctingKeys+`)`, `true`, nil, page)
}

// ChangesToCharges lists the changes that bear on a tenant's charges before one instant and were made from another on,
// and also those that have one of some ids. The latest come first.
func (t Tables) ChangesToCharges(ctx context.Context, tenant string, madeFrom, chargedBefore policy.Instant, ids []string, most int) ([]Change, error) {
	return t.changes(ctx, ChangeSearch{Tenant: tenant, WithMoney: true}, entryChanges,
		`c_last > 0 AND (c_time >= `+from+` AND c_first < {to:Int64} OR c_id != '' AND has({ids:Array(String)}, c_id))`,
		between(policy.Window{Start: madeFrom, End: chargedBefore}).With("ids", ids), Page{Rows: most})
}

func (t Tables) changes(ctx context.Context, s ChangeSearch, entries, where string, p chsql.Params, page Page) ([]Change, error) {
	sources := append([]string{entries}, changeSources...)
	if s.Tenant != "" {
		sources = append(sources, tenantChangeSources...)
	}
	return list(ctx, t, "read changes", `SELECT * FROM (`+strings.Join(sources, "\nUNION ALL\n")+`)
		WHERE ({tenant:String} = '' OR c_tenant = {tenant:String} OR c_tenant = '' AND c_kind IN ('block', 'end of block', 'price correction, to release'))
			AND ({money:Bool} OR c_kind NOT IN ('credit', 'debit', 'discount', 'request for approval', 'approval', 'rejection', 'dismissal'))
			AND `+where+` ORDER BY c_time DESC, c_kind, c_tenant, c_id, c_detail`,
		p.With("tenant", s.Tenant).With("money", s.WithMoney), page, func(c *Change) []any {
			return []any{
				&c.Time, &c.Kind, &c.Actor, &c.Approver, &c.Tenant, &c.Reason, &c.ID, &c.Version, &c.Detail, &c.Limit, &c.Subject, &c.Units, &c.Currency,
				&c.Amount, &c.AmountCurrency, (*int64)(&c.Expires), (*int64)(&c.First), (*int64)(&c.Last),
			}
		})
}
