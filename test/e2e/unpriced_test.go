package e2e

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestUsageWithNoPriceIsFlaggedAndThenRestated(t *testing.T) {
	t.Parallel()
	const flagged = "SELECT meter, sum(quantity) FROM unpriced_usage GROUP BY meter ORDER BY meter"
	const spent = "SELECT sum(used) FROM statements WHERE limit_name = 'spend'"
	// The table lacks the price of output in a large call.
	whole := blocks(t, "money.md", "yaml")[0] + "\ntenants: {acme: {plan: team}}\n"
	r, s := newReader(t), newSystem(t, stores{})
	r.env = append(r.env, "QUOTALEDGER_CONFIG="+s.config())
	s.writePolicy(strings.Replace(whole, "above: 200000", "above: 900000", 1))
	s.dev.start()
	s.awaitProof()

	const check = "quotaledger check acme --attribute model=large "
	r.shell(check+"--usage input_tokens=1000,cached_tokens=400,output_tokens=100").expect(0, "spend: 504.9974 of 505.00 USD left")
	r.shell(check+"--usage input_tokens=400000,output_tokens=1").expect(0, "unpriced", `"output_tokens"`)
	var reserved struct {
		Ticket string
		ID     string `json:"decision_id"`
	}
	must(t, json.Unmarshal([]byte(r.shell(check+"--usage input_tokens=1000,output_tokens=50 --reserve --format json").expect(0).stdout), &reserved))
	r.shell("quotaledger settle "+reserved.Ticket+" --usage input_tokens=400000,output_tokens=2000").expect(0, `"output_tokens" has no price`)
	r.shell("quotaledger usage acme --format csv").expect(0, ",5.00,1.0026,503.9974,1.0026,0.00,0.00,0.00,0.00,USD")
	r.save("calls.csv", "time,input_tokens,output_tokens\n2026-03-02T10:00:00Z,800000,10000\n")
	r.shell("quotaledger import calls.csv --set tenant=acme --set model=large --meter input_tokens --meter output_tokens").
		expect(0, `10000 units of "output_tokens" are unpriced`)
	s.verify()
	s.expectRows(flagged, "('output_tokens',12000)")
	s.expectRows(spent, "(3002600000)")
	r.shell("quotaledger explain "+reserved.ID).expect(0,
		`400000 of "input_tokens (model: large)", at 0.0000025 USD each: 1.00 USD`, `2000 of "output_tokens", which no term of "cost" priced`)
	row := strings.Trim(s.rows("SELECT decision_id FROM usage_entries WHERE kind = 'import'")[0], "(')")
	r.shell("quotaledger explain --format json "+row).expect(0, `"term":"input_tokens (model: large)","unit_price":2500,"quantity":800000`)

	s.writePolicy(whole)
	s.awaitRows("SELECT max(version) FROM releases", "(2)")
	r.shell(`quotaledger restate acme --from 2026-03-01 --release 2 --reason "large calls had no price"`).expect(0)
	s.awaitRows(flagged, "")
	s.awaitRows(spent, "(3182600000)")
	s.verify()
}
