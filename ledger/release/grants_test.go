package release

import (
	"slices"
	"testing"

	"quotaledger/policy"
	"quotaledger/test/storetest"
)

func TestEveryFollowerHasTheSameGrantsEvenWithoutKafka(t *testing.T) {
	m, dir := newTeam(t, storetest.Kafka(t)), t.TempDir()
	first := policy.Grant{
		Tenant: "acme", ID: "order-1", Limit: "spend", Subject: "app=web", Meter: "cost", Currency: "USD", Units: policy.MaxMoney - 1,
		At: now(), Expires: policy.Forever, Paid: "100.00", PaidCurrency: "USD", Actor: "ada", Reason: "prepaid", Made: now(),
	}
	raced, tooMuch, void, finer := first, first, first, first
	raced.Units, tooMuch.ID, void.Voided, finer.Paid = 5, "order-2", true, "0.001"
	publish := func(grants ...policy.Grant) error {
		return m.log.PublishBatch(m.ctx, m.signup, TenantBatch{Grants: grants, Signed: first.Made, Actor: first.Actor, Reason: first.Reason})
	}
	wantError(t, publish(first, finer), "paid")
	m.must(publish(first, raced, tooMuch, void))

	online, history := m.follow(dir)
	m.must(online.CatchUp(m.ctx))
	_, saved := m.follow(dir)
	for _, got := range [][]policy.Grant{history.Grants("acme"), saved.Grants("acme")} {
		if !slices.Equal(got, []policy.Grant{void}) {
			t.Errorf("got %+v", got)
		}
	}
}
