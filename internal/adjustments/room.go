package adjustments

import (
	"maps"
	"math/big"
	"slices"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// worthOfRoom prices what a write lets accounts use in windows that have not ended.
func worthOfRoom(h *policy.History, now policy.Instant, room map[ledger.Account]int64) worth {
	type meter struct {
		holding
		name string
	}
	total, meters := worth{}, map[meter]map[string]quotaRoom{}
	for account, more := range room {
		held, amount := value(h, account, now, more, "")
		quota, found := h.Quota(account.Tenant, account.Limit, now)
		if !found {
			total.add(held, amount)
			continue
		}
		m := meter{held, quota.Limit.Meter}
		if meters[m] == nil {
			meters[m] = map[string]quotaRoom{}
		}
		if others, found := meters[m][account.Limit]; found {
			amount.Add(amount, others.worth)
		}
		meters[m][account.Limit] = quotaRoom{quota, amount}
	}
	if len(meters) == 0 {
		return total
	}
	replaced := map[string]bool{}
	for _, l := range h.Latest().Policy.AllLimits() {
		for _, name := range l.Replaces {
			replaced[name] = true
		}
	}
	for m, quotas := range meters {
		total.add(m.holding, worthOnOneMeter(slices.Collect(maps.Values(quotas)), replaced))
	}
	return total
}

// quotaRoom is the worth of the room in all of a quota's accounts.
type quotaRoom struct {
	policy.Applied
	worth *big.Rat
}

// worthOnOneMeter adds up the room of quotas that may count different calls, or that each bill for them.
// Where one quota counts all that the others do, the room of those that bill nothing is the same usage over again.
func worthOnOneMeter(quotas []quotaRoom, replaced map[string]bool) *big.Rat {
	all, billed := new(big.Rat), new(big.Rat)
	for _, q := range quotas {
		all.Add(all, q.worth)
		if q.Limit.OveragePrice != nil || q.Limit.BorrowPrice != nil {
			billed.Add(billed, q.worth)
		}
	}
	for _, q := range quotas {
		countsEveryCall := len(q.Limit.Conditions()) == 0 && len(q.Limit.Per) == 0 && !replaced[q.Limit.Name]
		exceeds := func(other quotaRoom) bool {
			return other.Window.Start < q.Window.Start || other.worth.Cmp(q.worth) > 0
		}
		if countsEveryCall && !slices.ContainsFunc(quotas, exceeds) {
			return larger(q.worth, billed)
		}
	}
	return all
}
