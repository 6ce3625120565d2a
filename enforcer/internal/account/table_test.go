package account

import (
	"testing"
	"unsafe"

	"quotaledger/ledger"
)

func TestAccountsWithOneHashStayApart(t *testing.T) {
	for _, order := range [][]int{{0, 1, 2}, {2, 1, 0}, {1, 2, 0}} {
		s := &NewTable(1 << 20).shards[0]
		var accounts []*State
		for _, tenant := range []string{"a", "b", "c"} {
			accounts = append(accounts, s.add(&key{AccountWindow: ledger.AccountWindow{Account: ledger.Account{Tenant: tenant}}}, 7))
		}
		for _, gone := range order {
			s.remove(accounts[gone])
			for _, a := range accounts {
				if found := s.find(&a.key, 7); a.removed && found != nil || !a.removed && found != a {
					t.Errorf("removing in the order %v, after %d: %s finds %v", order, gone, a.key.Tenant, found)
				}
			}
		}
		if len(s.accounts) != 0 {
			t.Errorf("removing in the order %v leaves the hash", order)
		}
	}
}

func TestTheSizesCoverTheStructs(t *testing.T) {
	// This covers the place in a map, and what the allocator adds.
	const overhead = 64
	if state, tally := unsafe.Sizeof(State{}), unsafe.Sizeof(tally{}); state+overhead > stateBytes || tally > tallyBytes {
		t.Errorf("an account has %d bytes and a tally %d; raise stateBytes or tallyBytes", state, tally)
	}
}
