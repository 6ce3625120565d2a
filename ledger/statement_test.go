package ledger_test

import (
	"testing"

	"quotaledger/ledger"
	"quotaledger/policy"
)

func TestStatementFillsInOrder(t *testing.T) {
	big := policy.Terms{Since: 1, Quota: 100, BorrowMax: 10, Repay: true, OverageMax: 20}
	small := policy.Terms{Since: 2, Quota: 50, OverageMax: policy.Unbounded}
	for name, c := range map[string]struct {
		usage   []ledger.Usage
		repaid  int64
		want    policy.Split
		toRepay int64
	}{
		"past all three": {
			usage: []ledger.Usage{{Terms: big, Used: 135}},
			want:  policy.Split{Included: 100, Borrowed: 10, Overage: 20, Excess: 5}, toRepay: 10,
		},
		"a top-up and a repayment move the allowance": {
			usage: []ledger.Usage{{Terms: big, Used: 105}, {Terms: big, Granted: 7}}, repaid: 4,
			want: policy.Split{Included: 103, Borrowed: 2}, toRepay: 2,
		},
		"a downgrade leaves included units included": {
			usage: []ledger.Usage{{Terms: small, Used: 5}, {Terms: big, Used: 80}},
			want:  policy.Split{Included: 80, Overage: 5},
		},
		"a correction takes back the latest units": {
			usage: []ledger.Usage{{Terms: big, Used: 115}, {Terms: small, Used: -8}},
			want:  policy.Split{Included: 100, Borrowed: 7}, toRepay: 7,
		},
		"usage never falls below nothing": {
			usage: []ledger.Usage{{Terms: big, Used: 3}, {Terms: small, Used: -8}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := ledger.NewStatement(ledger.AccountWindow{}, c.usage, c.repaid)
			if got.Split != c.want || got.ToRepay() != c.toRepay {
				t.Errorf("got %+v with %d to repay, want %+v with %d", got.Split, got.ToRepay(), c.want, c.toRepay)
			}
			if sum := c.want.Included + c.want.Borrowed + c.want.Overage + c.want.Excess; got.Used != sum {
				t.Errorf("used %d, want %d", got.Used, sum)
			}
		})
	}
}
