// Package model works out bills from scratch, by the rules of the manual. It imports nothing of the product,
// keeps no state between two answers, and prices one unit or one call at a time.
//
// An answer is made in steps, each in a file of its own:
//
//	calendar.go   records             -> days and months
//	terms.go      releases, records   -> the plan in force, and each quota's windows
//	periods.go    months, terms       -> periods, and where quarters and years start
//	meter.go      a call              -> its units, or what it costs by the price table
//	control.go    overrides, resets   -> an account's room beyond its plan's cap
//	statement.go  usage, adjustments  -> each window's units, split by what allowed them
//	credit.go     grants, rollover    -> what each window draws, and what becomes of each grant
//	price.go      a period's units    -> lines of money
//	discount.go   those lines         -> what each discount takes off
//	bill.go       fees, minimums, credits, and refunds to earlier periods
//
// A new feature is a field of the facts in this file, and a rule in the step that reads it.
package model

import "math"

// Time is microseconds since 1970.
type Time int64

// The ends of time.
const (
	Beginning Time = math.MinInt64
	Never     Time = math.MaxInt64
)

// Span holds its Start, and not its End.
type Span struct{ Start, End Time }

// Holds reports whether a time is in the span.
func (s Span) Holds(at Time) bool { return s.Start <= at && at < s.End }

// Date is days since 1970.
type Date int

// Money is a decimal number. Empty is 0.
type Money string

// Unbounded is the OverageMax of an overage without a max.
const Unbounded = math.MaxInt64

// Cost is the one money meter. Its units are billionths of the currency's unit.
const Cost = "cost"

// Policy is what all tenants share.
type Policy struct {
	// Currency is that of every plan, and Digits the decimals of its minor unit.
	Currency string
	Digits   int
	// DefaultPlan may be empty.
	DefaultPlan string
	// Releases are in the order of their versions, from 1. Each has every plan.
	Releases []Release
}

// Release is a version of the policy.
type Release struct {
	Effective Time
	Plans     map[string]Plan
	// Table has the terms of the meter Cost.
	Table []Term
}

// Term prices some of a call's usage.
type Term struct {
	// Meter is what it counts. Less, unless it is empty, is a meter whose units are taken from that.
	Meter, Less string
	// Model, unless it is empty, is the value of the attribute `model` that a call must have.
	Model string
	// Above and UpTo, unless they are 0, bound the call's units of the meter `tokens`.
	Above, UpTo int64
	// Each is the price of a unit, in billionths.
	Each int64
	// Missing marks no term of a table, but the units of Meter that none prices.
	Missing bool
}

// Plan is a plan's keys.
type Plan struct {
	Name         string
	Fee, Minimum Money
	Prorate      bool
	// Period is empty for a month.
	Period string
	// Negotiable is the most that a discount takes off, in percent.
	Negotiable int64
	Quotas     []Quota
	// From is in the order of its dates.
	From []Change
}

// Change gives a plan another fee from a date on, and one of its quotas other units and another overage price.
type Change struct {
	Date  Date
	Fee   Money
	Quota string
	Units int64
	Price Price
}

// Quota is a limit's keys.
type Quota struct {
	Name string
	Shape
	Units int64
	// Model, unless it is empty, is the value of the attribute `model` that a call must have.
	Model                 string
	BorrowMax, OverageMax int64
	Repay, BillExcess     bool
	BorrowPrice, Price    Price
	// A window passes on up to RolloverMax of its allowance, to the next RolloverWindows.
	RolloverMax     int64
	RolloverWindows int
	// Adjustable is how far an override may raise the cap.
	Adjustable int64
}

// Shape is what a quota can change only at a boundary.
type Shape struct {
	Meter, Window string
	PerApp        bool
}

// Price has the Form "unit", "package", "graduated" or "volume". Without one, units are free.
// The Form "money" is a unit price for the meter Cost.
type Price struct {
	Form string
	// Tiers has one tier for a unit or a package price, and Per is then also a package's size.
	Tiers     []Tier
	BasisUsed bool
}

// Tier costs Amount for Per units. The last tier's UpTo is not read.
type Tier struct {
	UpTo, Per    int64
	Amount, Flat Money
}

// Tenant is all that is known of one tenant. Each list is in the order in which it was written.
type Tenant struct {
	Policy      *Policy
	Records     []Record
	Corrections []Correction
	Usage       []Usage
	Adjustments []Adjustment
	Amounts     []Amount
	Grants      []Grant
	Controls    []Control
	// Repaid is what each window gives up for earlier ones. That depends on when usage became known, so it is a fact.
	Repaid map[Opening]int64
}

// Record is a tenant record. An empty field stays as it was.
type Record struct {
	At                 Time
	Plan, Zone, Status string
	BillingDay         int
	// Release is the version whose `tenants` section wrote it, or 0.
	Release int
	// InUseAt is when it was written, if the tenant had usage or a close by then, and otherwise 0.
	InUseAt  Time
	Discount Discount
}

func (r Record) onlyDiscounts() bool {
	return r == Record{At: r.At, InUseAt: r.InUseAt, Discount: r.Discount}
}

// Discount replaces the tenant's if it has an ID. Expires is 0 for never.
type Discount struct {
	ID      string
	Percent int64
	Expires Time
}

// Correction puts a span under a release.
type Correction struct {
	Span
	Release int
}

// Usage is a call, an imported row, or the settlement of a call.
type Usage struct {
	// At is when the call was made, and Reported when this was.
	At, Reported Time
	App, Model   string
	Units        map[string]int64
	// Estimate is what a settled call had been charged for.
	Estimate map[string]int64
	// Name, unless it is empty, is shared by the repeats of which a window counts the first to be reported.
	Name string
	Void bool
}

// Adjustment is a top-up or a usage correction. Add one with Tenant.Adjust.
type Adjustment struct {
	At Time
	Account
	Granted, Used int64
	// entered is where it went when it was entered.
	entered place
}

// Amount is a debit or, below 0, a credit.
type Amount struct {
	At    Time
	ID    string
	Money Money
}

// Grant is a lasting grant. One that does not expire has the End Never.
type Grant struct {
	ID string
	Account
	// Meter is what the quota counted when the grant was made.
	Meter string
	Span
	Units int64
	Paid  Money
	// Void takes it out, though its start and its end still begin new terms.
	Void bool
}

// Account is a quota, or one app's part of it.
type Account struct{ Quota, App string }

// Opening names an account's window by its start.
type Opening struct {
	Account
	Start Time
}

// Books are a tenant's facts, worked out.
type Books struct {
	*Tenant
	// Periods follow each other without a gap.
	Periods []Period
	months  []month
	// countings has those of "quarter" and of "year", in order.
	countings map[string][]counting
	days      []day
	// records are in the order in which they apply, and terms in that of time.
	records []Record
	terms   []*Terms
	windows map[Window][]charge
	// order lists the windows.
	order []Window
	// rolling has each quota's rollovers, once they have been asked for.
	rolling map[string]map[Span]rollover
}

// Work works out the books for a span, which must hold all the usage.
func (t *Tenant) Work(span Span) *Books {
	b := &Books{Tenant: t, countings: map[string][]counting{}, rolling: map[string]map[Span]rollover{}}
	b.sortRecords()
	b.listDays(span)
	b.listTerms()
	b.listCounts()
	b.listPeriods()
	b.listCountings("quarter")
	b.listCountings("year")
	b.listCharges()
	return b
}
