package door

import (
	"strconv"
	"testing"
	"time"

	"quotaledger/policy"
)

func TestHotKeysStandOutOfAFloodInBoundedMemory(t *testing.T) {
	var h hotKeys
	now := time.Unix(1_800_000_000, 0)
	const flood = 10_000
	for i := range flood {
		h.add(hotKey(&policy.Request{Tenant: "made-up-" + strconv.Itoa(i)}), now)
		h.add(hotKey(&policy.Request{Tenant: "acme", Attributes: map[string]string{"user": strconv.Itoa(i)}}), now)
		if i%2 == 0 {
			h.add(hotKey(&policy.Request{Attributes: map[string]string{"ip": "192.0.2.1", "route": "login"}}), now)
		}
	}
	if len(h.counts) > hotCounters {
		t.Errorf("%d keys are kept", len(h.counts))
	}
	const scale, slack = hotSampling / 10.0, 2.5 * flood / (hotCounters + 1)
	for rank, count := range map[int]float64{1: flood, 2: flood / 2, 3: 1} {
		if got := h.perSecond(rank, now.Add(hotSpan)); got > count*scale || got < (count-slack)*scale {
			t.Errorf("rank %d has %v checks a second, want nearly %v", rank, got, count*scale)
		}
	}
	equal(t, "after an idle span", h.perSecond(1, now.Add(2*hotSpan)), 0)
}
