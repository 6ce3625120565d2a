package importer_test

import (
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"quotaledger/policy"
	"quotaledger/reconcile/importer"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

type (
	fields = map[importer.Field]string
	names  = map[string]string
)

const shopDocument = `
endpoints:
  search: {route: GET /search, cost: 5}
plans:
  pro:
    limits:
      calls: {quota: 100/month}
      input: {quota: 100/month, meter: input_tokens}
      output: {quota: 100/month, meter: output_tokens}
      home: {quota: 100/month, meter: sms, match: {country: US}, replaces: [abroad]}
      abroad: {quota: 100/month, meter: sms}
tenants:
  acme: {plan: pro}
  shop: {plan: pro}
  proj_one: {plan: pro}
`

func startShop(t *testing.T) system {
	s := startWith(t, shopDocument)
	s.record()
	must(t, s.Ledger.RaiseWatermark(t.Context(), "default", policy.InstantOf(now)))
	return s
}

func (s system) file(name string) string {
	s.t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	must(s.t, err)
	return string(text)
}

func (s system) expectRefusal(file string, options importer.Options, want string) {
	s.t.Helper()
	if _, err := s.Import(s.t.Context(), strings.NewReader(file), "usage.csv", options); !strings.Contains(fmt.Sprint(err), want) {
		s.t.Errorf("got %v, want %s", err, want)
	}
}

func ignored(headers ...string) string {
	return fmt.Sprintf("usage.csv: ignored the columns %q; --column FIELD=HEADER or --attribute reads one", headers)
}

const noIDs = "usage.csv: no call has a decision id or a request id, so one that an enforcer has charged would be charged again"

func TestUnreadKeysAreNamed(t *testing.T) {
	s := startShop(t)
	file := s.file("unread-keys.jsonl")
	s.send(file, importer.Options{DryRun: true}, importer.Result{Rows: 2, Imported: 2, Units: 2, Warnings: []string{ignored("event_id", "value")}})
	s.await(s.send(file, importer.Options{Columns: fields{"id": "event_id", "units": "value"}}, importer.Result{Rows: 2, Imported: 1, Units: 5000, Known: 1}))
	s.expectUsage("2026-03-02 calls 5000")
}

func TestAnUnreadColumnThatThePolicyReadsIsNamed(t *testing.T) {
	s := startShop(t)
	file := s.file("no-country.jsonl")
	s.send(file, importer.Options{DryRun: true}, importer.Result{Rows: 1, Imported: 1, Units: 5000, Warnings: []string{
		ignored("country"), `usage.csv: the policy reads the attribute "country", and these rows go without it; pass --attribute "country=country"`,
	}})
	s.await(s.send(file, importer.Options{Attributes: names{"country": "country"}}, importer.Result{Rows: 1, Imported: 1, Units: 5000}))
	s.expectUsage("2026-03-02 home 5000")
}

func TestAColumnForEachMeter(t *testing.T) {
	s := startShop(t)
	file := s.file("llm-export.csv")
	options := importer.Options{
		Columns: fields{"time": "start_time", "tenant": "project_id"},
		Meters:  names{"requests": "num_model_requests", "Input_Tokens": "input_tokens", "output_tokens": "output_tokens"},
	}
	warnings := []string{ignored("end_time", "model")}
	s.await(s.send(file, options, importer.Result{Rows: 3, Imported: 2, Units: 5507, Skipped: 1, Warnings: warnings}))
	s.send(file, options, importer.Result{Rows: 3, Known: 2, Skipped: 1, Warnings: warnings})
	s.expectRows("SELECT meter, sum(used) FROM statements GROUP BY meter ORDER BY meter", "input_tokens 4600; output_tokens 900; requests 7")

	// An id counts once on each meter, whether the meters are columns or rows.
	wide := importer.Options{Meters: names{"input_tokens": "in", "output_tokens": "out", "typo": "out"}, Constants: names{"tenant": "acme", "time": "2026-03-02T00:00:00Z"}}
	typo := `usage.csv: no quota of the policy counts the meter "typo"`
	s.await(s.send("id,in,out\na,3,5\na,0,5\n", wide, importer.Result{Rows: 2, Imported: 1, Units: 13, Known: 1, Warnings: []string{
		typo, "usage.csv:3: a known id comes with another time or amount, which was ignored, in this row" + toCorrect,
	}}))
	s.send("id,time,tenant,meter,units\na,2026-03-02T00:00:00Z,acme,output_tokens,5\n", importer.Options{}, importer.Result{Rows: 1, Known: 1})
}

func TestConstantsTakeThePlaceOfColumns(t *testing.T) {
	s := startShop(t)
	options := importer.Options{Constants: names{"tenant": "shop", "meter": "sms", "country": "US", "contry": "US"}}
	s.await(s.send("time,tenant,units\n2026-03-02T00:00:00Z,acme,4\n", options, importer.Result{Rows: 1, Imported: 1, Units: 4, Warnings: []string{
		ignored("tenant"), `usage.csv: the policy neither reads nor keeps the attribute "contry", so it only tells rows apart`,
	}}))
	s.expectRows("SELECT tenant, limit_name, used FROM statements", "shop home 4")
}

func TestACloudEventIsKnownByItsSourceAndID(t *testing.T) {
	s := startShop(t)
	const event = `{"specversion":"1.0","type":"call","source":%q,"id":"1","time":"2026-03-02T10:00:00Z","subject":"shop","data":{"units":%d,"note":"x"}}`
	eu, us, warnings := fmt.Sprintf(event, "/eu", 3), fmt.Sprintf(event, "/us", 4), []string{ignored("data.note", "type")}
	s.await(s.send(eu+"\n"+eu, importer.Options{}, importer.Result{Rows: 2, Imported: 1, Units: 3, Known: 1, Warnings: warnings}))
	s.await(s.send("["+eu+","+us+"]", importer.Options{}, importer.Result{Rows: 2, Imported: 1, Units: 4, Known: 1, Warnings: warnings}))
	s.expectRows("SELECT id, usage['requests'] FROM imported_usage ORDER BY id", "/eu 1 3; /us 1 4")
	// Outside an event, these keys mean nothing.
	s.send(`{"time":"2026-03-02T10:00:00Z","tenant":"shop","source":"/eu","subject":"acme"}`, importer.Options{DryRun: true},
		importer.Result{Rows: 1, Imported: 1, Units: 1, Warnings: []string{ignored("source", "subject")}})
}

func TestAJSONArray(t *testing.T) {
	s := startShop(t)
	options := importer.Options{Columns: fields{"id": "request_id", "time": "startTime", "tenant": "user"}, Meters: names{"input_tokens": "total_tokens"}}
	s.await(s.send(s.file("spend.json"), options, importer.Result{Rows: 2, Imported: 2, Units: 65}))
	s.expectUsage("2026-03-02 input 65")
}

func TestACombinedLog(t *testing.T) {
	s := startShop(t)
	file := s.file("combined.log")
	s.expectRefusal(file, importer.Options{}, "usage.csv is an access log; pass --access-log")
	s.expectRefusal(file+"starting\n", importer.Options{AccessLog: true}, "usage.csv:4: the line is not in the common, combined or Envoy log format")
	s.expectRefusal(strings.TrimSpace(file)+file, importer.Options{AccessLog: true}, "usage.csv:3: the line holds two calls")
	unread := ignored("bytes_sent", "referer", "remote_addr", "user_agent")
	s.await(s.send(file, importer.Options{AccessLog: true}, importer.Result{Rows: 3, Imported: 2, Units: 2, Skipped: 1, Warnings: []string{unread, noIDs}}))
	s.send(strings.ReplaceAll(file, "\n", "\r"), importer.Options{AccessLog: true}, importer.Result{Rows: 3, Known: 2, Skipped: 1, Warnings: []string{unread}})
	s.expectUsage("2026-03-02 calls 2")
}

// Each log has a search and another call that shop was served, a call that was refused, and one of no tenant.
func TestTheUsualAccessLogs(t *testing.T) {
	s := startShop(t)
	tenantIn := names{"envoy.log": "authority", "istio.log": "authority", "envoy.jsonl": "authority", "amazon.jsonl": "user"}
	logs, err := os.ReadDir("testdata/logs")
	must(t, err)
	for _, log := range logs {
		options := importer.Options{AccessLog: true, Constants: names{"app": log.Name()}}
		if header, ok := tenantIn[log.Name()]; ok {
			options.Columns = fields{"tenant": header}
		}
		result, err := s.Import(t.Context(), strings.NewReader(s.file("logs/"+log.Name())), log.Name(), options)
		if err != nil || result.Rows != 4 || result.Skipped != 2 {
			t.Errorf("%s: got %+v, %v", log.Name(), result, err)
		}
		s.await(result)
		s.expectRows("SELECT toString(toDateTime(time)), tenant, method, usage['requests'] FROM imported_usage WHERE app = '"+log.Name()+"' ORDER BY time",
			"2026-03-02 10:00:01 shop GET 5; 2026-03-02 10:00:02 shop POST 1")
	}
	s.expectRows("SELECT groupArray(id) FROM (SELECT id FROM imported_usage WHERE endpoint = 'search' AND id = trace_id ORDER BY id)",
		"[00000000000000000000000000000a01 a-1 e-1 g-1 i-1 k-1]")
}

func TestALogSaysWhyItsCallsWereSkipped(t *testing.T) {
	s := startShop(t)
	options := importer.Options{AccessLog: true, DryRun: true}
	s.send(`{"time":"2026-03-02T10:00:00Z","status":200}`, options, importer.Result{Rows: 1, Skipped: 1, Warnings: []string{
		"usage.csv: no call names a tenant; pass --column tenant=HEADER or --set tenant=NAME",
	}})
	s.send(`{"time":"2026-03-02T10:00:00Z","tenant":"shop","status":"-"}`, options, importer.Result{Rows: 1, Skipped: 1, Warnings: []string{
		"usage.csv:1: a call that has no status was skipped in this row",
	}})
	s.expectRefusal(`{"time":"2026-03-02T10:00:00Z","tenant":"shop","code":200}`, options, `no call has a status; pass --column status=HEADER with one of ["code"]`)
}

func TestACallInALogCostsItsEndpointAndItsMeters(t *testing.T) {
	s := startShop(t)
	const call = `{"time":"2026-03-02T10:00:00Z","tenant":"shop","status":200,"method":"GET","path":"/search","request_id":%q,"in":%s}` + "\n"
	s.await(s.send(fmt.Sprintf(call, "a", "4e3")+fmt.Sprintf(call, "b", `"-"`), importer.Options{AccessLog: true, Meters: names{"input_tokens": "in"}},
		importer.Result{Rows: 2, Imported: 2, Units: 4010}))
	s.expectUsage("2026-03-02 calls 10; 2026-03-02 input 4000")
}

func TestTheTokensOfACallInALogAreChargedOnce(t *testing.T) {
	s := startWith(t, `
meters:
  cost: {currency: USD, sum: [{meter: input_tokens, match: {model: large}, price: 0.001}, {meter: output_tokens, match: {model: large}, price: 0.002}]}
  tokens: {sum: [{meter: input_tokens}, {meter: output_tokens}]}
plans: {pro: {currency: USD, limits: {spend: {quota: 0/month, meter: cost, overage: {}}, all: {quota: 9000/month, meter: tokens}, calls: {quota: 9/month}}}}
tenants: {acme: {plan: pro}}
`)
	s.record()
	must(t, s.Ledger.RaiseWatermark(t.Context(), "default", policy.InstantOf(now)))
	call := func(rest string) string {
		return `{"time":"2026-03-02T10:00:00Z","tenant":"acme","status":200,"decision_id":"-"` + rest + "}\n"
	}
	options := importer.Options{AccessLog: true}
	log := call(`,"model":"large","input_tokens":"1000","output_tokens":500,"tokens":1500`) +
		call(`,"model":"large","prompt_tokens":100,"completion_tokens":50`) + call(`,"model":"-","input_tokens":null`)
	s.await(s.send(log, options, importer.Result{Rows: 3, Imported: 3, Units: 1653, Warnings: []string{ignored("tokens")}}))
	s.expectUsage("2026-03-02 all 1650; 2026-03-02 calls 3; 2026-03-02 spend 2200000000")
	// A call without an id is the same call whether or not its tokens are read.
	s.send(strings.Repeat(call(""), 3), options, importer.Result{Rows: 3, Known: 3})
	s.send(call(`,"request_id":"r","model":"large","input_tokens":-5,"output_tokens":2`), options, importer.Result{Rows: 1, Imported: 1, Units: 3, Warnings: []string{
		"usage.csv:1: a count that is not a whole number from 0 to 10^12 was read as absent in this row",
	}})
	s.expectRefusal(call(`,"input_tokens":-5`), importer.Options{AccessLog: true, Meters: names{"input_tokens": "input_tokens"}}, "input_tokens: is -5")
}

func TestAFlagThatCannotApplyIsAnError(t *testing.T) {
	s := startShop(t)
	for want, options := range map[string]importer.Options{
		"status means something only with --access-log":     {Columns: fields{"status": "code"}},
		"--column and --set both give app":                  {Columns: fields{"app": "code"}, Constants: names{"app": "x"}},
		"--attribute and --set both give country":           {Attributes: names{"country": "code"}, Constants: names{"country": "US"}},
		"--set id would give every row the same one":        {Constants: names{"id": "1"}},
		"so units cannot be given too":                      {Meters: names{"sms": "code"}, Columns: fields{"units": "code"}},
		`--meter names "sms" twice`:                         {Meters: names{"sms": "code", "SMS": "code"}},
		"--meter sms=code and --set both give sms":          {Meters: names{"sms": "code"}, Constants: names{"sms": "1"}},
		"app is a field":                                    {Attributes: names{"app": "code"}},
		"no row has the column that --meter sms=count":      {Meters: names{"sms": "count"}},
		"no row has the column that --attribute country=to": {Attributes: names{"country": "to"}},
		"no row has the column that --column tenant=who":    {AccessLog: true, Columns: fields{"tenant": "who"}},
	} {
		s.expectRefusal("time,tenant,code\n2026-03-02T10:00:00Z,acme,200\n", options, want)
		s.expectRefusal(`{"time":"2026-03-02T10:00:00Z","tenant":"acme","code":200}`, options, want)
	}
}

func TestIDsThatASpreadsheetRoundedAreRefused(t *testing.T) {
	s := startShop(t)
	s.expectRefusal(s.file("spreadsheet-ids.csv"), importer.Options{}, `usage.csv:2: id: a spreadsheet has rounded "1.23457E+15"`)
	s.expectRefusal("time;tenant\n2026-03-02T10:00:00Z;4,1E+12\n", importer.Options{}, `usage.csv:2: tenant: a spreadsheet has rounded "4,1E+12"`)
	s.send("id,time,tenant\n1e15,2026-03-02T10:00:00Z,acme\n", importer.Options{DryRun: true}, importer.Result{Rows: 1, Imported: 1, Units: 1})
}

func TestAConstantGivesAMetersUnits(t *testing.T) {
	s := startShop(t)
	const file = "time,tenant,Input Tokens\n2026-03-02T10:00:00Z,acme,30\n2026-03-02T10:00:01Z,acme,\n"
	s.send(file, importer.Options{DryRun: true}, importer.Result{Rows: 2, Imported: 2, Units: 2, Warnings: []string{
		ignored("Input Tokens"), `usage.csv: the policy has the meter "input_tokens", and these rows go without it; pass --meter "input_tokens=Input Tokens"`,
	}})
	options := importer.Options{Meters: names{"requests": "requests", "input_tokens": "Input Tokens"}, Constants: names{"requests": "1"}}
	s.await(s.send(file, options, importer.Result{Rows: 2, Imported: 2, Units: 32}))
	s.expectUsage("2026-03-02 calls 2; 2026-03-02 input 30")
}

func TestAJSONLogWithoutTheFlagIsToldOfIt(t *testing.T) {
	s := startShop(t)
	s.expectRefusal(`{"ts":1772445600,"user_id":"shop","status":200}`, importer.Options{}, "pass --access-log if this is a gateway's log")
}

func TestUnitsThatMissEveryPriceOfTheirMeterAreNamed(t *testing.T) {
	s := startWith(t, `
plans:
  pro:
    currency: USD
    limits:
      large: {quota: 0/month, meter: tokens, match: {model: large-*}, overage: {price: 3}}
      trial: {quota: 100/month, meter: tokens, match: {model: large-trial}, replaces: [large]}
      all: {quota: 1000/month, meter: tokens}
      calls: {quota: 1000/month}
tenants:
  acme: {plan: pro}
`)
	options := importer.Options{
		Attributes: names{"model": "model"}, Meters: names{"tokens": "tokens", "requests": "requests"},
		Constants: names{"tenant": "acme", "time": "2026-03-02T00:00:00Z", "requests": "1"}, DryRun: true,
	}
	s.send("model,tokens\nlarge-1,1\nlarge-trial,20\nmedium-1,300\n,4000\n", options, importer.Result{Rows: 4, Imported: 4, Units: 4325, Warnings: []string{
		`usage.csv:4: 4300 units of "tokens" are free, since none of the plan's priced quotas of that meter matches this row and 1 more`,
	}})
}

func TestRowsOnAMoneyMeterArePricedOrFlagged(t *testing.T) {
	s := startWith(t, `
meters: {cost: {currency: USD, sum: [{meter: tokens, less: [cached], match: {model: large}, price: {amount: 2, per: 1000}}]}}
plans: {pro: {currency: USD, limits: {spend: {quota: 0/month, meter: cost, overage: {}}}}}
tenants: {acme: {plan: pro}}
private: [phone]
`)
	var charged []string
	options := importer.Options{
		Attributes: names{"model": "model", "phone": "phone"}, Meters: names{"Tokens": "tokens", "cost": "cost"},
		Constants: names{"tenant": "acme", "time": "2026-03-02T00:00:00Z"}, DryRun: true,
		Preview: func(entries iter.Seq2[*ledgerv1.Entry, error]) error {
			for entry, err := range entries {
				must(t, err)
				c := entry.GetCharges()[0]
				text := fmt.Sprint(c.GetUnits())
				for _, p := range c.GetPriced() {
					text += fmt.Sprintf(", %d %s", p.GetTallyQuantity(), p.GetTerm())
				}
				charged = append(charged, text)
			}
			return nil
		},
	}
	s.send("model,tokens,cost,phone\nlarge,500,,\nnew,300,,555-0100\n,20,$0.25,\n", options, importer.Result{Rows: 3, Imported: 3, Units: 820, Warnings: []string{
		`usage.csv:3: 320 units of "tokens" are unpriced, since no term of the money meter applies to this row and 1 more; line 3 has ["model=new"]; ` +
			"they are kept and flagged, and `restate --release` charges them once a release has their price",
	}})
	if want := []string{"1000000000, 500 tokens (model: large)", "0, 300 unpriced: tokens", "250000000, 20 unpriced: tokens"}; !slices.Equal(charged, want) {
		t.Errorf("charged %q, want %q", charged, want)
	}
	s.send("model,meter,units\nlarge,tokens,500\n", importer.Options{Attributes: names{"model": "model"}, Constants: options.Constants, DryRun: true},
		importer.Result{Rows: 1, Imported: 1, Units: 500, Warnings: []string{
			"usage.csv:2: a term's `less` or `when` reads another meter of the call, which counts as 0, in this row; give each call one row, with --meter for each column",
		}})
	_, err := s.Import(t.Context(), strings.NewReader("model,tokens,cost\nlarge,1,0.0000000001\n"), "usage.csv", options)
	if err == nil || !strings.Contains(err.Error(), "usage.csv:2: cost: is 0.0000000001, and money must be") {
		t.Errorf("an amount finer than a billionth gave %v", err)
	}
}
