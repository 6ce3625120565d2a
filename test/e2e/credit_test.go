package e2e

import "testing"

func TestCreditWorksAsWritten(t *testing.T) {
	t.Parallel()
	const page = "credit.md"
	const months = `SELECT toMonth(period_start), toFloat64(sum(amount)), toFloat64(sum(earned)) FROM charges WHERE toYYYYMM(period_start) <= 202604 GROUP BY 1 ORDER BY 1`
	const expiries = "SELECT revision, toFloat64(amount) FROM expiries ORDER BY revision"
	r, s := newReader(t), newSystem(t, stores{})
	r.open()
	r.untyped = map[string][]string{page: r.untyped[page]}
	r.env = append(r.env, "QUOTALEDGER_CONFIG="+s.config())
	s.writePolicy(blocks(t, page, "yaml")[0] + `
  prepaid: {currency: USD, limits: {spend: {quota: 0/lifetime, meter: cost}}}
  other: {currency: USD, limits: {budget: {quota: 1.00/month, meter: cost}}}
`)
	s.dev.start()
	s.awaitProof()
	r.save("usage.csv", blocks(t, page, "csv")[0])
	r.shell("quotaledger tenant set acme --plan team --at 2026-03-01 && quotaledger import usage.csv").expect(0)
	s.awaitRows(months, "(3,55,0) (4,22,0)")

	const grant = `quotaledger adjust acme --id order-1 --reason "prepaid credit" --limit spend `
	r.shell(grant+"--grant 110 --paid 100").expect(2, "--paid", "--expires")
	r.shell(grant+"--grant 110 --paid 100.001 --expires never").expect(2, "--paid", "more decimals")
	r.shell(grant+"--grant 7.50 --expires never --dry-run").expect(0, "Would record", "from 0.00 to 7.50 USD")
	r.through(page, "adjust acme").expect(0, "55.00", "100.00", "closed periods", "before 2026-05-01 00:00:00 UTC", "Recorded")
	r.shell(grant+"--grant 110 --paid 100 --expires 2026-05-01").expect(0, "Already recorded")
	r.shell(grant+"--grant 110").expect(1, "a lasting grant")
	s.awaitRows(months, "(3,100,50) (4,0,50)")
	s.awaitRows(expiries, "(1,33)")
	r.through(page, "grants acme").expect(0, "expired", "110.00", "77.00", "33.00")

	r.save("late.csv", blocks(t, page, "csv")[1])
	r.shell("quotaledger import late.csv").expect(0, `expired credit on "spend" of "acme" goes from 33.00 to 22.00 USD`)
	s.awaitRows(months, "(3,100,60) (4,0,40)")
	s.awaitRows(expiries, "(1,33) (2,-11)")
	r.shell("quotaledger grants acme --format json").expect(0, `"used":"88.00","expired":"22.00","left":"0.00"`)

	r.through(page, "void acme").expect(0, "66.00", "22.00", "Grants voided: 1")
	s.awaitRows(months, "(3,66,0) (4,22,0)")
	s.awaitRows(expiries, "(1,33) (2,-11) (3,-22)")
	r.shell(`quotaledger adjust acme --id case-1 --reason retries --limit spend --usage -1.50 --at 2026-04-11`).expect(0, "20.50", "-1.50 USD")

	// Each command shows what it does to a prepaid balance, though no total changes.
	const adjust = "quotaledger adjust globex --reason test --limit spend "
	r.shell(adjust+"--id g --grant 5").expect(1, `no tenant "globex"`)
	r.shell("quotaledger grants globex").expect(1, `no tenant "globex"`)
	r.shell("quotaledger tenant set globex --plan prepaid --at 2026-03-01").expect(0)
	r.shell(adjust+"--id g --grant 5.000 --dry-run").expect(0, "5.000 is read as 5 USD", "add --expires")
	r.shell(adjust+"--id g --grant 5 --at 2100-01-01 --expires never --dry-run").expect(0, "at 2100-01-01T00:00:00Z goes from 0.00 to 5.00 USD")
	r.shell(adjust+"--id g --grant 50 --paid 1.000 --at 2026-03-01 --expires never").expect(0, "1.000 is read as 1 USD", "from 0.00 to 50.00 USD")
	r.save("globex.csv", "id,time,tenant,meter,units\nrow,2026-03-10T09:00:00Z,globex,messages,2000\n")
	r.shell("quotaledger import globex.csv").expect(0, "earned_after", "0.40", `credit left on "spend" of "globex" goes from 50.00 to 30.00 USD`)
	r.shell(adjust+"--id u --usage 2 --dry-run").expect(0, "from 30.00 to 28.00 USD")
	r.shell("quotaledger void globex row --reason test --dry-run").expect(0, "from 30.00 to 50.00 USD")
	r.shell("quotaledger tenant set globex --plan team --at 2026-03-01 --dry-run").expect(0, "from 30.00 to 35.00 USD")
	r.shell("quotaledger tenant set globex --plan other --dry-run").expect(0, "no quota can draw on the 30.00 USD")
	r.shell("quotaledger void acme case-1 --reason test").expect(1, "`grants` lists", "names an adjustment")
	r.shell("quotaledger check --usage cost=1.50").expect(2, "counts billionths")
	r.shell("quotaledger void globex g --reason test").expect(0, "from 30.00 to 0.00 USD", "20.00 USD of usage", "`excess: bill`")
	r.shell("quotaledger billing preview globex --at 2026-03-01").expect(0, "messages", "waived", "-20.00")
	s.awaitRows(`SELECT toFloat64(sum(amount)) FROM charges WHERE tenant = 'globex' AND subkind = 'waived'`, "(-20)")
	s.verify()
	r.expectAllTyped()
}
