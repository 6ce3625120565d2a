package policy

import "slices"

// raisesUnpriced reports whether a tenant's budget can add room to the quota that the quota does not bill.
func (l *Limit) raisesUnpriced() bool {
	return l.TakesBudgets && l.OveragePrice == nil && l.Adjustable > l.planned()
}

// lintBudgets stops a release under which a tenant could give itself free usage. The room of a budget must be billed,
// or else another quota must bill or bound the same calls.
func (x *linter) lintBudgets() {
	layers := x.layers()
	if !slices.ContainsFunc(layers, func(layer *limitSet) bool { return slices.ContainsFunc(layer.own, (*Limit).raisesUnpriced) }) {
		return
	}
	// A layer may take away the quota that an inherited budget relies on.
	for _, layer := range layers {
		for _, l := range layer.all() {
			if l.raisesUnpriced() && !slices.ContainsFunc(x.widerThan(layer, l), func(wider *Limit) bool { return x.accountsFor(wider, l) }) {
				x.report(true, l.at, "a tenant could raise limit %q from %s to %s for nothing; give it an overage price, lower `adjustable.max`, "+
					"or add a quota on the meter %q that bills or bounds the same calls", l.Name, l.Format(l.planned()), l.Format(l.Adjustable), l.Meter)
			}
		}
	}
}

// accountsFor reports whether wider, which counts every call that l does, bills or bounds what l admits.
func (x *linter) accountsFor(wider, l *Limit) bool {
	if !wider.isQuota() || wider.Meter != l.Meter || wider.raisesUnpriced() || x.replaceable[wider.Name] {
		return false
	}
	return wider.OveragePrice != nil || wider.denies() && !(Terms{OverageMax: wider.OverageMax}).UnboundedOverage()
}
