package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestACloseIsDeliveredExportedAndTiedOut(t *testing.T) {
	t.Parallel()
	var status atomic.Int32
	status.Store(http.StatusGone)
	erp := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(status.Load())) }))
	defer erp.Close()
	const hook = "QUOTALEDGER_BILLING_WEBHOOKS_0_"
	s := startSystem(t, stores{env: []string{
		hook + "NAME=erp", hook + "URL=" + erp.URL, hook + "TYPES=period.closed", hook + "SECRETS=whsec_" + strings.Repeat("test", 8),
	}})
	lastMonth := monthsAgo(1)
	usage, billed := filepath.Join(s.dir, "usage.csv"), filepath.Join(s.dir, "billed.csv")
	must(t, os.WriteFile(usage, []byte("time,tenant,units\n"+lastMonth.Format(time.RFC3339)+",globex,150\n"), 0o600))
	s.run("import", usage).expect(0)

	s.awaitRows("SELECT state FROM deliveries", "('disabled')")
	s.run("billing", "deliveries", "--state", "dead,disabled").expect(0, "globex", "HTTP 410")
	s.dev.awaitMetrics(`quotaledger_sink_dead_letters{sink="erp"} 1`, "quotaledger_biller_close_overdue_seconds 0")
	s.awaitRows("SELECT count() FROM charges", "(3)")
	s.run("billing", "export", "--period", lastMonth.Format("2006-01"), "--out", billed).expect(0, "13.20", "3 rows")
	s.run("billing", "export", "--period", "2001-02").expect(0, "0 rows", "by its first month")
	s.run("billing", "tie-out", "--against", billed, "--sink", "erp").expect(1, "undelivered", "dead letter")

	status.Store(http.StatusOK)
	s.run("billing", "redeliver", "--sink", "erp", "--actor", "ada").expect(0, "queued: 1")
	s.awaitRows("SELECT kind, actor, detail FROM actions WHERE kind != 'import'", "('redelivery','ada','sink erp; messages: 1')")
	s.awaitRows("SELECT state FROM deliveries", "('delivered')")
	s.run("billing", "tie-out", "--against", billed, "--sink", "erp").expect(0, "No differences")

	must(t, os.WriteFile(billed, []byte("Tenant;Amount\nglobex;13,21 $\n"), 0o600))
	s.run("billing", "tie-out", "--against", billed).expect(1, "differs", "rounding")
}
