package e2e

import "testing"

func startInNewYork(t *testing.T) *system {
	t.Helper()
	s := newSystem(t, stores{})
	s.writePolicy(`
plans:
  open: {currency: USD, limits: {calls: {quota: 10/month, overage: {price: 1}}}}
tenants:
  ny: {plan: open, timezone: America/New_York}
`)
	s.dev.start()
	s.awaitProof()
	return s
}

func TestATimeWithNoZoneIsTheTenants(t *testing.T) {
	t.Parallel()
	s := startInNewYork(t)
	for id, at := range map[string]string{"local": "2026-03-01", "utc": "2026-03-01T00:00:00Z"} {
		s.run("adjust", "ny", "--id", id, "--reason", "a top-up", "--limit", "calls", "--grant", "5", "--at", at).expect(0)
	}
	s.awaitRows("SELECT toString(toDate(window_start)), granted FROM statements ORDER BY 1", "('2026-02-01',5) ('2026-03-01',5)")
	s.run("billing", "preview", "ny", "--at", "2026-03-01").expect(0, `"ny", 2026-03-01T05:00:00Z to`)
	s.run("billing", "preview", "ny", "--at", "March").expect(2, "--at")
}

func TestTablesSayThatAQuotaWithNoCapIsUnlimited(t *testing.T) {
	t.Parallel()
	s := startInNewYork(t)
	s.run("usage", "ny").expect(0, "unlimited")
	s.run("usage", "ny", "--format", "json").expect(0, `"remaining":4503599627370496`)
	s.run("check", "ny").expect(0, "calls: unlimited")
	s.run("check", "ny", "--format", "csv").expect(0, "of 4503599627370496 left")
}

func TestHistoryThatIsLoadedBeforeAnyCloseNeedsNoAdjustment(t *testing.T) {
	t.Parallel()
	s := newSystem(t, stores{env: []string{"QUOTALEDGER_BILLING_SCHEDULE=@every 24h"}})
	s.writePolicy("plans:\n  paid: {currency: USD, fee: 30, limits: {calls: {quota: 10/month, overage: {price: 1}}}}\n")
	s.dev.start()
	s.awaitProof()
	s.run("tenant", "set", "acme", "--plan", "paid", "--at", "2026-03-01").expect(0)
	s.run("billing", "close", "--dry-run").expect(0, "30.00")
	s.importText("time,tenant,units\n2026-03-10T09:00:00Z,acme,15\n")
	s.run("billing", "close").expect(0)
	s.awaitRows("SELECT kind, toFloat64(amount) FROM charges WHERE period_start = '2026-03-01' ORDER BY kind", "('fee',30) ('overage',5)")
}
