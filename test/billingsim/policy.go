package billingsim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"quotaledger/policy"
	"quotaledger/test/billingsim/model"
)

var (
	planNames  = []string{"free", "starter", "pro"}
	quotaNames = []string{"calls", "extra"}
)

func (w *world) anyPlan() string { return pick(w, planNames...) }

func (w *world) anyCalendar() (zone string, billingDay int) {
	return pick(w, "", "UTC", "Europe/Paris", "America/Los_Angeles", "Asia/Kolkata", "Pacific/Auckland"), pick(w, 0, 1, 2, 15, 29, 30, 31)
}

func (w *world) firstRelease() {
	w.policy = &pick(w, []model.Policy{{Currency: "USD", Digits: 2}}, []model.Policy{{Currency: "JPY"}}, []model.Policy{{Currency: "KWD", Digits: 3}})[0]
	if w.chance(0.4) {
		w.policy.DefaultPlan = w.anyPlan()
	}
	for _, name := range []string{"acme", "globex"}[:pick(w, 1, 1, 2)] {
		t := &tenant{name: name, Tenant: model.Tenant{Policy: w.policy, Repaid: map[model.Opening]int64{}}}
		if w.tenants = append(w.tenants, t); w.chance(0.25) {
			r := model.Record{At: model.Time(w.now), Plan: w.anyPlan(), Release: 1}
			r.Zone, r.BillingDay = w.anyCalendar()
			t.Records = append(t.Records, r)
		}
	}
	w.long = w.chance(0.25)
	w.worth, w.rolling = pick[int64](w, 0, 0, 0, billion/400, billion, hugeWorth), pick(w, 0, 0, 0, 0.7)
	if w.granting = w.chance(0.5) || w.ClickHouse != nil; w.ClickHouse != nil {
		w.worth = pick[int64](w, billion, hugeWorth)
	}
	w.shapes, w.reshaping = map[string]model.Shape{}, pick(w, 0, 0, 0.4)
	for _, name := range quotaNames {
		w.shapes[name] = w.newShape()
	}
	plans := map[string]model.Plan{}
	for _, name := range planNames {
		plans[name] = w.newPlan(name)
	}
	w.publish(model.Release{Effective: model.Time(w.now), Plans: plans, Table: w.newTable()})
}

// release publishes a policy that changes some plans or the price table, or nothing. It may move a tenant that the policy lists.
func (w *world) release() {
	next := w.policy.Releases[len(w.policy.Releases)-1]
	next.Effective, next.Plans = model.Time(w.now), maps.Clone(next.Plans)
	if w.chance(0.6) {
		next.Table = w.newTable()
	}
	if w.chance(0.3) {
		next.Effective += model.Time(w.between(0, 10*day))
	}
	for _, name := range planNames {
		switch plan := next.Plans[name]; w.rng.IntN(4) {
		case 0:
			next.Plans[name] = w.newPlan(name)
		case 1:
			plan.Quotas = slices.Clone(plan.Quotas)
			if q := &plan.Quotas[0]; q.OverageMax > 0 {
				q.Price = w.newPrice(q.Meter)
			}
			next.Plans[name] = plan
		}
	}
	for _, t := range w.tenants {
		if plan, listed := w.anyPlan(), listing(t); listed.Plan != "" && plan != listed.Plan && w.chance(0.3) {
			t.Records = append(t.Records, model.Record{At: next.Effective, Plan: plan, Release: len(w.policy.Releases) + 1})
			w.happened("plan changed by a release")
		}
	}
	w.happened("release")
	w.publish(next)
}

// listing returns what the policy's `tenants` section says of a tenant.
func listing(t *tenant) (listed model.Record) {
	for _, r := range t.Records {
		if r.Release != 0 {
			listed = model.Record{Plan: r.Plan, Zone: cmp.Or(r.Zone, listed.Zone), BillingDay: cmp.Or(r.BillingDay, listed.BillingDay)}
		}
	}
	return listed
}

func (w *world) publish(next model.Release) {
	w.policy.Releases = append(w.policy.Releases, next)
	document := w.document(next)
	parsed, err := policy.Parse("policy.yaml", []byte(document))
	release := policy.Release{Version: uint32(len(w.policy.Releases)), Effective: policy.Instant(next.Effective), Policy: parsed}
	w.trace("release %d, from %s:\n%s", release.Version, release.Effective, document)
	w.must(err)
	var previous *policy.Policy
	if latest := w.latest.Latest(); latest != nil {
		previous = latest.Policy
	}
	for _, r := range policy.ImpliedRecords(previous, release) {
		w.storeLater(r)
	}
	w.storeReleaseLater(release)
	w.write(func(h *policy.History) error { return h.AddRelease(release) })
}

func (w *world) newShape() model.Shape {
	shape := model.Shape{
		Meter: pick(w, policy.Requests, policy.Requests, "tokens"), PerApp: w.chance(0.2),
		Window: pick(w, "hour", "day", "day", "week", "week", "month", "month", "month", "lifetime"),
	}
	if w.long && w.chance(0.6) {
		shape.Window = pick(w, "quarter", "quarter", "year")
	}
	if w.worth > 0 && w.chance(0.75) {
		shape.Meter = model.Cost
	}
	return shape
}

func (w *world) newFee() model.Money { return pick[model.Money](w, "", "30", "49", "100", "299") }

func (w *world) newPlan(name string) model.Plan {
	plan := model.Plan{Name: name, Fee: w.newFee(), Minimum: pick[model.Money](w, "", "", "", "75", "400"), Prorate: w.chance(0.3)}
	if plan.Negotiable = pick[int64](w, 0, 10, 25, 100); w.long {
		plan.Period = pick(w, "", "quarter", "quarter", "year")
	}
	for i, quota := range quotaNames {
		if i == 0 || w.chance(0.5) {
			plan.Quotas = append(plan.Quotas, w.newQuota(quota))
		}
	}
	date := model.DateOf(model.Time(w.now)) - 20
	for q := plan.Quotas[0]; len(plan.From) < 2 && w.chance(0.25); {
		date += model.Date(w.upTo(60))
		change := model.Change{Date: date, Fee: cmp.Or(w.newFee(), "36"), Quota: q.Name, Units: w.scaled(q.Meter, w.upTo(40))}
		if q.OverageMax > 0 {
			change.Price = w.newPrice(q.Meter)
		}
		plan.From = append(plan.From, change)
	}
	return plan
}

func (w *world) newQuota(name string) model.Quota {
	q := model.Quota{Name: name, Shape: w.shapes[name], Units: pick(w, 0, w.upTo(15), w.upTo(15), w.upTo(80)), Model: pick(w, "", "", "", "large")}
	if w.chance(w.reshaping) {
		q.Shape = w.newShape()
	}
	if w.chance(0.5) {
		if q.BorrowMax, q.Repay = w.upTo(20), w.chance(0.6) && q.Window != "lifetime"; !q.Repay {
			q.BorrowPrice = w.newPrice(q.Meter)
		}
	}
	if w.chance(0.9) {
		q.OverageMax = pick(w, model.Unbounded, model.Unbounded, w.upTo(30))
		if w.chance(0.9) || q.Meter == model.Cost {
			q.Price, q.BillExcess = w.newPrice(q.Meter), w.chance(0.5)
		}
	}
	// Each window that rolls over is drawn again for every amount, so short ones seldom do.
	short := q.Window == "day" || q.Window == "week" && w.long
	if w.chance(w.rolling) && q.Window != "hour" && q.Window != "lifetime" && (!short || !w.long && w.chance(0.1)) {
		q.RolloverMax, q.RolloverWindows = w.upTo(30), pick(w, 1, 1, 2, 3)
	}
	if w.controlling() && q.Units%5 != 1 {
		q.Adjustable = 60 + 2*q.Units
	}
	for _, units := range []*int64{&q.Units, &q.BorrowMax, &q.OverageMax, &q.RolloverMax, &q.Adjustable} {
		*units = w.scaled(q.Meter, *units)
	}
	return q
}

func (w *world) newPrice(meter string) model.Price {
	if meter == model.Cost {
		return model.Price{Form: "money", Tiers: []model.Tier{{Per: billion, Amount: pick[model.Money](w, "1", "1", "1", "1", "1.15")}}}
	}
	price, tiers := model.Price{Form: pick(w, "unit", "package", "graduated", "volume")}, 1
	tiered := price.Form == "graduated" || price.Form == "volume"
	if tiered {
		tiers, price.BasisUsed = pick(w, 2, 3), w.chance(0.3)
	}
	var upTo int64
	for i := range tiers {
		tier := model.Tier{Per: pick[int64](w, 1, 1, 3, 10), Amount: pick[model.Money](w, "0.005", "0.125", "0.5", "2", "7")}
		if upTo += w.upTo(25); i < tiers-1 {
			tier.UpTo = upTo
		}
		if tiered {
			tier.Flat = pick[model.Money](w, "", "0.5", "11")
		}
		price.Tiers = append(price.Tiers, tier)
	}
	return price
}

// document writes a release as a person would.
func (w *world) document(r model.Release) string {
	text := "keep: [model]\n" + optional("default_plan: %s\n", w.policy.DefaultPlan) + w.meterKeys(r.Table) + "plans:\n"
	for _, name := range planNames {
		plan := r.Plans[name]
		text += fmt.Sprintf("  %s:\n    currency: %s\n", name, w.policy.Currency) + optional("    fee: %s\n", plan.Fee) + optional("    minimum: %s\n", plan.Minimum)
		if plan.Prorate {
			text += "    on_change: prorate\n"
		}
		text += optional("    period: %s\n", plan.Period) + optional("    negotiable: {discount: %d%%}\n", plan.Negotiable) + "    limits:\n"
		for _, q := range plan.Quotas {
			text += fmt.Sprintf("      %s: {%s}\n", q.Name, w.quotaKeys(q))
		}
		var changes string
		for _, c := range plan.From {
			price := priceKeys(c.Price)
			if c.Price.AtFaceValue() {
				price = "null"
			}
			changes += fmt.Sprintf("      %s: {fee: %s, limits: {%s: {quota: %s/%s%s}}}\n",
				c.Date, c.Fee, c.Quota, amountOf(plan.Quotas[0].Meter, c.Units), plan.Quotas[0].Window, optional(", overage: {price: %s}", price))
		}
		text += optional("    from:\n%s", changes)
	}
	var tenants string
	for _, t := range w.tenants {
		if listed := listing(t); listed.Plan != "" {
			tenants += fmt.Sprintf("  %s: {plan: %s%s%s}\n", t.name, listed.Plan, optional(", timezone: %s", listed.Zone), optional(", billing_day: %d", listed.BillingDay))
		}
	}
	return text + optional("tenants:\n%s", tenants)
}

// optional writes nothing for a zero value.
func optional[T comparable](format string, value T) string {
	if value == *new(T) {
		return ""
	}
	return fmt.Sprintf(format, value)
}

func (w *world) quotaKeys(q model.Quota) string {
	amount := func(units int64) string { return amountOf(q.Meter, units) }
	keys := fmt.Sprintf("quota: %s/%s, meter: %s, alerts: [80]", amount(q.Units), q.Window, q.Meter) + optional(", match: {model: %s}", q.Model)
	if q.PerApp {
		keys += ", per: [app]"
	}
	if q.RolloverMax > 0 {
		keys += fmt.Sprintf(", rollover: {max: %s, windows: %d}", amount(q.RolloverMax), q.RolloverWindows)
	}
	if q.Repay {
		keys += fmt.Sprintf(", borrow: {max: %s, settle: repay}", amount(q.BorrowMax))
	} else if q.BorrowMax > 0 {
		keys += fmt.Sprintf(", borrow: {max: %s, settle: bill%s}", amount(q.BorrowMax), optional(", price: %s", priceKeys(q.BorrowPrice)))
	}
	if q.OverageMax == model.Unbounded {
		keys += ", overage: {" + optional("price: %s", priceKeys(q.Price)) + "}"
	} else if q.OverageMax > 0 {
		keys += ", overage: {max: " + amount(q.OverageMax) + optional(", price: %s", priceKeys(q.Price)) + "}"
	}
	if q.Adjustable > 0 {
		keys += ", adjustable: {max: " + amount(q.Adjustable) + "}"
	}
	if q.BillExcess {
		keys += ", excess: bill"
	}
	return keys
}

func priceKeys(p model.Price) string {
	switch p.Form {
	case "":
		return ""
	case "money":
		if p.AtFaceValue() {
			return ""
		}
		return string(p.Tiers[0].Amount)
	case "unit":
		return fmt.Sprintf("{amount: %s, per: %d}", p.Tiers[0].Amount, p.Tiers[0].Per)
	case "package":
		return fmt.Sprintf("{package: {amount: %s, size: %d}}", p.Tiers[0].Amount, p.Tiers[0].Per)
	}
	var tiers []string
	for _, t := range p.Tiers {
		tiers = append(tiers, fmt.Sprintf("{%sunit: %s, per: %d%s}", optional("up_to: %d, ", t.UpTo), t.Amount, t.Per, optional(", flat: %s", t.Flat)))
	}
	basis := "overage"
	if p.BasisUsed {
		basis = "used"
	}
	return fmt.Sprintf("{%s: [%s], basis: %s}", p.Form, strings.Join(tiers, ", "), basis)
}
