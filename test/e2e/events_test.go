package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/types/known/timestamppb"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// isAboutEvents picks the commands of importing.md that are typed here. TestEveryCommandOfTheManualWorksAsWritten types its imports.
func isAboutEvents(command string) bool { return !strings.HasPrefix(command, "quotaledger import ") }

func TestEventsAreBilledOnceHoweverTheyCome(t *testing.T) {
	t.Parallel()
	const page = "importing.md"
	r, s := newReader(t), newSystem(t, stores{})
	s.writePolicy(blocks(t, page, "yaml")[0])
	s.dev.start()
	r.env = append(r.env, "QUOTALEDGER_CONFIG="+s.config())
	r.read("127.0.0.1:8080", s.dev.http)
	r.open()
	r.untyped = map[string][]string{page: slices.DeleteFunc(r.untyped[page], func(command string) bool { return !isAboutEvents(command) })}
	// On the same day as the examples, in the zone of their tenant.
	lastMonth := time.Date(noon.Year(), noon.Month()-1, 10, 9, 0, 0, 0, time.UTC)
	examples := blocks(t, page, "json")
	dated := strings.NewReplacer("2026-03-10", lastMonth.Format(time.DateOnly)).Replace
	r.save("events.json", dated(examples[0]))
	r.save("cloudevent.json", dated(examples[2]))

	var got, want any
	must(t, json.Unmarshal([]byte(r.through(page, "@events.json").expect(0).stdout), &got))
	must(t, json.Unmarshal([]byte(examples[1]), &want))
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the page has %v, and the route answered %v", want, got)
	}
	code, text := s.dev.post("/v1/events", `{"events": [`+strings.Repeat("{},", 1000)+`{}]}`)
	equal(t, "a batch that is too large is 400, with its field", code == 400 && strings.Contains(text, `"field":"events"`), true)
	code, _ = s.dev.post("/v1/events", strings.Repeat(" ", 1<<20)+"[]")
	equal(t, "the status of a body that is too large", code, 413)

	// The month closes while the stream is open, and a late event then adjusts it.
	const charged = "SELECT count(), toFloat64(sum(amount)) FROM charges WHERE amount != 0"
	sendCalls := func(id string, calls int64) {
		response, err := quotaledgerv1.NewEventsClient(s.dev.conn).Send(t.Context(), &quotaledgerv1.SendEventsRequest{Events: []*quotaledgerv1.Event{
			{Id: id, Time: timestamppb.New(lastMonth), Tenant: "acme", Usage: map[string]int64{"requests": calls}},
		}})
		must(t, err)
		equal(t, "the status over gRPC", response.GetResults()[0].GetStatus(), "accepted")
	}
	sendCalls("batch-1", 1099)
	s.awaitRows(charged, "(1,5)")
	sendCalls("batch-1", 1099)
	sendCalls("batch-2", 40)
	s.awaitRows(charged, "(2,7)")

	r.through(page, "void").expect(0)
	r.through(page, "@cloudevent.json").expect(0, `"status":"accepted"`)
	written := s.writtenConfig()
	client, err := kgo.NewClient(kgo.SeedBrokers(written.Kafka...), kgo.DefaultProduceTopic(written.Topics.Prefix+".events"))
	must(t, err)
	defer client.Close()
	must(t, client.ProduceSync(t.Context(), kgo.StringRecord(dated(examples[2])),
		kgo.StringRecord(strings.ReplaceAll(dated(examples[0]), "job-", "topic-"))).FirstErr())
	s.awaitRows("SELECT sum(used) FROM daily_usage WHERE limit_name = 'tokens'", "(2000)")
	s.awaitRows("SELECT count() FROM set_aside", "(1)")
	s.dev.awaitMetrics("quotaledger_events_set_aside_total 1")
	s.run("status").expect(0, ".events has records")
	r.through(page, "set_aside").expect(0, "1 of its 2 events were rejected")
	listed := r.through(page, "imported_usage").expect(0, "/v1/events", "topic/", "/jobs 7").stdout
	lines := strings.Split(listed, "\n")
	entry := strings.Fields(lines[slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, "topic-1") })])[0]
	s.run("explain", entry).expect(0, `with the id "topic-1"`, `by "kafka"`)
	r.expectAllTyped()
	expectEventsInCountersAlertsAndHistory(s, lastMonth)
	s.verify()

	rebuilt := s.onAnEmptyLedger()
	rebuilt.rebuild().expect(0)
	rebuilt.expectViewsOf(s, "set_aside", "imported_usage", "imports", "thresholds")
}

// expectEventsInCountersAlertsAndHistory sends late events, one of which an import brought first, and voids one.
func expectEventsInCountersAlertsAndHistory(s *system, at time.Time) {
	t := s.t
	rows := filepath.Join(s.dir, "exports.csv")
	must(t, os.WriteFile(rows, fmt.Appendf(nil, "id,time,tenant,meter,units\nexport-1,%s,acme,exports,50\n", at.Format(time.RFC3339)), 0o600))
	s.run("import", rows).expect(0)
	send := func(id string, units int64) (repeat bool) {
		response, err := quotaledgerv1.NewEventsClient(s.dev.conn).Send(t.Context(), &quotaledgerv1.SendEventsRequest{Events: []*quotaledgerv1.Event{
			{Id: id, Time: timestamppb.New(at), Tenant: "acme", Usage: map[string]int64{"exports": units}},
		}})
		must(t, err)
		equal(t, "the status of "+id, response.GetResults()[0].GetStatus(), "accepted")
		return response.GetResults()[0].GetRepeat()
	}
	counted := func() int64 {
		usage, err := s.dev.client.Usage(t.Context(), &quotaledgerv1.UsageRequest{Tenant: "acme"})
		must(t, err)
		quotas := usage.GetLimits()
		return quotas[slices.IndexFunc(quotas, func(q *quotaledgerv1.QuotaUsage) bool { return q.GetName() == "exports" })].GetUsed()
	}
	charted := func() (units []string) {
		history, err := quotaledgerv1.NewReportsClient(s.dev.conn).UsageHistory(t.Context(), &quotaledgerv1.UsageHistoryRequest{Tenant: "acme", From: at.Format(time.DateOnly)})
		must(t, err)
		for _, row := range history.GetRows() {
			units = append(units, row.GetMeter()+"="+row.GetUnits())
		}
		return units
	}

	equal(t, "which of an imported row, a new event and the same again are repeats", [3]bool{send("export-1", 50), send("export-2", 35), send("export-2", 35)}, [3]bool{true, false, true})
	eventually(t, "the counter has each id once", func() bool { return counted() == 85 })
	s.awaitRows("SELECT limit_name, percent, used FROM thresholds", "('exports',80,85)")
	equal(t, "the history", strings.Join(charted(), " "), "exports=85 requests=1140 tokens=2000")

	s.run("void", "acme", "export-2", "--reason", "a test").expect(0)
	equal(t, "the counter when the void returns", counted(), 50)
	equal(t, "a voided event is a repeat", send("export-2", 35), true)
	equal(t, "the history after the void", strings.Join(charted(), " "), "exports=50 requests=1140 tokens=2000")
}
