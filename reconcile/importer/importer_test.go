package importer_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"quotaledger/ledger/kafka"
	"quotaledger/ledger/recorder"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
	"quotaledger/reconcile/importer"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/ledgertest"
	"quotaledger/test/storetest"
)

const document = `
endpoints:
  search: {route: GET /search, cost: 5}
plans:
  pro:
    limits:
      daily: {quota: 100/day}
      tokens: {quota: 1000/month, meter: tokens, per: [model]}
  flat:
    limits:
      pooled: {quota: 1000/month, meter: tokens}
tenants:
  acme: {plan: pro, timezone: Asia/Shanghai}
`

var now = time.Date(2026, 3, 15, 0, 0, 0, 0, time.UTC)

type system struct {
	*importer.Importer
	t *testing.T
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T) system { return startWith(t, document) }

func startWith(t *testing.T, document string) system {
	t.Helper()
	t.Parallel()
	ctx := t.Context()
	parsed, err := policy.Parse("policy.yaml", []byte(document))
	must(t, err)
	history := policy.NewHistory(policy.PrivateKey{ID: "test", Secret: []byte("a key for tests")})
	must(t, history.AddRelease(policy.Release{Version: 1, Effective: policy.InstantOf(now), Policy: parsed}))
	broker := storetest.Kafka(t)
	log, err := kafka.Open(ctx, kafka.Config{Brokers: broker.Brokers, Prefix: broker.Prefix, Partitions: 1})
	must(t, err)
	t.Cleanup(log.Close)
	store := ledgertest.Store(t)
	return system{&importer.Importer{History: history, Ledger: store, Log: log, Region: "default", Now: func() time.Time { return now }}, t}
}

func (s system) record() {
	r, err := recorder.New(s.t.Context(), recorder.Config{Kafka: s.Log.Config(), Store: s.Ledger, Linger: time.Millisecond, Log: slog.New(slog.DiscardHandler)})
	must(s.t, err)
	ctx, stop := context.WithCancel(s.t.Context())
	done := make(chan error)
	go func() { done <- r.Run(ctx) }()
	s.t.Cleanup(func() {
		stop()
		if err := <-done; err != nil {
			s.t.Error(err)
		}
		r.Close()
	})
}

func (s system) send(file string, options importer.Options, want importer.Result) importer.Result {
	s.t.Helper()
	got, err := s.Import(s.t.Context(), strings.NewReader(file), "usage.csv", options)
	must(s.t, err)
	if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(got, "Stream")); diff != "" {
		s.t.Error(diff)
	}
	return got
}

func (s system) await(result importer.Result) {
	s.t.Helper()
	if !s.AwaitRecorded(s.t.Context(), result, time.Minute) {
		s.t.Fatal("the import was not recorded")
	}
}

// rows returns a query's rows, with spaces between values and semicolons between rows.
func (s system) rows(query string) string {
	s.t.Helper()
	rows, err := s.Ledger.Query(s.t.Context(), query)
	must(s.t, err)
	var lines []string
	for row, ok := rows.Next(); ok; row, ok = rows.Next() {
		lines = append(lines, strings.TrimSpace(fmt.Sprintln(row...)))
	}
	must(s.t, rows.Close())
	return strings.Join(lines, "; ")
}

func (s system) expectRows(query, want string) {
	s.t.Helper()
	if got := s.rows(query); got != want {
		s.t.Errorf("%s gives %q, want %q", query, got, want)
	}
}

func (s system) expectUsage(want string) {
	s.t.Helper()
	s.expectRows(`SELECT concat(toString(day), ' ', limit_name, subject), used FROM daily_usage ORDER BY ALL`, want)
}

func TestTheSameOrAnOverlappingFileAddsNothingTwice(t *testing.T) {
	s := start(t)
	const twice = "time,tenant,units\n2026-02-01T15:59:59Z,acme,3\n2026-02-01T15:59:59Z,acme,3\n"
	s.send(twice, importer.Options{DryRun: true}, importer.Result{Rows: 2, Imported: 2, Units: 6})
	// With no recorder the second import cannot see the first, so only the tallies' names keep them apart.
	first := s.send(twice, importer.Options{}, importer.Result{Rows: 2, Imported: 2, Units: 6})
	second := s.send(twice, importer.Options{}, importer.Result{Rows: 2, Imported: 2, Units: 6})
	s.record()
	s.await(first)
	s.await(second)
	s.expectUsage("2026-02-01 daily 6")

	const respelled = "February\n\nUNITS;Customer;Time\n3;acme;01.02.2026 23:59:59\n;;\n3;acme;01.02.2026 23:59:59\n3;acme;01.02.2026 23:59:59\n1 000;acme;02.02.2026 00:00\n"
	options := importer.Options{Columns: map[importer.Field]string{"tenant": "customer"}, Calendar: sheet.Calendar{Zone: time.FixedZone("", 8*3600)}}
	s.await(s.send(respelled, options, importer.Result{Rows: 4, Imported: 2, Units: 1003, Known: 2}))
	s.expectUsage("2026-02-01 daily 9; 2026-02-02 daily 1000")
}

func TestARowWithoutAnIDIsKnownByWhatItSays(t *testing.T) {
	s := start(t)
	s.record()
	options := importer.Options{Attributes: map[string]string{"model": "model"}}
	const header = "time,tenant,meter,units,method,path,model\n2026-02-01T00:00:00Z,acme,"
	const tokens = header + "tokens,40,,,big"
	s.await(s.send(tokens, options, importer.Result{Rows: 1, Imported: 1, Units: 40}))
	// These are all charged to one account, and are no repeats of each other.
	for _, rest := range []string{"GET,/a,big", "GET,/a,small", "GET,/b,big", "PUT,/a,big"} {
		s.await(s.send(header+"requests,1,"+rest, options, importer.Result{Rows: 1, Imported: 1, Units: 1}))
	}
	s.send(header+"requests,1,get,/a,big", options, importer.Result{Rows: 1, Known: 1})

	// Under this plan the first row would be charged to another subject.
	must(t, s.History.AddRecord(policy.TenantRecord{Tenant: "acme", Plan: "flat", At: policy.InstantOf(now.AddDate(-1, 0, 0))}))
	s.send(tokens, options, importer.Result{Rows: 1, Known: 1})
	s.expectUsage("2026-02-01 daily 4; 2026-02-01 tokensmodel=big 40")
}

func TestAnAccessLogIsNotTakenForPlainUsage(t *testing.T) {
	s := start(t)
	for _, decision := range []string{`"decision_id": "3k7qv2m4xw6zt5ab-42"`, `"resp_headers": {"Quotaledger-Decision-Id": ["3k7qv2m4xw6zt5ab-42"]}`} {
		line := `{"time": "2026-02-01T00:00:00Z", "tenant": "acme", "status": 200, ` + decision + `}`
		_, err := s.Import(t.Context(), strings.NewReader(line), "access.log", importer.Options{})
		if want := "access.log:1: the call has the decision id 3k7qv2m4xw6zt5ab-42"; !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	s.send("time,tenant,status\n2026-02-01T00:00:00Z,acme,429\n", importer.Options{DryRun: true}, importer.Result{Rows: 1, Imported: 1, Units: 1, Warnings: []string{
		`usage.csv: ignored the columns ["status"]; --column FIELD=HEADER or --attribute reads one`,
	}})
}

func TestAnIDCountsOnceWhateverItsTime(t *testing.T) {
	s := start(t)
	s.record()
	options := importer.Options{Attributes: map[string]string{"model": "model"}}
	s.await(s.send(`{"id": "a'$1", "time": "2026-02-01T00:00:00Z", "tenant": "acme", "model": "big"}
{"id": "a'$1", "time": "2026-02-01T00:00:00Z", "tenant": "acme", "model": "big", "meter": "tokens", "units": 40}
{"id": "a'$1", "time": "2026-02-01T00:00:00Z", "tenant": "acme", "model": "big"}
{"id": "b", "time": "2026-02-01T00:00:00Z", "tenant": "acme", "model": "big", "meter": "bytes", "units": 7}`,
		options, importer.Result{Rows: 4, Imported: 3, Units: 48, Known: 1, Warnings: []string{
			"usage.csv:1: units are missing, and count as 1, in this row and 1 more", "usage.csv:4: no quota counts this row",
		}}))
	s.send("id,time,tenant,note\na'$1,2026-02-05T00:00:00Z,acme,x\n", importer.Options{}, importer.Result{Rows: 1, Known: 1, Warnings: []string{
		`usage.csv: ignored the columns ["note"]; --column FIELD=HEADER or --attribute reads one`,
		"usage.csv:2: a known id comes with another time or amount, which was ignored, in this row" + toCorrect,
	}})
	s.expectUsage("2026-02-01 daily 1; 2026-02-01 tokensmodel=big 40")
}

func TestNamesInOtherLetterCaseChangeNothing(t *testing.T) {
	s := start(t)
	s.record()
	s.await(s.send("time,tenant,meter,units\n2026-02-01T00:00:00Z,ACME,Requests,7\n", importer.Options{}, importer.Result{
		Rows: 1, Imported: 1, Units: 7, Warnings: []string{"usage.csv:2: a tenant or meter in other letter case was read as the known one in this row"},
	}))
	s.send("time,tenant,meter,units\n2026-02-01T00:00:00Z,acme,requests,7\n", importer.Options{}, importer.Result{Rows: 1, Known: 1})
	s.expectUsage("2026-02-01 daily 7")

	must(t, s.History.AddRecord(policy.TenantRecord{Tenant: "Acme", Plan: "pro"}))
	_, err := s.Import(t.Context(), strings.NewReader("time,tenant\n2026-02-01T00:00:00Z,ACME\n"), "usage.csv", importer.Options{})
	if want := `usage.csv:2: "ACME" could be any of ["Acme" "acme"]`; !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestABadRowImportsNothing(t *testing.T) {
	s := start(t)
	_, err := s.Import(t.Context(), strings.NewReader(`time,tenant,units
2026-02-01T00:00:00Z,acme,1
2026-02-01 00:00,acme,1
2026-02-01T00:00:00Z,acme,-1
2026-02-01T00:00:00Z,acne,1
2027-02-01T00:00:00Z,acme,1
2026-02-01T00:00:00Z,acme,1.5
2026-02-01T00:00:00Z,,1
`), "usage.csv", importer.Options{})
	for line, cause := range map[int]string{
		3: `time: "2026-02-01 00:00" has no time zone`, 4: "units: is -1", 5: `tenant "acne" had no plan`,
		6: `time: "2027-02-01T00:00:00Z" is in the future`, 7: `units: "1.5" is not a whole number`, 8: "tenant: is empty",
	} {
		if want := fmt.Sprintf("usage.csv:%d: %s", line, cause); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if end, err := s.Log.End(t.Context(), kafka.Entries); end != 0 || err != nil {
		t.Errorf("Kafka has %d entries (%v), want none", end, err)
	}
}

func TestAnAccessLogBillsOnlyCallsThatFailedOpen(t *testing.T) {
	s := start(t)
	s.record()
	at := policy.InstantOf(time.Date(2026, 2, 1, 0, 0, 0, 0, time.UTC))
	stream, err := s.Log.OpenStream(t.Context(), "default", at, &ledgerv1.Marker{StreamKind: ledgerv1.StreamKind_STREAM_KIND_ENFORCER})
	must(t, err)
	for trace, allowed := range map[string]bool{"late-yes": true, "late-no": false} {
		must(t, stream.Append(t.Context(), &ledgerv1.Entry{TimeUs: int64(at), Tenant: "acme", Body: &ledgerv1.Entry_Decision{
			Decision: &ledgerv1.Decision{Allowed: allowed, TraceId: trace, Calls: 1},
		}}))
	}
	must(t, stream.Close(t.Context(), at))
	s.await(importer.Result{Stream: stream.Name()})
	must(t, s.Ledger.RaiseWatermark(t.Context(), "default", policy.InstantOf(now)))

	var log strings.Builder
	for _, c := range []struct {
		tenant, request, decision string
		status                    int
	}{
		{"acme", "answered", "abc-2", 200}, {"acme", "late-yes", "-", 200},
		{"acme", "late-no", "", 200}, {"acme", "failed-open", "-", 404},
		{"acme", "failed-closed", "", 503}, {"", "anonymous", "", 200}, {"stranger", "no-plan", "", 200},
	} {
		fmt.Fprintf(&log, `{"time":%q,"tenant":%q,"method":"GET","path":"/search?q=1","status":%d,"request_id":%q,"decision_id":%q}`+"\n",
			at, c.tenant, c.status, c.request, c.decision)
	}
	warnings := []string{`usage.csv:7: a call whose tenant had no plan was skipped in this row; the first such tenant is "stranger"`}
	s.await(s.send(log.String(), importer.Options{AccessLog: true}, importer.Result{Rows: 7, Imported: 2, Units: 10, Known: 2, Skipped: 3, Warnings: warnings}))
	s.send(log.String(), importer.Options{AccessLog: true}, importer.Result{Rows: 7, Known: 4, Skipped: 3, Warnings: warnings})
	s.expectUsage("2026-02-01 daily 10")

	// These logs have request ids and no decision ids.
	call := func(at policy.Instant, request string) string {
		return fmt.Sprintf(`{"time":%q,"tenant":"acme","status":200,"request_id":%q}`+"\n", at, request)
	}
	dry := importer.Options{AccessLog: true, DryRun: true}
	s.send(call(at, "other")+call(at, "late-yes"), dry, importer.Result{Rows: 2, Imported: 1, Units: 1, Known: 1})
	s.send(call(at.Add(time.Hour), "other"), dry, importer.Result{Rows: 1, Imported: 1, Units: 1})
	s.send(call(at, "other"), dry, importer.Result{Rows: 1, Imported: 1, Units: 1, Warnings: []string{
		`usage.csv: enforcers charged ["acme"] while this log ran, and no request id in it is one of those checks' trace_id, so their calls would be charged again`,
	}})
}
