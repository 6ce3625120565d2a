package billing

import (
	"context"
	"maps"
	"slices"
	"time"

	"quotaledger/billing/internal/lineitem"
	"quotaledger/billing/rating"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// A closed period never moves, but a back-dated record can group its months otherwise: three closed months may turn out
// to be one quarter, or a closed year twelve months. Tiers and minimums then belong to the periods that the history gives.
// So each period of such a bill is posted what those come to up to its end, less what they come to up to its start.

const (
	longestMonth  = 32 * 24 * time.Hour
	longestPeriod = policy.LongestPeriod
)

// boundary is where one period ends and the next starts.
type boundary struct {
	at       policy.Instant
	firstDay policy.Day
}

// reach says which periods are read.
type reach struct {
	// until is the latest end of any.
	until policy.Instant
	// ignoresCloses gives the history's own periods.
	ignoresCloses bool
	// cutAt ends a tenant's last period early.
	cutAt map[string]boundary
}

// regrouping is a tenant's periods as the history gives them, whatever has closed, each with its lines.
type regrouping struct {
	// whole has the lines of each period, by the first day after it.
	whole map[policy.Day][]rating.Line
	// partial has, for a day inside a period, the lines of that period's earlier days.
	partial map[policy.Day][]rating.Line
}

// lines rates one of the bill's periods.
func (b *bill) lines(p *period, in rating.Input) []rating.Line {
	if b.regrouped == nil {
		return rating.Rate(in)
	}
	sum := lineSum{bill: b}
	for _, end := range slices.Sorted(maps.Keys(b.regrouped.whole)) {
		if p.firstDay < end && end <= p.endDay {
			sum.add(b.regrouped.whole[end], false)
		}
	}
	sum.add(b.regrouped.partial[p.endDay], false)
	sum.add(b.regrouped.partial[p.firstDay], true)
	return slices.DeleteFunc(sum.lines, func(l rating.Line) bool { return lineitem.Empty(l.Line) })
}

// isRegrouped reports whether one of the bill's periods has other months than the history gives it.
func (b *bill) isRegrouped() bool {
	return b.history.HasLongSpans() && slices.ContainsFunc(slices.Concat(b.earlier, b.periods), func(p *period) bool {
		natural := b.history.PeriodOfDay(b.tenant, p.firstDay)
		return (natural.FirstDay != p.firstDay || natural.EndDay != p.endDay) && max(p.End.Sub(p.Start), natural.End.Sub(natural.Start)) > longestMonth
	})
}

// cuts returns the boundaries of the bill's periods that fall inside a period of the history.
func (b *bill) cuts() []boundary {
	all := []boundary{{b.periods[0].Start, b.periods[0].firstDay}}
	for _, p := range b.periods {
		all = append(all, boundary{p.End, p.endDay})
	}
	return slices.DeleteFunc(all, func(c boundary) bool { return b.history.PeriodOfDay(b.tenant, c.firstDay).FirstDay == c.firstDay })
}

// regroup reads the history's own periods for the bills that need them: once whole, and once for each cut.
func (c *Change) regroup(ctx context.Context, bills []*bill, until policy.Instant) error {
	bills = slices.DeleteFunc(slices.Clone(bills), func(b *bill) bool { return len(b.periods) == 0 || !b.isRegrouped() })
	from, cuts := map[string]policy.Period{}, map[string][]boundary{}
	for _, b := range bills {
		b.regrouped = &regrouping{whole: map[policy.Day][]rating.Line{}, partial: map[policy.Day][]rating.Line{}}
		from[b.tenant], cuts[b.tenant] = c.history.PeriodOfDay(b.tenant, b.periods[0].firstDay), b.cuts()
	}
	cutAt := map[string]boundary{}
	for len(bills) > 0 {
		tenants := make([]string, len(bills))
		for i, b := range bills {
			tenants[i] = b.tenant
		}
		read, err := c.readWithEarlier(ctx, tenants, from, reach{until: until, ignoresCloses: true, cutAt: cutAt})
		if err != nil {
			return err
		}
		for i, fresh := range read {
			into := bills[i].regrouped.whole
			if !fresh.cutAt.isZero() {
				into = bills[i].regrouped.partial
			}
			for _, p := range fresh.periods {
				in, _ := fresh.input(p)
				into[p.endDay] = rating.Rate(in)
			}
		}
		bills = slices.DeleteFunc(bills, func(b *bill) bool { return len(cuts[b.tenant]) == 0 })
		for _, b := range bills {
			cut := cuts[b.tenant][0]
			from[b.tenant], cutAt[b.tenant], cuts[b.tenant] = c.history.PeriodOfDay(b.tenant, cut.firstDay), cut, cuts[b.tenant][1:]
		}
	}
	return nil
}

func (c boundary) isZero() bool { return c == boundary{} }

// lineSum adds up the lines of several ratings, each with those that charge for the same thing.
type lineSum struct {
	*bill
	lines []rating.Line
	keys  []lineitem.Key
}

func (s *lineSum) add(lines []rating.Line, negated bool) {
	for n, key := range keysOf(s.history, s.tenant, lines) {
		line := lines[n]
		if negated {
			line.Units, line.Amount, line.Earned = -line.Units, line.Amount.Neg(), line.Earned.Neg()
		}
		// A posting has one minimum for each currency.
		if line.Kind == event.Minimum {
			key = lineitem.Key{Kind: event.Minimum, Currency: line.Currency}
		}
		if i := slices.Index(s.keys, key); i >= 0 {
			sum := &s.lines[i]
			sum.Units, sum.Amount, sum.Earned = sum.Units+line.Units, sum.Amount.Add(line.Amount), sum.Earned.Add(line.Earned)
		} else {
			s.lines, s.keys = append(s.lines, line), append(s.keys, key)
		}
	}
}
