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
	s.writePolicy(blocks(t, page, "yaml")[0])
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
	r.shell("quotaledger import late.csv").expect(0)
	s.awaitRows(months, "(3,100,60) (4,0,40)")
	s.awaitRows(expiries, "(1,33) (2,-11)")
	r.shell("quotaledger grants acme --format json").expect(0, `"used":"88.00","expired":"22.00","left":"0.00"`)

	r.through(page, "void acme").expect(0, "66.00", "22.00", "Grants voided: 1")
	s.awaitRows(months, "(3,66,0) (4,22,0)")
	s.awaitRows(expiries, "(1,33) (2,-11) (3,-22)")
	r.shell(`quotaledger adjust acme --id case-1 --reason retries --limit spend --usage -1.50 --at 2026-04-11`).expect(0, "20.50", "-1.50 USD")
	s.verify()
	r.expectAllTyped()
}
