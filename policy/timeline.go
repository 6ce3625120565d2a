package policy

import (
	"cmp"
	"math"
	"slices"
)

// never follows every instant.
const never Instant = math.MaxInt64

// datedRecord is a record with the instant from which it applies.
type datedRecord struct {
	record
	from Instant
}

// dated returns a tenant's records in the order in which they apply. One that a release implies applies
// from when that release does, so those of the first release also govern earlier usage. At the same
// instant the tenant's own record comes last, and so wins.
func (rs *releases) dated(records []record) []datedRecord {
	dated := make([]datedRecord, 0, len(records))
	for _, r := range records {
		if r.release == 0 {
			dated = append(dated, datedRecord{r, r.at})
		} else if i, known := rs.index(r.release); known {
			dated = append(dated, datedRecord{r, rs.starts[i]})
		}
	}
	slices.SortStableFunc(dated, func(a, b datedRecord) int {
		// Release 0 wraps around, and so sorts last.
		return cmp.Or(cmp.Compare(a.from, b.from), cmp.Compare(a.release-1, b.release-1))
	})
	return dated
}

// tenantState is the result of applying a tenant's records in order.
type tenantState struct {
	listing
	// ownPlan says that the plan came from a record of the tenant's own, not from a release.
	ownPlan bool
	// planSince is the earliest date of the records that have named the plan since it last changed.
	planSince Instant
}

func (s *tenantState) apply(r record) {
	change := r.change.Value()
	if change.Status == Unlisted {
		if !s.ownPlan {
			s.Plan = ""
		}
		return
	}
	if change.Discount.ID != "" {
		s.Discount = change.Discount
	}
	if change.Plan != "" {
		if change.Plan != s.Plan || r.at < s.planSince {
			s.planSince = r.at
		}
		s.Plan, s.ownPlan = change.Plan, r.release == 0
	}
	s.Timezone, s.BillingDay = cmp.Or(change.Timezone, s.Timezone), cmp.Or(change.BillingDay, s.BillingDay)
	s.Status, s.Home = cmp.Or(change.Status, s.Status), cmp.Or(change.Home, s.Home)
	if s.Home == anyHome {
		s.Home = ""
	}
}

// segment is a span of time in which nothing about a tenant changes.
type segment struct {
	Window
	release *Release
	// shared says that the live release has limits across tenants. Those come from the live release
	// even for a tenant in a canary.
	shared bool
	status Status
	home   string
	// discount is the one that the records give, whatever the plan allows.
	discount Discount
	// anchor is the number of the month from which the plan's periods are counted.
	anchor int
	// recounts says that this count of periods starts with the segment.
	recounts bool
	contract
}

// contract is the plan that a tenant is on, as one release defines it.
type contract struct {
	version uint32
	policy  *Policy
	// plan is nil for an unknown tenant without a default plan, and for the shared limits.
	plan   *Plan
	limits *limitSet
	// known says that a record names the plan; otherwise it is the default plan, with no fee.
	known bool
	// planSince is when a record put the tenant on the plan.
	planSince Instant
}

// timeline is all that the releases and records say of one tenant. Its segments cover all time,
// unless there is no release.
type timeline struct {
	calendar
	segments []segment
	// periods is nil if no segment's release has a span longer than a month.
	periods cycles
}

func (h *History) timelineOf(name string) timeline {
	name = Normalize(name)
	return h.recentOf(h.releases.Load(), h.tenant(name), name).timeline
}

func (h *History) timeline(rs *releases, t *tenant, name string) timeline {
	records, corrections := rs.dated(t.records), withCorrections(t.corrections(), rs.corrections...)
	line, boundaries := timeline{calendar: calendarOf(records)}, grantBoundaries(t.grants())
	listedAs := name
	if len(t.records) == 0 {
		listedAs = "" // The timeline serves other unknown tenants too.
	}
	var (
		s       tenantState
		current int
		// billed is the latest segment with a currency.
		billed segment
	)
	for at := beginning; at != never && len(rs.list) > 0; {
		for ; len(records) > 0 && records[0].from <= at; records = records[1:] {
			s.apply(records[0].record)
		}
		for current+1 < len(rs.starts) && rs.starts[current+1] <= at {
			current++
		}
		next := segment{Window: Window{at, never}, release: rs.list[current], status: s.Status, home: s.Home}
		if len(records) > 0 {
			next.End = records[0].from
		}
		for len(boundaries) > 0 && boundaries[0] <= at {
			boundaries = boundaries[1:]
		}
		if len(boundaries) > 0 {
			next.End = min(next.End, boundaries[0])
		}
		if current+1 < len(rs.starts) {
			next.End = min(next.End, rs.starts[current+1])
		}
		if next.discount = s.Discount.at(at); next.discount.Expires != 0 {
			next.End = min(next.End, next.discount.Expires)
		}
		next.shared = next.release.Policy.shared != nil
		if t == &h.shared {
			next.contract = contract{version: next.release.Version, limits: next.release.Policy.shared}
		} else {
			rs.applyCanary(&next, name, s.Plan)
			rs.applyCorrections(&next, corrections, s.Plan)
			next.contract = next.release.contract(s.Plan)
			next.planSince = s.planSince
		}
		// A period has one currency, so a plan in another waits for the month's end, where it starts a period.
		if code := next.currency(); code != "" && billed.currency() != "" && code != billed.currency() {
			if boundary := line.month(line.day(billed.End - 1)).End; boundary > at {
				next.contract, next.End = line.segments[len(line.segments)-1].contract, min(next.End, boundary)
			}
		}
		next.applyDates(line.calendar, listedAs)
		if next.known && next.currency() != "" {
			billed = next
		}
		line.segments = append(line.segments, next)
		at = next.End
	}
	line.addPeriods()
	return line
}

// contract leaves the limits to segment.applyDates.
func (r *Release) contract(planName string) contract {
	c := contract{version: r.Version, policy: r.Policy, plan: r.Policy.plans[planName]}
	if c.known = c.plan != nil; !c.known {
		c.plan = r.Policy.plans[r.Policy.DefaultPlan]
	}
	return c
}

func (c contract) currency() string {
	if c.plan == nil {
		return ""
	}
	return c.plan.Currency
}

// index returns the place of the segment that holds an instant.
func (line timeline) index(at Instant) int {
	i, found := slices.BinarySearchFunc(line.segments, at, func(s segment, at Instant) int { return cmp.Compare(s.Start, at) })
	if found {
		return i
	}
	return i - 1
}

func (s *segment) terms(l *Limit) Terms {
	return Terms{
		Since: max(0, s.Start), PolicyVersion: s.version, Plan: s.planName(),
		Quota: l.Units, BorrowMax: l.BorrowMax, Repay: l.Repay, OverageMax: l.OverageMax,
	}
}

// reshaping says how a quota changes over from one shape (its meter, `per` keys and window) to another.
// Before boundary the old limit stays in force with its terms, and no window of the new one starts
// earlier.
type reshaping struct {
	boundary Instant
	old      *Limit
	terms    Terms
	// oldBoundary is where the old limit's own windows began.
	oldBoundary Instant
}

// reshaping follows a quota through the segments up to and including the last one given.
func (line timeline) reshaping(name string, last int) reshaping {
	r := reshaping{boundary: beginning, oldBoundary: beginning}
	var previous *segment
	for i := range line.segments[:last+1] {
		s := &line.segments[i]
		l := s.limits.find(name)
		if !l.isQuota() {
			continue
		}
		next := r
		if r.old != nil && !r.old.sameShape(l) {
			// A lifetime has no next boundary, and a tenant's first plan is not a change.
			next.boundary = s.Start
			if r.old.Window != Lifetime && (previous.known || !s.known) {
				then, unit := line.today(previous.End-1), r.old.Window
				// A quota must not outlast its plan by a year.
				if unit.Months() > 1 {
					unit = Month
				}
				next.boundary = then.window(unit, previous.End-1).End
			}
			if r.old.Window.Splits() {
				next.boundary = line.firstSplit(previous.End, next.boundary)
			}
		}
		if i == last {
			return next
		}
		if next.boundary < s.End {
			r = reshaping{next.boundary, l, s.terms(l), next.boundary}
		}
		previous = s
	}
	return r
}

// Span is a run of a period's days under one plan with one fee, minimum and discount.
type Span struct {
	FirstDay, EndDay Day
	// Version is the release in force at the span's end, and Plan is that release's.
	Version uint32
	Plan    *Plan
	// Fees is false for an unknown tenant on the default plan, and after a tenant closed.
	Fees bool
	// FullDays is the number of days that the plan's fee and minimum are for.
	FullDays int
	// Discount is the tenant's, as far as the plan allows it.
	Discount Discount
}

// Period returns the tenant's period that holds an instant. Periods cover all time, without gaps.
func (h *History) Period(tenant string, at Instant) Period {
	line := h.periodsOf(tenant)
	return line.period(line.day(at))
}

// PeriodOfDay returns the tenant's period that holds one of its days.
func (h *History) PeriodOfDay(tenant string, day Day) Period { return h.periodsOf(tenant).period(day) }

// Day returns the tenant's day that holds an instant, and its span.
func (h *History) Day(tenant string, at Instant) (Day, Window) {
	c := h.calendarOf(tenant)
	day := c.day(at)
	return day, c.dayWindow(day)
}

func (h *History) calendarOf(tenant string) calendar {
	return calendarOf(h.releases.Load().dated(h.tenant(Normalize(tenant)).records))
}

// Spans divides a period by plan. A day belongs to the plan in force at its end, and the day on
// which a tenant closes is the last with fees. Days without a plan are left out.
func (h *History) Spans(tenant string, period Period) []Span {
	line := h.timelineOf(tenant)
	var spans []Span
	for day := period.FirstDay; day < period.EndDay && len(line.segments) > 0; day++ {
		w := line.dayWindow(day)
		morning, evening := line.segments[line.index(w.Start)], line.segments[line.index(w.End-1)]
		if evening.plan == nil {
			continue
		}
		span := line.span(&evening, day)
		span.Fees = evening.known && (morning.status != Closed || evening.status != Closed)
		if last := len(spans) - 1; last >= 0 && spans[last].continuesInto(span) {
			span.FirstDay, spans = spans[last].FirstDay, spans[:last]
		}
		spans = append(spans, span)
	}
	return spans
}

// SpanAt returns the day that holds an instant, as it would be under the plan of that instant. Its Plan may be nil.
func (h *History) SpanAt(tenant string, at Instant) Span {
	line := h.timelineOf(tenant)
	if len(line.segments) == 0 {
		return Span{}
	}
	return line.span(&line.segments[line.index(at)], line.day(at))
}

func (line timeline) span(s *segment, day Day) Span {
	return Span{day, day + 1, s.version, s.plan, s.known && s.status != Closed, line.feeDays(s, day), s.discount.Under(s.plan)}
}

// continuesInto reports whether next follows on with the same plan and fees. Such spans are joined, so
// that a release which leaves a fee alone does not split it into lines that are each rounded.
func (s Span) continuesInto(next Span) bool {
	return s.EndDay == next.FirstDay && s.Fees == next.Fees && s.Plan.Name == next.Plan.Name &&
		s.FullDays == next.FullDays && s.Discount == next.Discount &&
		s.Plan.Currency == next.Plan.Currency && s.Plan.Fee.Cmp(next.Plan.Fee) == 0 && s.Plan.Minimum.Cmp(next.Plan.Minimum) == 0
}
