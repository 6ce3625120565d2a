package problem

import "testing"

func TestOnlyTheCallersOwnDoingIsA4xx(t *testing.T) {
	for reason, status := range map[string]int{
		"rate": 429, "concurrency": 429, "quota": 429, "queue_timeout": 429,
		"suspended": 403, "blocked": 403, "unknown_tenant": 403,
		"no_policy": 503, "unavailable": 503, "from a later release": 503,
	} {
		if got := Denial(reason, "", "").Status; got != status {
			t.Errorf("%s: got %d, want %d", reason, got, status)
		}
	}
}

func TestABlocksIDIsKeptFromTheClient(t *testing.T) {
	if p := Denial("blocked", "leak-7", "d-1"); len(p.ViolatedPolicies) > 0 {
		t.Errorf("got %+v", p)
	}
}
