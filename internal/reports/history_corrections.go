package reports

import (
	"cmp"
	"math/big"
	"slices"
	"strings"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/tables"
	"quotaledger/policy"
)

// addCorrection adds a usage correction to a page. One refund may be made on each quota that counted the call, and nothing
// ties those corrections together. So one quota's corrections change a meter's total, and one quota's move units
// between the empty group and their subject's. The two may be the same quota.
func (p *historyPage) addCorrection(h *policy.History, q tables.HistoryQuery, c *tables.UsageCorrection, m meter) error {
	step, isStart := slices.BinarySearch(q.Steps, c.At)
	if !isStart {
		step--
	}
	add := func(values map[string]string, units int64) error {
		if slices.ContainsFunc(q.Where, func(f tables.Filter) bool { return values[f.Key] != f.Value && values[f.Key] != f.Stored }) {
			return nil
		}
		cell := tables.Cell{Step: q.Steps[step]}
		for _, key := range q.GroupBy {
			cell.Group = append(cell.Group, values[key])
		}
		return p.add(cell, m, big.NewInt(units))
	}
	keys := slices.Clone(q.GroupBy)
	for _, f := range q.Where {
		keys = append(keys, f.Key)
	}
	accounts := h.Accounts(q.Tenant, c.At)
	var ofTotal, ofSubject int64
	if c.Limit == closestQuota(accounts, c.Meter, nil) {
		ofTotal = c.Units
	}
	if c.Limit == closestQuota(accounts, c.Meter, keys) {
		ofSubject = c.Units
	}
	return cmp.Or(add(convert.SubjectMap(c.Subject), ofSubject), add(nil, ofTotal-ofSubject))
}

// closestQuota names the quota whose accounts are most like a meter's usage divided by some keys. It is "" if the meter has none.
func closestQuota(accounts []policy.Applied, meter string, keys []string) string {
	var quotas []policy.Applied
	for _, a := range accounts {
		if a.Limit.Kind == policy.Quota && a.Limit.Mode != policy.Shadow && a.Limit.Meter == meter {
			quotas = append(quotas, a)
		}
	}
	if len(quotas) == 0 {
		return ""
	}
	// Lower is closer.
	distance := func(a policy.Applied) []int64 {
		var lacking, selective, unbilled int64
		for _, key := range keys {
			if !slices.Contains(a.Limit.Per, key) {
				lacking++
			}
		}
		if len(a.Limit.Conditions()) > 0 {
			selective = 1
		}
		if a.Limit.OverageMax == 0 {
			unbilled = 1
		}
		return []int64{lacking, selective, int64(len(a.Limit.Per)), unbilled, int64(a.Window.Start - a.Window.End)}
	}
	return slices.MinFunc(quotas, func(a, b policy.Applied) int {
		return cmp.Or(slices.Compare(distance(a), distance(b)), strings.Compare(a.Limit.Name, b.Limit.Name))
	}).Limit.Name
}
