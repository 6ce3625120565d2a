package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"quotaledger/internal/config"
)

func TestLastMonthIsImportedClosedAndBilledOnce(t *testing.T) {
	t.Parallel()
	s := startSystem(t, stores{})
	now := time.Now().In(noon())
	lastMonth := time.Date(now.Year(), now.Month()-1, 10, 9, 0, 0, 0, now.Location()).Format(time.RFC3339)
	importRows := func(rows string) {
		t.Helper()
		file := filepath.Join(t.TempDir(), "usage.csv")
		must(t, os.WriteFile(file, []byte("id,time,tenant,units\n"+strings.ReplaceAll(rows, "TIME", lastMonth)), 0o600))
		s.run("import", file).expect(0)
		s.verify()
		s.run("billing", "close").expect(0)
	}
	const statement = "SELECT used, included, borrowed, overage, excess, final FROM statements WHERE tenant = 'globex'"

	for range 2 {
		importRows("a,TIME,globex,100\nb,TIME,globex,50\n")
	}
	s.awaitRows(statement, "(150,100,20,30,0,true)")
	// The fee, 20 borrowed at 0.01, and 30 over at 0.10.
	s.awaitRows("SELECT toFloat64(total), currency FROM periods WHERE tenant = 'globex'", "(13.2,'USD')")

	importRows("c,TIME,globex,5\n")
	s.awaitRows(statement, "(155,100,20,35,0,true)")
	s.awaitRows("SELECT toFloat64(sum(amount)) FROM charges WHERE tenant = 'globex'", "(13.7)")
	s.expectRows("SELECT toFloat64(total) FROM periods WHERE tenant = 'globex'", "(13.2)")

	events := map[string]int{}
	_, records := s.readTopic("billing")
	for _, r := range records {
		var event struct{ SpecVersion, Type string }
		must(t, json.Unmarshal(r.Value, &event))
		equal(t, "CloudEvents version", event.SpecVersion, "1.0")
		if string(r.Key) == "globex" {
			events[event.Type]++
		}
	}
	for _, kind := range []string{"statement.closed", "statement.revised", "period.closed", "period.adjusted"} {
		equal(t, kind+" events in Kafka", events["quotaledger."+kind+".v1"], 1)
		s.run("billing", "events").expect(0, kind)
	}
	s.verify()
}

func TestCommandsAskLookAndAudit(t *testing.T) {
	t.Parallel()
	s := startSystem(t, stores{})
	s.run("check", "--tenant", "acme", "--format", "json").expect(0, `"allowed":true`)
	code, text := s.dev.post("/v1/check", `{"tenant": "acme", "usage": {"requests": 500}}`)
	var denied struct {
		Allowed *bool
		Reason  string
	}
	must(t, json.Unmarshal([]byte(text), &denied))
	if code != http.StatusOK || denied.Allowed == nil || *denied.Allowed || denied.Reason != "quota" {
		t.Errorf("a denial over JSON is %d %s", code, text)
	}
	s.verify()

	s.run("usage", "--tenant", "acme", "--format", "json").expect(0, `"used":1`, `"remaining":99`)
	s.run("status").expect(0)
	const query = "SELECT reason, count() AS n FROM decisions GROUP BY reason ORDER BY reason"
	equal(t, "sql as CSV", s.run("sql", "--format", "csv", query).expect(0).stdout, "reason,n\nok,1\nquota,1\n")
	s.run("sql", "TRUNCATE TABLE entries").expect(1)
	s.expectRows("SELECT count() FROM decisions", "(2)")
	s.run("sql").expect(2)
}

func TestDevKeepsItsBooksAndLeavesNoChild(t *testing.T) {
	t.Parallel()
	s := withoutStores(t, stores{})
	acme := &request{Tenant: "acme"}
	var received answers
	for _, end := range []func(){s.dev.Kill, s.dev.stop} {
		s.dev.start()
		s.dev.awaitHealthy()
		s.verify()
		received = append(received, send(t, 30, 1, acme, s.dev)...)
		engine, err := url.Parse(s.writtenConfig().ClickHouse)
		must(t, err)
		end()
		eventually(t, "the ClickHouse child has ended", func() bool {
			conn, err := net.Dial("tcp", engine.Host)
			if err == nil {
				conn.Close()
			}
			return err != nil
		})
	}

	s.dev.start()
	s.dev.awaitHealthy()
	s.openLedger(s.writtenConfig().ClickHouse)
	received = append(received, s.exhaust(s.dev)...)
	equal(t, "allowed over three runs", received.allowed(), 100)
	equal(t, "decisions that no caller heard", s.expectRecorded(received), 0)
	equal(t, "the release after two restarts", fmt.Sprint(received[len(received)-1].PolicyVersion), "1")
}

func (s *system) writtenConfig() config.Config {
	s.t.Helper()
	c := config.Default()
	must(s.t, c.Load(s.config()))
	return c
}

func TestTheDemoDoesTheMainJob(t *testing.T) {
	t.Parallel()
	run(t, nil, "demo", "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0").expect(0, "borrowed", "overage", "quotaledger.period.closed.v1", "verify")
}
