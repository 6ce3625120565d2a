package e2e

import (
	"encoding/hex"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	tracev1 "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// readFile takes a path from the repository's root.
func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile("../../" + path)
	must(t, err)
	return string(text)
}

func dashboardQueries(t *testing.T) []string {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(t, json.Unmarshal([]byte(readFile(t, "deploy/grafana/quotaledger.json")), &dashboard))
	var queries []string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	return queries
}

func TestEveryAlertHasATestAndARunbookEntry(t *testing.T) {
	rules, tests, runbook := readFile(t, "deploy/prometheus/alerts.yaml"), readFile(t, "deploy/prometheus/alerts_test.yaml"), readFile(t, "docs/runbook.md")
	alerts := strings.Split(rules, "- alert: ")[1:]
	equal(t, "entries in the runbook", strings.Count(runbook, "\n### Quotaledger"), len(alerts))
	for _, rule := range alerts {
		name, _, _ := strings.Cut(rule, "\n")
		equal(t, name+" links to its entry", strings.Contains(rule, "docs/runbook.md#"+strings.ToLower(name)+"\n"), true)
		equal(t, name+" has an entry", strings.Contains(runbook, "\n### "+name+"\n"), true)
		equal(t, name+" has a test", strings.Contains(tests, `alertname="`+name+`"`), true)
	}
}

func TestMetricsAndTracesAreWhatTheMonitoringFilesExpect(t *testing.T) {
	t.Parallel()
	batches := make(chan []byte, 100)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); r.URL.Path == "/v1/traces" {
			batches <- body
		}
	}))
	defer collector.Close()
	s := startSystem(t, stores{env: []string{
		"QUOTALEDGER_TRACING_URL=" + collector.URL + "/v1/traces", "QUOTALEDGER_TRACING_SAMPLE=0", "OTEL_BSP_SCHEDULE_DELAY=100",
		"QUOTALEDGER_BILLING_WEBHOOKS_0_NAME=erp", "QUOTALEDGER_BILLING_WEBHOOKS_0_URL=" + collector.URL,
		"QUOTALEDGER_BILLING_WEBHOOKS_0_SECRETS=whsec_" + strings.Repeat("abcd", 8),
	}})

	const trace, parent = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	answer, err := s.dev.client.Check(metadata.AppendToOutgoingContext(t.Context(), "traceparent", "00-"+trace+"-"+parent+"-01"), &request{Tenant: "acme"})
	must(t, err)
	var sent tracev1.TracesData
	select {
	case body := <-batches:
		must(t, proto.Unmarshal(body, &sent))
	case <-time.After(waitLimit):
		t.Fatal("no span reached the collector")
	}
	span := sent.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans()[0]
	equal(t, "the span's place", hex.EncodeToString(span.GetTraceId())+" "+hex.EncodeToString(span.GetParentSpanId()), trace+" "+parent)
	equal(t, "the span names its decision", strings.Contains(span.String(), answer.GetDecisionId()), true)
	s.awaitRows("SELECT decision_id FROM decisions WHERE trace_id = '"+trace+"'", "('"+answer.GetDecisionId()+"')")

	_, err = s.dev.client.Check(t.Context(), &request{Tenant: "acme", Usage: map[string]int64{"requests": -1}})
	equal(t, "a wrong request is an error", err != nil, true)
	_, err = quotaledgerv1.NewControlsClient(s.dev.conn).ListBlocks(t.Context(), &quotaledgerv1.ListRequest{Tenant: "acme"})
	must(t, err)
	scraped := s.dev.metrics()
	equal(t, "a tenant's name is a label", strings.Contains(scraped, "acme"), false)
	manual := readFile(t, "docs/monitoring.md")
	used := strings.Join(dashboardQueries(t), "\n") + readFile(t, "deploy/prometheus/alerts.yaml") + readFile(t, "docs/runbook.md") + manual
	for _, name := range regexp.MustCompile(`\bquotaledger_[a-z_]+`).FindAllString(used, -1) {
		equal(t, name+" is served", regexp.MustCompile(`(?m)^(# TYPE )?`+name+`[ {]`).MatchString(scraped), true)
	}
}
