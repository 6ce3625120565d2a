package sums_test

import (
	"math/rand/v2"
	"testing"

	"quotaledger/internal/sums"
	"quotaledger/ledger"
	"quotaledger/policy"
)

type stored struct {
	from sums.Source
	row  sums.Row
}

// total is what is compared, for one day and epoch.
type total struct{ used, tallies int64 }

func TestSumsEqualThoseOfTheRowsWithTheHighestPrecedence(t *testing.T) {
	var followed, refused int
	for seed := range uint64(300) {
		random, account, counting := rand.New(rand.NewPCG(seed, 0)), sums.NewAccount(), map[sums.ID]stored{}
		for now := range policy.Instant(200) {
			n := uint64(now) //nolint:gosec // It is small.
			if random.IntN(8) == 0 {
				n = random.Uint64N(n + 1)
			}
			s := stored{
				sums.Source{Part: sums.Part{Day: policy.Day(random.Int32N(2))}, Epoch: ledger.Epoch(random.Uint64N(3))},
				sums.Row{ID: sums.ID{n * 0x9e3779b97f4a7c15 >> 60, n}, Stamp: now, Amounts: sums.Amounts{Used: random.Int64N(100) - 30}},
			}
			// Later rows mostly have a lower precedence, as those of named tallies do.
			s.row.Precedence = sums.Precedence{byte(250 - int(now) - random.IntN(30)), byte(now)}
			if n%3 == 0 {
				s.from.Owner, s.row.FirstSeq, s.row.Precedence = "stream", n, sums.Precedence{byte(now)}
			}
			if held, known := counting[s.row.ID]; !known || held.row.Precedence[0] <= s.row.Precedence[0] {
				counting[s.row.ID] = s
			}
			if account.Add(&s.from, []sums.Row{s.row, s.row}) {
				followed++
			} else {
				refused, account = refused+1, sums.NewAccount()
				for _, s := range counting {
					account.AddRecent(&s.from, []sums.Row{s.row})
				}
			}
			if random.IntN(10) == 0 {
				account.Age(now - policy.Instant(random.IntN(40)))
			}
		}
		want := map[sums.Source]total{}
		for _, s := range counting {
			s.from.Owner = ""
			want[s.from] = total{want[s.from].used + s.row.Used, want[s.from].tallies + 1}
		}
		for part, sum := range account.Parts {
			for _, e := range sum.Epochs {
				of := sums.Source{Part: part, Epoch: e.Epoch}
				if got := (total{e.Used, e.Tallies}); got != want[of] {
					t.Fatalf("seed %d: %+v has %v, want %v", seed, of, got, want[of])
				}
				delete(want, of)
			}
		}
		if len(want) > 0 {
			t.Fatalf("seed %d: the sums lack %v", seed, want)
		}
	}
	if refused == 0 || refused > followed/20 {
		t.Errorf("%d rows were followed, and %d refused", followed, refused)
	}
}
