package e2e

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const prepaidPolicy = `
meters:
  cost: {currency: USD, sum: [{meter: tokens, price: 0.01}]}
plans:
  prepaid:
    currency: USD
    limits:
      balance: {quota: 0/lifetime, meter: cost, risk: high}
tenants:
  acme: {plan: prepaid}
`

func TestThreeEnforcersSpendAPrepaidBalanceOnce(t *testing.T) {
	t.Parallel()
	s := newSystem(t, stores{})
	s.writePolicy(prepaidPolicy)
	s.dev.start()
	s.awaitProof()
	enforcers := []*process{s.dev, s.startEnforcer("second"), s.startEnforcer("third")}
	grant := func(id, amount, expires string) {
		s.run("adjust", "acme", "--id", id, "--reason", "bought", "--limit", "balance", "--grant", amount, "--expires", expires).expect(0)
	}
	awaitLeft := func(amount string) {
		t.Helper()
		for _, p := range enforcers {
			eventually(t, amount+" is left", func() bool {
				usage, err := p.client.Usage(t.Context(), &quotaledgerv1.UsageRequest{Tenant: "acme"})
				return err == nil && !usage.GetDegraded() && usage.GetLimits()[0].GetRemainingAmount() == amount && usage.GetLimits()[0].GetCreditAmount() == amount
			})
		}
	}
	// Each call reserves 0.30.
	reserve := func(calls int) answers {
		return send(t, calls, 12, &request{Tenant: "acme", Reserve: true, Usage: map[string]int64{"tokens": 30}}, enforcers...)
	}

	grant("first", "10.00", "never")
	awaitLeft("10.00")
	reserved := reserve(120)
	equal(t, "reservations within 10.00", reserved.allowed(), 33)
	for i, a := range reserved {
		if a.GetAllowed() {
			_, err := enforcers[(i+1)%3].client.Settle(t.Context(), &quotaledgerv1.SettleRequest{Ticket: a.GetTicket(), Usage: map[string]int64{"tokens": 20}})
			must(t, err)
		}
	}
	awaitLeft("3.40")

	options, err := redis.ParseURL(s.redis)
	must(t, err)
	client := redis.NewClient(options)
	defer client.Close()
	must(t, client.FlushDB(t.Context()).Err())
	awaitLeft("3.40")

	grant("brief", "50.00", time.Now().Add(5*time.Second).UTC().Format(time.RFC3339))
	s.awaitRows("SELECT count() FROM expiries", "(1)")
	awaitLeft("3.40")
	equal(t, "reservations within what has not expired", reserve(60).allowed(), 11)
	s.verify()
	s.expectRows("SELECT used, credited, excess FROM statements", "(9900000000,9900000000,0)")
}
