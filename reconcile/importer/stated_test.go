package importer_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"quotaledger/policy"
	"quotaledger/reconcile/importer"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const meteredPlan = `
plans: {pro: {limits: {calls: {quota: 99/month}, tokens: {quota: 9000/month, meter: tokens}, bytes: {quota: 9000/month, meter: bytes}}}}
tenants: {acme: {plan: pro}}
`

// statedLine is a line of the log of ext-proc.yaml.
func statedLine(id, decision string, status int, upstream, tokens string, bytes int) string {
	return fmt.Sprintf(`{"time":"2026-03-02T10:00:00Z","tenant":"acme","request_id":%q,"decision_id":%q,"status":%d,`+
		`"quotaledger":{"upstream":%q,"estimate":"tokens=40","usage":"tokens=%s, tokens=-, bytes=%d"}}`+"\n", id, decision, status, upstream, tokens, bytes)
}

func TestALineThatStatesItsUsageIsBilledAsTheDoorWould(t *testing.T) {
	s := startWith(t, meteredPlan)
	s.record()
	must(t, s.Ledger.RaiseWatermark(t.Context(), "default", policy.InstantOf(now.Add(time.Minute))))
	var log strings.Builder
	for i, call := range []struct {
		status           int
		upstream, tokens string
	}{
		{200, "api", "7"}, {400, "api", "3"}, {429, "api", "-"}, {200, "api", "-"}, {0, "api", "-"},
		{200, "api", "abc"}, {200, "api", "-5"}, {200, "api", "1.5"}, {200, "api", "1,000"},
		{500, "api", "7"}, {504, "api", "-"}, {400, "-", "-"}, {403, "-", "-"},
	} {
		log.WriteString(statedLine(fmt.Sprint("r-", i), "-", call.status, call.upstream, call.tokens, 100))
	}
	s.await(s.send(log.String(), importer.Options{AccessLog: true}, importer.Result{Rows: 13, Imported: 9, Skipped: 4, Units: 1159, Warnings: []string{
		"usage.csv:6: a count that is not a whole number from 0 to 10^12 was read as absent in this row and 3 more",
	}}))
	s.expectUsage("2026-03-02 bytes 900; 2026-03-02 calls 9; 2026-03-02 tokens 250")
}

func TestWhatACallUsedPastItsEstimateIsChargedOnce(t *testing.T) {
	s := startWith(t, meteredPlan)
	s.record()
	at := policy.InstantOf(time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC))
	stream, err := s.Log.OpenStream(t.Context(), "default", at, &ledgerv1.Marker{StreamKind: ledgerv1.StreamKind_STREAM_KIND_ENFORCER})
	must(t, err)
	var log strings.Builder
	for i, call := range []struct {
		settlement *ledgerv1.Settlement
		late       bool
		tokens     string
		bytes      int
	}{
		// Never settled: 10 tokens and 1,000 bytes are owed.
		{tokens: "50", bytes: 1000},
		// The stream to the enforcer broke: 700 bytes.
		{settlement: &ledgerv1.Settlement{Estimated: true, Usage: []*ledgerv1.Amount{{Meter: "bytes", Units: 300}, {Meter: "tokens", Units: 50}}}, tokens: "50", bytes: 1000},
		// The answer to the check came too late for the log: 2 tokens and 5 bytes.
		{settlement: &ledgerv1.Settlement{Estimated: true}, late: true, tokens: "42", bytes: 5},
		{settlement: &ledgerv1.Settlement{Usage: []*ledgerv1.Amount{{Meter: "bytes", Units: 1}}}, tokens: "50", bytes: 1000},
		{tokens: "39"},
	} {
		trace := fmt.Sprint("r-", i)
		entry := &ledgerv1.Entry{TimeUs: int64(at), Tenant: "acme", Body: &ledgerv1.Entry_Decision{Decision: &ledgerv1.Decision{
			Allowed: true, Reserved: true, TraceId: trace, Usage: []*ledgerv1.Amount{{Meter: "requests", Units: 1}, {Meter: "tokens", Units: 40}},
		}}}
		must(t, stream.Append(t.Context(), entry))
		id := fmt.Sprintf("%s-%d", stream.Name(), entry.GetSeq())
		if call.settlement != nil {
			call.settlement.DecisionId = id
			must(t, stream.Append(t.Context(), &ledgerv1.Entry{TimeUs: int64(at), Tenant: "acme", Body: &ledgerv1.Entry_Settlement{Settlement: call.settlement}}))
		}
		if call.late {
			id = "-"
		}
		log.WriteString(statedLine(trace, id, 200, "api", call.tokens, call.bytes))
	}
	must(t, stream.Close(t.Context(), at))
	s.await(importer.Result{Stream: stream.Name()})
	must(t, s.Ledger.RaiseWatermark(t.Context(), "default", policy.InstantOf(now.Add(time.Minute))))

	options := importer.Options{AccessLog: true}
	s.await(s.send(log.String(), options, importer.Result{Rows: 5, Imported: 3, Known: 2, Units: 1717}))
	s.expectUsage("2026-03-02 bytes 1705; 2026-03-02 tokens 12")
	s.send(log.String(), options, importer.Result{Rows: 5, Known: 5})
}
