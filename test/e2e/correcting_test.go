package e2e

import (
	"encoding/csv"
	"strings"
	"testing"
)

func TestCorrectingAMistakeWorksAsWritten(t *testing.T) {
	t.Parallel()
	const page = "correcting.md"
	const march = "SELECT toFloat64(sum(amount)) FROM charges WHERE toYYYYMM(period_start) = 202603"
	r, s, document := newReader(t), newSystem(t, stores{}), blocks(t, page, "yaml")[0]
	r.open()
	r.untyped = map[string][]string{page: r.untyped[page]}
	r.env = append(r.env, "QUOTALEDGER_CONFIG="+s.config())
	s.writePolicy(document)
	s.dev.start()
	s.awaitProof()
	r.save("usage.csv", blocks(t, page, "csv")[0])
	r.shell("quotaledger tenant set acme --plan starter --at 2026-03-01 && quotaledger import usage.csv").expect(0)
	s.awaitRows(march, "(1030)")

	r.through(page, "tenant set").expect(0, "1030.00", "500.00", "closed periods")
	s.awaitRows(march, "(500)")

	s.writePolicy(strings.Replace(document, "0.20", "0.02", 1))
	s.awaitRows("SELECT max(version) FROM releases", "(2)")
	r.through(page, "--dry-run").expect(0, "500.00", "320.00", "nothing was recorded")
	s.expectRows("SELECT count() FROM price_corrections", "(0)")
	r.through(page, "restate acme").expect(0, "320.00", "closed period")
	s.awaitRows(march, "(320)")

	r.through(page, "void acme").expect(0, "320.00", "300.00", "Rows voided: 1")
	s.awaitRows(march, "(300)")
	r.read("3k7qv2m4xw6zt5ab", strings.Trim(s.rows("SELECT stream FROM streams WHERE kind = 'import'")[0], "(')"))
	r.through(page, "void --import").expect(0, "Rows voided: 1")
	r.shell("quotaledger import usage.csv").expect(0)
	s.verify()
	s.expectRows("SELECT sum(used) FROM statements", "(0)")

	r.save("fixed.csv", blocks(t, page, "csv")[1])
	r.through(page, "--dry-run").expect(0, "300.00", "340.00", `New units: 22000 of "requests"`)
	s.expectRows("SELECT sum(used) FROM statements", "(0)")
	r.through(page, "--replaces").expect(0, "300.00", "340.00")
	s.awaitRows(march, "(340)")
	s.verify()

	correctAnEstimatedCall(r, s, page, strings.Replace(document, "0.20", "0.02", 1))

	r.through(page, "restate --all").expect(0, "No amount changes")
	r.expectAllTyped()

	s.dev.stop()
	s.run("rebuild").expect(0) // This records the last of the log.
	rebuilt := s.onAnEmptyLedger()
	rebuilt.rebuild().expect(0)
	rebuilt.expectViewsOf(s, "reservations", "usage_entries", "writes")
}

// correctAnEstimatedCall has a real enforcer settle a call with a guess, under a cap that then has no room for another.
func correctAnEstimatedCall(r *reader, s *system, page, document string) {
	s.writePolicy(document + `  metered:
    currency: USD
    limits:
      spend: {quota: 0/lifetime, meter: cost, overage: {max: 3.00}}
default_plan: metered
meters:
  cost: {currency: USD, sum: [{meter: input_tokens, price: {amount: 3, per: 1000000}}, {meter: output_tokens, price: {amount: 15, per: 1000000}}]}
`)
	var answer []string
	reserve := func() bool {
		got := s.run("check", "globex", "--reserve", "--usage", "input_tokens=1000,output_tokens=140000", "--format", "csv", "--api", s.dev.grpc).expect(0)
		rows, err := csv.NewReader(strings.NewReader(got.stdout)).ReadAll()
		must(s.t, err)
		answer = rows[1]
		return answer[0] == "true"
	}
	eventually(s.t, "the plan is in force", reserve)
	decision, ticket := answer[7], answer[8]
	s.run("settle", ticket, "--estimated", "--usage", "output_tokens=150000", "--api", s.dev.grpc).expect(0)
	equal(s.t, "another call fits", reserve(), false)
	s.awaitRows("SELECT outcome FROM reservations", "('estimated')")

	r.read("6d5w2kq7zr3mbx4c-42", decision)
	r.through(page, "--dry-run").expect(0, "2.25", "0.14", "Would record")
	s.expectRows("SELECT outcome FROM reservations", "('estimated')")
	r.through(page, "--call").expect(0, "2.25", "0.14", "Recorded")
	s.run("explain", decision).expect(0, "corrected to its real usage", `8800 of "output_tokens"`, "the provider's count")
	s.run("billing", "preview", "globex").expect(0, "8800", "1200")
	s.run("history", "globex").expect(0, "8800", "1200")
	eventually(s.t, "the cap has room again", reserve)
	s.verify()
}
