package billing_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"testing"

	cloudevents "github.com/cloudevents/sdk-go/v2/event"
	"github.com/santhosh-tekuri/jsonschema/v6"

	bt "quotaledger/billing/internal/billingtest"
	"quotaledger/internal/grants"
	"quotaledger/ledger/event"
	"quotaledger/ledger/kafka"
	"quotaledger/policy"
)

func TestEventsMatchTheirSchemas(t *testing.T) {
	t.Parallel()
	l := bt.BilledMarch(t)
	// A close without a currency or lines, and the statement of a limit that has no tenant.
	l.Release("2026-04-04", "plans: {free: {limits: {calls: {quota: 5/day, alerts_below: [5]}}}}\ndefault_plan: free\nshared: {all: {quota: 9/day}}")
	l.Enforcer().Use("stranger", "2026-04-05", 1).Record()
	l.KeepRecording().Grant(grants.Request{Tenant: "stranger", ID: "pack", Limit: "calls", Amount: "9", At: bt.At("2026-04-06"), Expires: bt.At("2026-04-07")})
	l.Grant(grants.Request{Tenant: "stranger", ID: "mistake", Limit: "calls", Amount: "9", At: bt.At("2026-04-06"), Expires: policy.Forever})
	_, err := l.Grants().Void(t.Context(), grants.Void{Tenant: "stranger", IDs: []string{"mistake"}, Actor: "ada", Reason: "a mistake"})
	bt.Must(t, err)
	l.Close("2026-05-01")

	compiler, schemas := jsonschema.NewCompiler(), map[event.Type]*jsonschema.Schema{}
	compiler.AssertFormat()
	for _, kind := range event.Types() {
		var err error
		schemas[kind], err = compiler.Compile("../schemas/events/" + string(kind) + ".schema.json")
		bt.Must(t, err)
	}
	seen := map[event.Type]bool{}
	for _, r := range l.Records(kafka.Billing) {
		var standard cloudevents.Event
		bt.Must(t, json.Unmarshal(r.Value, &standard))
		bt.Must(t, standard.Validate())
		own := event.Type(standard.Type())
		seen[own] = true
		value, err := jsonschema.UnmarshalJSON(bytes.NewReader(r.Value))
		bt.Must(t, err)
		for kind, schema := range schemas {
			if err := schema.Validate(value); (err == nil) != (kind == own) {
				t.Errorf("%s by the schema of %s: %v", r.Value, kind, err)
			}
		}
		// A field that the schema does not require is one that it has not been told of.
		whole := value.(map[string]any)
		data := whole["data"].(map[string]any)
		for field := range data {
			fewer := maps.Clone(data)
			delete(fewer, field)
			if whole["data"] = fewer; schemas[own].Validate(whole) == nil {
				t.Errorf("the schema of %s does not require %s", own, field)
			}
		}
	}
	if len(seen) != len(schemas) {
		t.Errorf("saw only %v", seen)
	}
}
