package lease_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"quotaledger/enforcer/internal/claimtest"
	"quotaledger/enforcer/internal/lease"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

var noon = claimtest.Noon

func grant(units int64, epoch ledger.Epoch, at policy.Instant) lease.Grant {
	return lease.Grant{Units: units, Epoch: epoch, At: at, Expires: at.Add(counter.GrantLife)}
}

func TestEveryUnitIsSpentOrReturnedOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, kind := range []counter.Kind{counter.Quota, counter.Bucket} {
		var l lease.Lease
		in, out := map[ledger.Epoch]int64{}, map[ledger.Epoch]int64{}
		for step := range 2000 {
			now := noon.Add(time.Duration(step) * 100 * time.Millisecond)
			var left lease.Grant
			switch random.IntN(5) {
			case 0:
				left = l.End()
			case 1, 2:
				g := grant(random.Int64N(10), ledger.Epoch(random.IntN(2)), now.Add(-time.Duration(random.IntN(12))*100*time.Millisecond))
				in[g.Epoch] += g.Units
				left = l.Add(g, kind)
			default:
				var spent bool
				if left, spent = l.Spend(random.Int64N(4), now, lease.Kept{}); spent && left.Expires <= now {
					t.Fatalf("spent %+v at %v", left, now)
				}
			}
			out[left.Epoch] += left.Units
		}
		left := l.End()
		out[left.Epoch] += left.Units
		for epoch, units := range in {
			claimtest.Want(t, "units that left", out[epoch], units)
		}
	}
}

func TestOnlyAQuotaMergesGrantsOfDifferentTimes(t *testing.T) {
	older, newer := grant(3, 7, noon), grant(5, 7, noon.Add(time.Millisecond))
	var quota, rate lease.Lease
	quota.Add(older, counter.Quota)
	claimtest.Want(t, "a quota's surplus", quota.Add(newer, counter.Quota).Units, 0)
	claimtest.Want(t, "a quota's lease", quota.End(), grant(8, 7, newer.At))
	rate.Add(newer, counter.Bucket)
	claimtest.Want(t, "a rate's surplus", rate.Add(older, counter.Bucket), older)
	claimtest.Want(t, "a rate's lease", rate.End(), newer)
}

func TestAWishFollowsDemandAndRoom(t *testing.T) {
	wish := func(checks int, gap time.Duration, remaining int64) int64 {
		var d lease.Demand
		now := noon
		for range checks {
			now = now.Add(gap)
			d.Add(now, 10)
		}
		return d.Wish(now, 10, remaining, 2)
	}
	claimtest.Want(t, "a first check", wish(1, time.Second, 1e6), 0)
	claimtest.Want(t, "80 other checks in the last second", wish(81, time.Millisecond, 1e6), 700)
	claimtest.Want(t, "quiet, and far from the limit", wish(2, 2*time.Second, 1280), 40)
	claimtest.Want(t, "quiet, and nearer", wish(2, 2*time.Second, 1279), 0)
	claimtest.Want(t, "too quiet", wish(2, 3*time.Second, 1e6), 0)
}
