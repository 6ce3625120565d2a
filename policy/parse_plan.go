package policy

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/bojanz/currency"
	"github.com/cockroachdb/apd/v3"

	"quotaledger/policy/internal/yamldoc"
)

const (
	// maxExtends and maxDates bound the layers of limits that a check looks through.
	maxExtends = 16
	maxDates   = 16
)

var (
	// changeKeys are the keys of a plan that a date can change.
	changeKeys = []string{"fee", "minimum", "headers", "on_change", "limits"}
	planKeys   = append([]string{"extends", "currency", "period", "negotiable", "from"}, changeKeys...)
)

func (c *compiler) readPlans(section yamldoc.Node) {
	entries := section.Entries()
	nodes := make(yamldoc.Fields, len(entries))
	for _, entry := range entries {
		nodes[readName(entry.Key())] = entry.In("plan", entry.Name)
	}
	for _, entry := range entries {
		c.readPlan(entry.Name, nodes, nil)
	}
	slices.Sort(c.dates)
	c.dates = slices.Compact(c.dates)
}

// readPlan compiles a plan after the one that it extends. descendants are the plans that wait for it.
func (c *compiler) readPlan(name string, nodes yamldoc.Fields, descendants []string) *Plan {
	if plan := c.plans[name]; plan != nil {
		return plan
	}
	n := nodes[name]
	f := n.Fields(planKeys)
	parent := &Plan{Fee: new(apd.Decimal), Minimum: new(apd.Decimal), Headers: HeadersExact, onChange: keepWindows, Period: Month, depth: -1}
	parent.forms = &[]*Plan{parent}
	if extends := f["extends"]; extends.Present() {
		descendants = append(descendants, name)
		switch other := extends.Text(); {
		case !nodes[other].Present():
			extends.Unknown("plan", other, func() []string { return sortedKeys(nodes) })
		case slices.Contains(descendants, other):
			extends.Failf("plans extend each other in a circle: %s, %s", strings.Join(descendants, ", "), other)
		case len(descendants) > maxExtends || c.readPlan(other, nodes, descendants).depth >= maxExtends:
			extends.Failf("plans extend each other more than %d deep", maxExtends)
		default:
			parent = c.plans[other]
		}
	}
	changes := readChanges(f["from"])
	dates := slices.Collect(maps.Keys(changes))
	for _, form := range *parent.forms {
		dates = append(dates, form.From)
	}
	slices.Sort(dates)
	if dates = slices.Compact(dates); len(dates) > 1+maxDates {
		f["from"].Key().Failf("there are more than %d dates, with those that the plan inherits; merge the past ones into the plan", maxDates)
		dates = dates[:1]
	}
	forms := make([]*Plan, len(dates))
	for i, day := range dates {
		var plan Plan
		if inherited := parent.on(day); inherited.From == day {
			// The parent is new on this date, so all that the plan has said so far goes on top of it again.
			plan, c.repeating = *inherited, i > 0
			plan.Name, plan.at, plan.depth = name, n.Position(), parent.depth+1
			plan.Currency = readCurrency(f["currency"], plan.Currency)
			c.readUndated(f, &plan, parent.depth >= 0)
			c.readChange(since(day, f), &plan, parent.depth >= 0)
			for _, earlier := range dates[:i] {
				c.readChange(changes[earlier], &plan, true)
			}
			c.repeating = false
		} else {
			plan = *forms[i-1]
		}
		c.readChange(changes[day], &plan, true)
		if plan.Currency != parent.Currency && parent.depth >= 0 {
			refuseOtherCurrencies(f["currency"], &plan)
		}
		plan.From, plan.forms, forms[i] = day, &forms, &plan
	}
	c.plans[name], c.dates = forms[0], append(c.dates, dates[1:]...)
	return forms[0]
}

// since has the faults of a plan's own keys name the date on which its parent's change causes them.
func since(day Day, f yamldoc.Fields) yamldoc.Fields {
	if day != 0 {
		f = maps.Clone(f)
		f["limits"] = f["limits"].In("as it inherits from", day.String())
	}
	return f
}

// readChanges reads a `from` section by date.
func readChanges(section yamldoc.Node) map[Day]yamldoc.Fields {
	if section.IsNull() {
		return nil
	}
	changes := map[Day]yamldoc.Fields{}
	for _, entry := range section.Entries() {
		date, err := time.Parse("2006-1-2", strings.TrimSpace(entry.Name))
		switch day := DayOf(date); {
		case err != nil:
			entry.Key().Failf("%.80q is not a date; under `from`, write year-month-day with no time, as in 2027-02-01: {fee: 36}", entry.Name)
		case date.Year() < 1971 || InstantOf(date) >= Forever:
			entry.Key().Failf("the date %s must be from 1971 to 2199", day)
		case changes[day] != nil:
			entry.Key().Failf("the date %s is given twice", day)
		default:
			changes[day] = entry.In("from", day.String()).Fields(changeKeys)
		}
	}
	return changes
}

func readCurrency(n yamldoc.Node, inherited string) string {
	if !n.Present() {
		return inherited
	}
	code := strings.ToUpper(n.Text())
	if code == "" || !currency.IsValid(code) {
		n.Failf("unknown currency %q; give an ISO 4217 code, such as USD or EUR", n.Text())
	}
	return code
}

// refuseOtherCurrencies finds a limit that a plan inherits, and that counts in another currency than the plan's own.
func refuseOtherCurrencies(n yamldoc.Node, plan *Plan) {
	for _, l := range plan.limits.all() {
		if l.Currency != "" && l.Currency != plan.Currency {
			n.Failf("the plan is in %s, and its limit %q is on meter %q, which counts %s; give the limit a meter in %[1]s", plan.Currency, l.Name, l.Meter, l.Currency)
		}
	}
}

// given returns a key's value, and whether there is one. In a plan that inherits, a null gives the key its default back.
func given(n yamldoc.Node, inherits bool) (yamldoc.Node, bool) {
	if inherits && n.IsNull() {
		return yamldoc.Node{}, true
	}
	return n, n.Present()
}

// readUndated lays over a plan the keys that `from` cannot change.
func (c *compiler) readUndated(f yamldoc.Fields, plan *Plan, inherits bool) {
	if n, ok := given(f["period"], inherits); ok {
		plan.Period = yamldoc.Choice(n, Month, Quarter, Year)
		c.longPeriods = c.longPeriods || plan.Period != Month
	}
	if n, ok := given(f["negotiable"], inherits); ok {
		plan.MaxDiscount = readNegotiable(n)
	}
}

// readChange lays changeKeys over a plan.
func (c *compiler) readChange(f yamldoc.Fields, plan *Plan, inherits bool) {
	if n, ok := given(f["fee"], inherits); ok {
		plan.Fee = c.readFee(n, plan)
	}
	if n, ok := given(f["minimum"], inherits); ok {
		plan.Minimum = c.readFee(n, plan)
	}
	if n, ok := given(f["headers"], inherits); ok {
		plan.Headers = yamldoc.Choice(n, HeadersExact, HeadersTiered, HeadersNone)
	}
	if n, ok := given(f["on_change"], inherits); ok {
		plan.onChange = yamldoc.Choice(n, keepWindows, prorateWindows)
		c.prorates = c.prorates || plan.onChange == prorateWindows
	}
	plan.limits = c.readLimits(f["limits"], plan.limits, plan)
}
