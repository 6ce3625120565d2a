package console

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/grants"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// groupColours are for the largest groups of a chart. The last is for all the others together.
var groupColours = []string{"first", "second", "third", "fourth", "fifth", "others"}

// spend is what a tenant used of one meter in one of its months, by the values of one key.
type spend struct {
	Month, Earlier, Later string
	// Key is what the calls are grouped by.
	Key, Meter, Currency string
	Keys, Meters         []choice
	// Narrowed names the day and the group that Groups and Total are of, if they are not of all. Widen undoes that.
	Narrowed, Widen string
	Total           int64
	Chart           *chart
	Groups          listing[spendRow]
	Days            []spendRow
	// Refusal is why the API would not add it up. The rest of the tenant's page does without.
	Refusal string
}

type spendRow struct {
	Name, Link string
	Units      int64
}

// Gauge draws the row as a part of a total.
func (r spendRow) Gauge(total int64) []box { return gauge(total, []string{"used"}, r.Units) }

// spendLink returns this page's address with other choices for its spend, given as pairs. An empty value undoes a choice.
func (v *visit) spendLink(pairs ...string) string {
	query := maps.Clone(v.query)
	query.Del("spend_page")
	for pair := range slices.Chunk(pairs, 2) {
		if query.Set(pair[0], pair[1]); pair[1] == "" {
			query.Del(pair[0])
		}
	}
	return v.path + "?" + query.Encode() + "#spend"
}

// groupKeys are what a tenant's calls can be grouped by. A private attribute is left out, since only its hashes are kept.
func (c *console) groupKeys(at policy.Instant) []string {
	kept := cmp.Or(c.History.At(at), c.History.Latest()).Policy.Kept()
	return slices.Concat([]string{"app"}, kept, []string{"endpoint"})
}

// readSpend asks the API's Reports for a month of days. It returns nil for a tenant that can have no spend.
func (c *console) readSpend(ctx context.Context, v *visit, tenant string) (*spend, error) {
	at, err := v.instant("at", v.now)
	if err != nil || c.History.Latest() == nil {
		return nil, err
	}
	pager, err := v.pager("spend", shortPage)
	if err != nil {
		return nil, err
	}
	today, _ := c.History.Day(tenant, at)
	month, zone, keys := c.History.MonthOfDay(tenant, today), c.zone(tenant, at), c.groupKeys(at)
	s := &spend{Month: windowName(month.Start.Time(), month.End.Time(), zone), Key: cmp.Or(v.query.Get("by"), keys[0])}
	if s.Earlier = v.spendLink("at", (month.Start - 1).String(), "day", ""); month.End <= v.now {
		s.Later = v.spendLink("at", month.End.String(), "day", "")
	}
	for _, key := range keys {
		s.Keys = append(s.Keys, choice{Label: key, Link: v.spendLink("by", key), Chosen: key == s.Key})
	}
	request := &quotaledgerv1.UsageHistoryRequest{Tenant: tenant, From: month.Start.String(), To: month.End.String(), GroupBy: []string{s.Key}}
	where, onDay := v.query.Get("where"), v.query.Get("day")
	if s.Narrowed = strings.TrimSpace(where + " " + onDay); where != "" {
		request.Where = []string{where}
	}
	s.Widen = v.spendLink("where", "", "day", "")
	rows, err := convert.All(func(after string) ([]*quotaledgerv1.UsageRow, string, error) {
		request.After = after
		answer, err := quotaledgerv1.NewReportsClient(c.API).UsageHistory(ctx, request)
		return answer.GetRows(), answer.GetNext(), err
	})
	if code := status.Code(err); code == codes.InvalidArgument || code == codes.ResourceExhausted {
		s.Refusal = status.Convert(err).Message()
		return s, nil
	} else if code == codes.NotFound {
		return nil, nil // It never had a plan, and is known only by a block or by its calls.
	} else if err != nil {
		return nil, err
	}
	s.chooseMeter(v, rows)
	days, err := s.byDay(rows)
	if err != nil {
		s.Refusal = err.Error()
		return s, nil
	}
	// A group leads to its own calls by the next key, as an app does to its models.
	within := keys[(slices.Index(keys, s.Key)+1)%len(keys)]
	groups := largestFirst(days, func(start policy.Instant) bool { return onDay == "" || dateOf(start, zone) == onDay })
	for i, g := range groups {
		if s.Total += g.Units; where == "" {
			groups[i].Link = v.spendLink("where", s.Key+"="+g.Name, "by", within)
		}
	}
	s.Groups = pageAmong(pager, groups)
	s.drawDays(v, days, month, zone)
	return s, nil
}

// chooseMeter takes the meter that the visitor chose. Money comes first, and so is the default.
func (s *spend) chooseMeter(v *visit, rows []*quotaledgerv1.UsageRow) {
	type meter struct{ name, currency string }
	seen := map[meter]bool{}
	for _, r := range rows {
		seen[meter{r.GetMeter(), r.GetCurrency()}] = true
	}
	meters := slices.SortedFunc(maps.Keys(seen), func(a, b meter) int {
		return cmp.Or(trueFirst(a.currency != "", b.currency != ""), trueFirst(a.name == policy.Requests, b.name == policy.Requests),
			cmp.Compare(a.name, b.name), cmp.Compare(a.currency, b.currency))
	})
	label := func(m meter) string { return strings.TrimSuffix(m.name+" in "+m.currency, " in ") }
	chosen := max(0, slices.IndexFunc(meters, func(m meter) bool { return label(m) == v.query.Get("meter") }))
	for i, m := range meters {
		if s.Meters = append(s.Meters, choice{Label: label(m), Link: v.spendLink("meter", label(m)), Chosen: i == chosen}); i == chosen {
			s.Meter, s.Currency = m.name, m.currency
		}
	}
}

// dailySpend has the units of each group, by the start of the day.
type dailySpend map[policy.Instant]map[string]int64

// byDay keeps the rows of the chosen meter. It refuses them if any sum of them, or a chart's axis, could overflow.
func (s *spend) byDay(rows []*quotaledgerv1.UsageRow) (dailySpend, error) {
	days, room := dailySpend{}, int64(math.MaxInt64/2)
	for _, r := range rows {
		if r.GetMeter() != s.Meter || r.GetCurrency() != s.Currency {
			continue
		}
		units, err := grants.ParseAmount("units", r.GetUnits(), s.Currency)
		if room -= max(units, -units); err != nil || room < 0 {
			return nil, errors.New("the month has more of this meter than can be added up")
		}
		start := convert.InstantOr(r.GetStart(), 0)
		if days[start] == nil {
			days[start] = map[string]int64{}
		}
		days[start][r.GetGroup()[s.Key]] += units
	}
	return days, nil
}

// largestFirst adds up each group over some days.
func largestFirst(days dailySpend, counts func(start policy.Instant) bool) (rows []spendRow) {
	sums := map[string]int64{}
	for start, groups := range days {
		if counts(start) {
			for name, units := range groups {
				sums[name] += units
			}
		}
	}
	for name, units := range sums {
		rows = append(rows, spendRow{Name: name, Units: units})
	}
	slices.SortFunc(rows, func(a, b spendRow) int { return cmp.Or(cmp.Compare(b.Units, a.Units), cmp.Compare(a.Name, b.Name)) })
	return rows
}

func (s *spend) drawDays(v *visit, days dailySpend, month policy.Window, zone *time.Location) {
	if len(days) == 0 {
		return
	}
	groups := largestFirst(days, func(policy.Instant) bool { return true })
	drawn := &chart{Label: "Each day's " + s.Meter + ", by " + s.Key, Currency: s.Currency, Series: groupColours[:min(len(groups), len(groupColours))]}
	last, places := len(drawn.Series)-1, map[string]int{}
	for i, g := range groups {
		if places[g.Name] = min(i, last); i <= last {
			drawn.Names = append(drawn.Names, cmp.Or(g.Name, "no "+s.Key))
		}
	}
	if len(groups) > len(drawn.Series) {
		drawn.Names[last] = "the other " + number(len(groups)-last)
	}
	var columns []column
	for _, start := range slices.Sorted(maps.Keys(days)) {
		end := start.Time().In(zone).AddDate(0, 0, 1)
		row := spendRow{Name: windowName(start.Time(), end, zone), Link: v.spendLink("day", dateOf(start, zone))}
		values := make([]int64, len(drawn.Series))
		for name, units := range days[start] {
			values[places[name]] += units
			row.Units += units
		}
		s.Days = append(s.Days, row)
		columns = append(columns, column{Window: policy.Window{Start: start, End: policy.InstantOf(end)}, name: row.Name, link: row.Link, values: values})
	}
	s.Chart = drawn.draw(month, zone, columns)
}
