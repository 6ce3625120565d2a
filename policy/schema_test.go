package policy

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"quotaledger/policy/internal/yamldoc"
)

const schemaPath = "../schemas/policy.schema.json"

func TestSchemaHasTheParsersKeys(t *testing.T) {
	type schema struct {
		Properties map[string]schema
		Defs       map[string]schema `json:"$defs"`
	}
	text, err := os.ReadFile(schemaPath)
	if err != nil {
		t.Fatal(err)
	}
	var root schema
	if err := json.Unmarshal(text, &root); err != nil {
		t.Fatal(err)
	}
	same := func(name string, s schema, keys []string) {
		if got, want := sortedKeys(s.Properties), slices.Sorted(slices.Values(keys)); !slices.Equal(got, want) {
			t.Errorf("%s: the schema has %v, and the parser %v", name, got, want)
		}
	}
	same("policy", root, policyKeys)
	for name, keys := range map[string][]string{
		"endpoint": endpointKeys, "plan": planKeys, "change": changeKeys, "tenant": tenantKeys, "region": regionKeys, "meter": meterKeys, "addend": addendKeys,
		"limit": limitKeys, "condition": conditionKeys, "price_form": priceKeys, "package": packageKeys, "tier": tierKeys,
		"range": rangeKeys, "term_price": termPriceKeys,
	} {
		same(name, root.Defs[name], keys)
	}
	for name, keys := range nestedKeys {
		same(name, root.Defs["limit"].Properties[name], keys)
	}
}

func TestSchemaAndParserAgree(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile(schemaPath)
	if err != nil {
		t.Fatal(err)
	}
	valid := map[string]bool{
		"shared: {a: {rate: 1/s, mode: dry}}": false, "shared: {a: {quota: 1/decade}}": false, "shared: {a: {concurrency: -1}}": false,
		"plans: {a: {currency: USD, fee: -1}}": false, "shared: {a: {rate: 1/s, match: {a: {nor: b}}}}": false,
		"shared: {a: {quota: 1/year}}": true, "plans: {a: {period: week}}": false, "plans: {a: {from: {2027-02-01: {period: year}}}}": false,
		"plans: {a: {negotiable: {discount: 0.25}}}": false, "plans: {a: {negotiable: {fee: 5%}}}": false,
		"plans: {a: {on_change: split}}": false, "plans: {a: {from: {february: {headers: none}}}}": false,
		"plans: {a: {from: {2027-02-01: {currency: EUR}}}}": false, "plans: {a: {on_change: prorate, from: {2027-02-01: {fee: null}}}}": true,
	}
	for meter, ok := range map[string]bool{
		"currency: USD, sum: [{meter: a, less: [b], when: {a: {above: 1}}, price: {amount: 2.50, per: 1000}}]": true,
		"currency: USD, sum: [{meter: a, times: 2}]":                                                           false, "sum: [{meter: a, price: 2}]": false, "currency: USD, sum: [{meter: a, price: 1, when: {a: {}}}]": false,
	} {
		valid["meters: {m: {"+meter+"}}\nplans: {p: {currency: USD, limits: {a: {quota: 5/day, meter: m}}}}"] = ok
	}
	valid[`{meters: {m: {currency: USD, sum: [{meter: a, price: 1}]}}, regions: [us], plans: {p: {currency: USD, limits: {a: {quota: 5.50/day, meter: m, floor: 0.5,
		borrow: {max: 0.5}, overage: {max: 1.5, price: {volume: [{up_to: 0.5, unit: 1}, {unit: 2}]}}, rollover: {max: 0.5, windows: 2}, alerts_below: [0.5]}}}}}`] = true
	examples, _ := filepath.Glob("../docs/examples/*.yaml")
	for _, path := range append(examples, "testdata/everything.yaml") {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		valid[string(text)] = true
	}
	for text, want := range valid {
		root, err := yamldoc.Read("p.yaml", []byte(text))
		if err != nil {
			t.Fatal(err)
		}
		encoded, _ := json.Marshal(root.Value())
		value, _ := jsonschema.UnmarshalJSON(bytes.NewReader(encoded))
		_, parseErr := Parse("p.yaml", []byte(text))
		if schemaErr := schema.Validate(value); (schemaErr == nil) != want || (parseErr == nil) != want {
			t.Errorf("%.80s\nwant valid: %v\nschema: %v\nparser: %v", text, want, schemaErr, parseErr)
		}
	}
}
