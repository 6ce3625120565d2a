// Package demo is a guided run of the main job: check, record, heal, bill, sell credit. It prints only what the
// running system answers, by the commands that a user would type.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"quotaledger/internal/dev"
	"quotaledger/internal/node"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// stepWait bounds each wait for the system.
const stepWait = time.Minute

// Tour runs the demo on a system that has an embedded Redis, and Policy in force.
type Tour struct {
	System *dev.System
	Out    io.Writer
	// Command runs one of the program's own commands on the system, printing to out.
	Command func(ctx context.Context, out io.Writer, args ...string) error
	Now     time.Time

	enforcer quotaledgerv1.EnforcerClient
	// err is the first failure; the steps after it do nothing.
	err error
}

// Run goes through the steps, and fails if one does or if verify finds a difference.
func (t *Tour) Run(ctx context.Context) error {
	conn, err := node.Dial(t.System.Config, stepWait)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	t.enforcer = quotaledgerv1.NewEnforcerClient(conn)
	month := lastMonth(t.Now)

	t.heading("1. Import a made-up sample of usage from " + month.Format("January 2006"))
	sample := filepath.Join(filepath.Dir(t.System.ConfigPath), "usage.csv")
	t.err = os.WriteFile(sample, sampleUsage(month), 0o600)
	t.show(ctx, "import", sample)

	t.heading("2. Send live gRPC traffic")
	t.send(ctx, "acme", 1300, "1,000 a day, then borrowing, then overage")
	t.send(ctx, "globex", 50, "30 a minute")
	t.send(ctx, "initech", 60, "a trial of 100 calls")

	t.heading("3. Take Redis away, and bring it back empty")
	t.outage(ctx)

	t.heading("4. Every decision is in the ledger")
	t.show(ctx, "sql", "SELECT tenant, reason, degraded, sum(calls) AS calls FROM decisions GROUP BY ALL ORDER BY ALL")

	t.heading("5. The ledger repaired Redis")
	t.show(ctx, "sql", "SELECT time, kind, tenant, limit_name, used_before, used_after FROM repairs ORDER BY time, tenant")

	t.heading("6. Statements with borrowed, repaid, overage or degraded units")
	t.quietly(ctx, "billing", "close")
	t.show(ctx, "sql", "SELECT tenant, limit_name, window_start, quota, repaid, used, included, borrowed, overage, excess, approximate, final "+
		"FROM statements WHERE repaid + borrowed + overage + approximate > 0 ORDER BY tenant, window_start")

	t.heading("7. Last month is closed and billed, once")
	t.show(ctx, "sql", "SELECT tenant, period_start, kind, limit_name, units, amount, currency FROM charges ORDER BY ALL")
	t.show(ctx, "sql", "SELECT type, count() AS events FROM billing_events GROUP BY type ORDER BY type")
	t.show(ctx, "billing", "events", "--type", "quotaledger.period.closed.v1")

	t.heading("8. A prepaid balance runs out, is topped up, and is billed")
	t.buy(ctx, "order-1", "1.00", "1.00")
	t.send(ctx, "hooli", 60, "$0.02 a call, from $1")
	t.buy(ctx, "order-2", "5.00", "4.50")
	t.send(ctx, "hooli", 60, "from the top-up")
	t.quietly(ctx, "verify", "--wait", stepWait.String())
	t.show(ctx, "billing", "preview", "hooli")

	t.heading("9. The entries, the tallies and Redis agree")
	t.show(ctx, "verify", "--wait", stepWait.String())
	return t.err
}

func (t *Tour) outage(ctx context.Context) {
	if t.err != nil {
		return
	}
	t.quietly(ctx, "verify", "--wait", stepWait.String())
	redis := t.System.Embedded.Redis
	redis.Stop()
	fmt.Fprintln(t.Out, "Redis is down.")
	t.send(ctx, "initech", 25, "decided by the enforcer alone")
	t.err = errors.Join(t.err, redis.Start())
	fmt.Fprintln(t.Out, "Redis is back, and knows nothing. Waiting for the reconciler to prove it against the ledger.")
	t.quietly(ctx, "verify", "--wait", stepWait.String())
	t.send(ctx, "initech", 100, "only the rest of the trial is left")
	t.quietly(ctx, "verify", "--wait", stepWait.String())
}

// buy sells hooli some credit, and waits until the enforcer has heard of it.
func (t *Tour) buy(ctx context.Context, id, credit, price string) {
	t.show(ctx, "adjust", "hooli", "--id", id, "--reason", "credit", "--limit", "balance", "--grant", credit, "--paid", price, "--expires", "never")
	if t.err != nil {
		return
	}
	_, t.err = backoff.Retry(ctx, func() (*quotaledgerv1.UsageResponse, error) {
		usage, err := t.enforcer.Usage(ctx, &quotaledgerv1.UsageRequest{Tenant: "hooli"})
		if err == nil && !slices.ContainsFunc(usage.GetLimits(), func(l *quotaledgerv1.QuotaUsage) bool { return l.GetRemaining() > 0 }) {
			err = fmt.Errorf("the enforcer has not heard of the grant %q", id)
		}
		return usage, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(20*time.Millisecond)), backoff.WithMaxElapsedTime(stepWait))
}

func (t *Tour) heading(text string) {
	if t.err == nil {
		fmt.Fprintf(t.Out, "\n== %s\n\n", text)
	}
}

// send makes calls for a tenant, and prints how they were answered.
func (t *Tour) send(ctx context.Context, tenant string, calls int, note string) {
	outcomes := map[string]int{}
	for i := 0; i < calls && t.err == nil; i++ {
		var answer *quotaledgerv1.CheckResponse
		answer, t.err = t.enforcer.Check(ctx, &quotaledgerv1.CheckRequest{Tenant: tenant, Method: "GET", Path: "/search"})
		outcome := "allowed"
		if !answer.GetAllowed() {
			outcome = "denied (" + answer.GetReason() + ")"
		}
		if answer.GetDegraded() {
			outcome += " while degraded"
		}
		outcomes[outcome]++
	}
	if t.err != nil {
		return
	}
	var counts []string
	for _, outcome := range slices.Sorted(maps.Keys(outcomes)) {
		counts = append(counts, fmt.Sprintf("%d %s", outcomes[outcome], outcome))
	}
	fmt.Fprintf(t.Out, "%-8s %5d calls: %s  [%s]\n", tenant, calls, strings.Join(counts, ", "), note)
}

// show prints a command as a user would type it, and runs it.
func (t *Tour) show(ctx context.Context, args ...string) {
	if t.err != nil {
		return
	}
	typed := slices.Clone(args)
	for i, arg := range typed {
		if strings.Contains(arg, " ") {
			typed[i] = `"` + arg + `"`
		}
	}
	fmt.Fprintln(t.Out, "$ quotaledger", strings.Join(typed, " "))
	t.err = t.Command(ctx, t.Out, args...)
}

// quietly runs a command, and prints its output only if it fails.
func (t *Tour) quietly(ctx context.Context, args ...string) {
	if t.err != nil {
		return
	}
	var out strings.Builder
	if t.err = t.Command(ctx, &out, args...); t.err != nil {
		fmt.Fprint(t.Out, out.String())
	}
}
