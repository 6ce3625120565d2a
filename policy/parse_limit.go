package policy

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"quotaledger/policy/internal/yamldoc"
)

// The bounds of a limit.
const (
	maxPerKeys     = 16
	maxQueueLength = 100_000
	maxQueueWait   = time.Minute
	maxHold        = 24 * time.Hour
	maxEvery       = 366 * 24 * time.Hour
	maxAlerts      = 16
	maxAlert       = 10_000
	maxRollovers   = 60
	maxMetadata    = 4096
)

// shareSuffix ends the name of the limit that a `max_share` implies.
const shareSuffix = ".share"

var (
	kinds     = []Kind{Rate, Concurrency, Quota}
	limitKeys = []string{
		"rate", "concurrency", "quota", "unlimited", "match", "per", "meter", "risk", "replaces", "precision", "scope", "mode",
		"burst", "algorithm", "hold", "queue", "borrow", "overage", "excess", "rollover", "alerts", "alerts_below",
		"max_share", "floor", "quota_mode", "metadata", "adjustable", "deny_when_spent",
	}
	// keyKinds holds the keys that only some kinds of limit take.
	keyKinds = map[string][]Kind{
		"rate": {Rate}, "burst": {Rate}, "algorithm": {Rate},
		"concurrency": {Concurrency}, "hold": {Concurrency}, "queue": {Rate, Concurrency},
		"quota": {Quota}, "borrow": {Quota}, "overage": {Quota}, "excess": {Quota}, "rollover": {Quota},
		"alerts": {Quota}, "alerts_below": {Quota}, "deny_when_spent": {Quota, Rate},
	}
	// nestedKeys holds the keys whose own keys merge one by one, as the limit's do.
	nestedKeys = map[string][]string{
		"queue":      {"length", "wait"},
		"borrow":     {"max", "settle", "price"},
		"overage":    {"max", "price", "basis"},
		"rollover":   {"max", "windows"},
		"adjustable": {"max", "by"},
	}
	nestedExamples = map[string]string{
		"queue":      "{length: 100, wait: 200ms}",
		"borrow":     "{max: 5000, settle: repay}",
		"adjustable": "{max: 5000}",
		"overage":    "{max: 5000, price: 0.01}, or {} for no bound",
		"rollover":   "{max: 5000, windows: 2}, or {} to pass all that is unused to the next window",
	}
)

// compiled is the part of a Limit that matching and inheritance need.
type compiled struct {
	conditions []condition
	per        []key
	// derived is nil unless the limit's meter is.
	derived *derivedMeter
	// weights is one unit of the limit's own meter. It is nil if a call takes one slot, whatever its usage.
	weights []Amount
	// counts is what describeCounts returns.
	counts string
	// share is the limit that `max_share` implies for each tenant, or nil.
	share *Limit
	// order is the limit's place in the policy. A limit that overrides an inherited one keeps its place.
	order int
	at    yamldoc.Position
	// written holds the keys as written or inherited; a nested one is named like "queue.wait".
	written yamldoc.Fields
}

// readLimits compiles a section of limits as a layer over inherited ones. plan is nil for shared limits.
func (c *compiler) readLimits(section yamldoc.Node, inherited *limitSet, plan *Plan) *limitSet {
	entries := section.Entries()
	if len(entries) == 0 {
		return inherited
	}
	set := &limitSet{parent: inherited, byName: make(map[string]*Limit, len(entries))}
	for _, entry := range entries {
		if l, ok := c.readLimit(entry, inherited.find(entry.Name), plan); ok {
			set.add(entry.Name, l)
		}
	}
	set.buildIndex()
	c.refuseCircles(set)
	return set
}

// readLimit returns nil for an entry that removes its base, and false for one that defines nothing.
func (c *compiler) readLimit(entry yamldoc.Entry, base *Limit, plan *Plan) (*Limit, bool) {
	name, n := readName(entry.Key()), entry.In("limit", entry.Name)
	c.names[name] = true
	if n.IsNull() {
		if base == nil && !c.repeating {
			n.Key().Failf("the limit is empty, and there is no inherited one of this name to remove")
		}
		return nil, true
	}
	if strings.HasSuffix(name, shareSuffix) {
		n.Key().Failf("names that end in %q are kept for `max_share`", shareSuffix)
	}
	f := mergeLimit(n, base)
	c.order++
	l := &Limit{
		Name: name, Shared: plan == nil, Unlimited: f["unlimited"].Bool(), Meter: Requests,
		Mode:      yamldoc.Choice(f["mode"], Enforce, Soft, Shadow),
		Scope:     yamldoc.Choice(f["scope"], ScopeGlobal, ScopeRegion, ScopeHome, ScopeLocal),
		Exact:     yamldoc.Choice(f["precision"], "leased", "exact") == "exact",
		Risk:      readRisk(f["risk"]),
		QuotaMode: f["quota_mode"].Bool(),
		Metadata:  readMetadata(f["metadata"]),
		compiled:  compiled{conditions: c.readMatch(f["match"]), order: c.order, at: n.Position(), written: f},
	}
	l.DenyWhenSpent = f["deny_when_spent"].Bool()
	if base != nil {
		l.order = base.order
	}
	if !readKind(l, n) {
		return nil, false
	}
	c.readLimitsMeter(l, f["meter"], plan)
	switch l.Kind {
	case Rate:
		c.readRate(l, f)
	case Concurrency:
		l.Units, l.Hold = f["concurrency"].Int(0, MaxUnits), readDuration(f["hold"], maxHold)
	case Quota:
		c.readQuota(l, f, plan)
	}
	if queue := f["queue"]; queue.Present() {
		l.Queue = Queue{int(f["queue.length"].Int(1, maxQueueLength)), readDuration(f["queue.wait"], maxQueueWait)}
		if !f["queue.length"].Present() || !f["queue.wait"].Present() {
			queue.Failf("a queue needs a `length` and a `wait`, as in {length: 100, wait: 200ms}")
		}
	}
	c.readSubject(l, f)
	c.readShares(l, f)
	c.readAdjustable(l, f)
	l.counts = l.describeCounts()
	return l, true
}

func (c *compiler) readAdjustable(l *Limit, f yamldoc.Fields) {
	switch adjustable := f["adjustable"]; {
	case !adjustable.Present() || l.Unlimited:
	case l.Shared:
		adjustable.Key().Failf("an override is one tenant's, so a shared limit has no `adjustable`")
	case !f["adjustable.max"].Present():
		adjustable.Failf("`adjustable` needs a `max`, as in {max: 5000}")
	default:
		l.Adjustable = c.readCount(f["adjustable.max"], l, 1)
		if l.TakesBudgets = yamldoc.Choice(f["adjustable.by"], "staff", "tenant") == "tenant"; l.TakesBudgets && l.Kind != Quota {
			f["adjustable.by"].Failf("a tenant sets budgets only on quotas, since more of a rate or of slots would cost it nothing")
		}
	}
}

// mergeLimit lays a limit's keys over those of the limit that it inherits. A null removes a key.
func mergeLimit(n yamldoc.Node, base *Limit) yamldoc.Fields {
	own, merged := n.Fields(limitKeys), yamldoc.Fields{}
	if base != nil {
		for name, value := range base.written {
			merged[name] = value.Under(n)
		}
	}
	remove := func(key string) {
		delete(merged, key)
		for _, inner := range nestedKeys[key] {
			delete(merged, key+"."+inner)
		}
	}
	for _, kind := range kinds {
		if !own[string(kind)].Present() {
			continue
		}
		remove("unlimited")
		for key, takers := range keyKinds {
			if !slices.Contains(takers, kind) {
				remove(key)
			}
		}
	}
	for _, key := range limitKeys {
		value, written := own[key]
		if !written {
			continue
		}
		if value.IsNull() && base != nil {
			remove(key)
			continue
		}
		merged[key] = value
		if nestedKeys[key] == nil {
			continue
		}
		if !value.IsMapping() {
			value.Wantf("a mapping, as in %s", nestedExamples[key])
			continue
		}
		for inner, value := range value.Fields(nestedKeys[key]) {
			merged[key+"."+inner] = value
			if value.IsNull() && base != nil {
				delete(merged, key+"."+inner)
			}
		}
	}
	return merged
}

func readKind(l *Limit, n yamldoc.Node) bool {
	for _, kind := range kinds {
		if value := l.written[string(kind)]; value.Present() {
			if l.Kind != "" {
				value.Key().Failf("a limit is either a %s or a %s; write two limits", l.Kind, kind)
				return false
			}
			l.Kind = kind
		}
	}
	if l.Kind == "" {
		// An unknown key is most likely the missing one, misspelt, and is reported already.
		misspelt := slices.ContainsFunc(n.Entries(), func(e yamldoc.Entry) bool { return !slices.Contains(limitKeys, e.Name) })
		if !l.Unlimited && !misspelt && n.IsMapping() {
			n.Key().Failf("a limit needs a `rate`, a `concurrency`, a `quota` or `unlimited: true`")
		}
		return l.Unlimited
	}
	for _, key := range limitKeys {
		if takers := keyKinds[key]; takers != nil && l.written[key].Present() && !slices.Contains(takers, l.Kind) {
			l.written[key].Key().Failf("`%s` belongs to a %s limit, and this is a %s limit", key, takers[0], l.Kind)
		}
	}
	return true
}

// readLimitsMeter reads what a limit counts, which decides how its numbers are written.
func (c *compiler) readLimitsMeter(l *Limit, n yamldoc.Node, plan *Plan) {
	if n.Present() {
		l.Meter = readName(n)
	} else if l.Kind == Concurrency {
		return
	}
	if l.derived, l.weights = c.meters[l.Meter], []Amount{{l.Meter, 1}}; l.derived != nil {
		l.Currency = l.derived.currency
	}
	switch {
	case l.derived == nil && n.Present():
		for _, name := range c.moneyMeters() {
			if strings.EqualFold(strings.TrimSuffix(name, "s"), strings.TrimSuffix(l.Meter, "s")) && !slices.Contains(c.meters[name].reads, l.Meter) {
				c.doubtAt(n, fmt.Sprintf("limit %q counts units of %q, which is no money meter; did you mean %q?", l.Name, l.Meter, name))
			}
		}
	case l.Currency == "":
	case l.Kind == Concurrency:
		n.Failf("a call takes one slot whatever it costs, so only a rate or a quota can be on the money meter %q", l.Meter)
	case plan != nil && plan.Currency != "" && plan.Currency != l.Currency:
		n.Failf("meter %q counts %s, and plan %q is in %s; nothing is converted, so give the plan a meter in %[4]s", l.Meter, l.Currency, plan.Name, plan.Currency)
	}
}

func (c *compiler) readRate(l *Limit, f yamldoc.Fields) {
	units, span, ok := c.cutAmount(f["rate"], l)
	every, known := ParseSpan(span)
	if !ok || !known || every < time.Millisecond || every > maxEvery {
		c.wantAmount(f["rate"], l, "second, minute, hour, day or a duration from 1ms to 366d", "200/second or 3/10m")
	}
	l.Units, l.Every, l.Burst = units, every, units
	l.Algorithm = yamldoc.Choice(f["algorithm"], Bucket, Sliding, Fixed)
	if burst := f["burst"]; burst.Present() {
		l.Burst = c.readCount(burst, l, 1)
		if l.Algorithm != Bucket {
			burst.Key().Failf("only a bucket has a `burst`, and this is a %s window", l.Algorithm)
		}
		if l.Units == 0 {
			l.Burst = 0
		}
	}
}

func (c *compiler) readQuota(l *Limit, f yamldoc.Fields, plan *Plan) {
	units, span, ok := c.cutAmount(f["quota"], l)
	l.Units, l.Window = units, WindowUnit(strings.TrimSuffix(span, "s"))
	if !ok || !slices.Contains([]WindowUnit{Minute, Hour, Daily, Week, Month, Quarter, Year, Lifetime}, l.Window) {
		c.wantAmount(f["quota"], l, "minute, hour, day, week, month, quarter, year or lifetime", "50000/day")
	}
	if borrow := f["borrow"]; borrow.Present() {
		l.BorrowMax, l.BorrowPrice = c.readCount(f["borrow.max"], l, 0), c.readPrice(f["borrow.price"], l, plan)
		l.Repay = l.BorrowPrice == nil
		if settle := f["borrow.settle"]; settle.Present() {
			l.Repay = yamldoc.Choice(settle, "repay", "bill") == "repay"
		}
		if !l.Repay {
			l.BorrowPrice = orFaceValue(l.BorrowPrice, borrow, l, plan)
		}
		switch {
		case !f["borrow.max"].Present():
			borrow.Failf("`borrow` needs a `max`, as in {max: 5000, settle: repay}")
		case l.Repay && l.BorrowPrice != nil:
			f["borrow.settle"].Failf("units that are repaid have no price; write `settle: bill`, or remove the price")
		case !l.Repay && l.BorrowPrice == nil:
			f["borrow.settle"].Failf("`settle: bill` needs a `price`")
		case l.Repay && l.Window == Lifetime:
			borrow.Failf("a lifetime quota has no next window to repay from; write `settle: bill` with a price")
		}
	}
	if overage := f["overage"]; overage.Present() {
		l.OverageMax, l.OveragePrice = unbounded(l.Currency), orFaceValue(c.readPrice(f["overage.price"], l, plan), overage, l, plan)
		if most := f["overage.max"]; most.Present() {
			l.OverageMax = c.readCount(most, l, 0)
		}
		if basis := f["overage.basis"]; basis.Present() {
			l.OveragePrice = withBasis(l.OveragePrice, basis)
		}
	}
	if l.BillExcess = yamldoc.Choice(f["excess"], "waive", "bill") == "bill"; l.BillExcess {
		l.OveragePrice = orFaceValue(l.OveragePrice, f["excess"], l, plan)
	}
	if l.BillExcess && l.OveragePrice == nil {
		f["excess"].Failf("excess is billed at the overage price, and there is none; for a hard stop, write overage: {max: 0, price: PRICE}")
	}
	c.readRollover(l, f)
	c.readAlerts(l, f)
}

func (c *compiler) readRollover(l *Limit, f yamldoc.Fields) {
	rollover := f["rollover"]
	if !rollover.Present() {
		return
	}
	l.RolloverMax, l.RolloverWindows = MaxMoney, int(f["rollover.windows"].Int(1, maxRollovers))
	if most := f["rollover.max"]; most.Present() {
		l.RolloverMax = c.readCount(most, l, 0)
	}
	switch {
	case l.Shared:
		rollover.Key().Failf("what rolls over is a tenant's credit, so a shared limit has no `rollover`")
	case l.Window == Lifetime:
		rollover.Key().Failf("a lifetime quota has no next window to roll over into")
	case l.Window == Minute || l.Window == Hour:
		rollover.Key().Failf("only a quota of a day or longer rolls over, and this one is per %s", l.Window)
	}
}

func (c *compiler) readAlerts(l *Limit, f yamldoc.Fields) {
	for _, alert := range f["alerts_below"].List() {
		l.AlertsBelow = append(l.AlertsBelow, c.readCount(alert, l, 1))
	}
	slices.Sort(l.AlertsBelow)
	if l.AlertsBelow = slices.Compact(l.AlertsBelow); len(l.AlertsBelow) > maxAlerts {
		f["alerts_below"].Failf("there are more than %d alerts", maxAlerts)
	}
	for _, alert := range f["alerts"].List() {
		percent, ok := yamldoc.ParseInt(strings.TrimSuffix(alert.Text(), "%"))
		if !ok || percent < 1 || percent > maxAlert {
			alert.Wantf("whole percentages from 1 to %d", maxAlert)
		}
		l.Alerts = append(l.Alerts, int(percent))
	}
	slices.Sort(l.Alerts)
	if l.Alerts = slices.Compact(l.Alerts); len(l.Alerts) > maxAlerts {
		f["alerts"].Failf("there are more than %d alerts", maxAlerts)
	}
}

// readSubject reads for whom a limit counts, and in place of which others.
func (c *compiler) readSubject(l *Limit, f yamldoc.Fields) {
	for _, n := range f["per"].List() {
		l.Per = append(l.Per, readName(n))
	}
	// Sorted, so that reordering the keys keeps the accounts.
	slices.Sort(l.Per)
	if l.Per = slices.Compact(l.Per); len(l.Per) > maxPerKeys {
		f["per"].Failf("there are more than %d `per` keys", maxPerKeys)
	}
	for _, name := range l.Per {
		l.per = append(l.per, c.key(name))
	}
	for _, n := range f["replaces"].List() {
		l.Replaces = append(l.Replaces, n.Text())
		c.replaced = append(c.replaced, n)
	}
}

// readShares reads how a limit is divided among regions and among tenants.
func (c *compiler) readShares(l *Limit, f yamldoc.Fields) {
	if floor := f["floor"]; floor.Present() && !l.Unlimited {
		l.Floor = c.readPart(floor, l)
		switch regions := int64(len(c.Regions)); {
		case l.Scope != ScopeGlobal:
			floor.Key().Failf("only a limit of `scope: global` is split among regions, and so has a floor")
		case regions == 0:
			floor.Key().Failf("a floor needs the policy's `regions`")
		case l.Floor > l.Units/regions:
			floor.Failf("a floor of %s in each of %d regions exceeds the limit of %s", l.Format(l.Floor), regions, l.Format(l.Units))
		}
	}
	most := f["max_share"]
	if !most.Present() {
		return
	}
	if !l.Shared {
		most.Key().Failf("only a limit under `shared` has a `max_share`")
	}
	share := *l
	share.Name, share.Pool, share.Shared = l.Name+shareSuffix, l, false
	share.Units = min(l.Units, max(1, c.readPart(most, l)))
	scaled := func(units int64) int64 {
		if units == unbounded(l.Currency) {
			return units
		}
		return scale(units, share.Units, l.Units)
	}
	share.Burst, share.Floor = min(l.Burst, max(1, scaled(l.Burst))), scaled(l.Floor)
	share.BorrowMax, share.OverageMax = scaled(l.BorrowMax), scaled(l.OverageMax)
	share.Alerts, share.AlertsBelow, share.Replaces, share.Metadata, share.written = nil, nil, nil, nil, nil
	l.share = &share
}

// refuseCircles finds limits that replace each other: a call that matched them all would have none.
func (c *compiler) refuseCircles(set *limitSet) {
	walking := map[*Limit]bool{}
	var circles func(l *Limit) bool
	circles = func(l *Limit) bool {
		if open, seen := walking[l]; seen || l == nil {
			return open
		}
		walking[l] = true
		defer func() { walking[l] = false }()
		return slices.ContainsFunc(l.Replaces, func(name string) bool { return circles(set.find(name)) || circles(c.shared.find(name)) })
	}
	for _, l := range set.own {
		if len(l.Replaces) > 0 && circles(l) {
			l.written["replaces"].Failf("`replaces` leads in a circle, so a call that matched each limit in it would have none")
		}
	}
}

func readRisk(n yamldoc.Node) Risk {
	return Risk(slices.Index(riskNames, yamldoc.Choice(n, riskNames...)))
}

func readMetadata(n yamldoc.Node) json.RawMessage {
	if len(n.Entries()) == 0 {
		return nil
	}
	text, err := json.Marshal(n.Value())
	if err != nil || len(text) > maxMetadata {
		n.Failf("metadata must fit in %d bytes of JSON, and hold only finite numbers", maxMetadata)
	}
	return text
}

// mergeInto compiles a tenant's own limits over a plan that a tenant record, not the policy, gave
// it. One that makes no sense there, such as a burst for a limit that the plan lacks, is left out.
func (p *Policy) mergeInto(plan *Plan, section yamldoc.Node) *limitSet {
	c := newCompiler(p)
	c.order = p.lastOrder
	set := &limitSet{parent: plan.limits, byName: map[string]*Limit{}}
	for _, entry := range section.Detached().Entries() {
		entry.Node = entry.Detached()
		if l, ok := c.readLimit(entry, plan.limits.find(entry.Name), plan); ok && entry.Err() == nil {
			set.add(entry.Name, l)
		}
	}
	set.buildIndex()
	return set
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
