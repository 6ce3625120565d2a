//go:build real

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"quotaledger/ledger/release"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const (
	// Each capped tenant is asked for more than its cap and then gives way to the next, so that a cap is being reached at every step.
	upgradeCap, callsPerCappedTenant = 25, 40
	// settledTokens is what each reservation comes to.
	settledTokens = 7
)

func TestARunningFirstReleaseIsUpgradedUnderTraffic(t *testing.T) {
	t.Parallel()
	s := newSystem(t, stores{})
	s.writePolicy(fmt.Sprintf(`default_plan: capped
plans:
  capped: {limits: {calls: {quota: %d/lifetime}}}
  paid: {currency: USD, fee: 49, limits: {tokens: {quota: 1000/month, meter: tokens, overage: {price: 0.01}}}}
tenants:
  acme: {plan: paid, timezone: %s}
`, upgradeCap, noon.Location()))
	s.writeFirstReleasesConfig()
	older := func(args ...string) {
		t.Helper()
		runIn(t, s.dir, s.env, s.dev.ofFirstRelease().Args[0], append(args, "--config", s.config())...).expect(0)
	}
	older("policy", "publish", s.policyFile(), "--reason", "first")

	// These are in the order of "Upgrade" in docs/operating.md.
	order, at := []string{"recorder", "reconciler", "biller", "console", "signup", "enforcer-1", "enforcer-2"}, map[string]*process{}
	for _, name := range order {
		role, _, _ := strings.Cut(name, "-")
		at[name] = s.newProcess(name, "serve", "--role", role, "--config", s.config()).ofFirstRelease()
		at[name].start()
	}
	enforcers := []*process{at["enforcer-1"], at["enforcer-2"]}
	for _, p := range enforcers {
		p.awaitHealthy()
	}
	signUp := func(tenant string) {
		t.Helper()
		_, err := quotaledgerv1.NewTenantsClient(at["signup"].conn).Set(t.Context(), &quotaledgerv1.Tenant{Tenant: tenant, Plan: "capped"})
		must(t, err)
	}
	signUp("early")
	older("import", save(t, "usage.csv", "time,tenant,meter,units\n"+monthsAgo(1).Format(time.RFC3339)+",acme,tokens,1500\n"))
	s.awaitRows("SELECT toFloat64(sum(amount)) FROM charges", "(54)")
	const charges = "SELECT line_id, event_id, amount FROM charges ORDER BY ALL"
	billed := strings.Join(s.rows(charges), " ")

	traffic := startKeyedTraffic(t, enforcers)
	stillOlder := map[string]string{"signup": `: "enforcer-1", "enforcer-2";`, "enforcer-1": `: "enforcer-2";`}
	for _, name := range order {
		traffic.await()
		at[name].stop()
		traffic.await()
		at[name].Args[0] = binary(t)
		at[name].start()
		if want, ok := stillOlder[name]; ok {
			eventually(t, "status names the older enforcers"+want, func() bool { return strings.Contains(s.run("status").stdout, "ignores blocks and overrides"+want) })
		}
	}
	traffic.await()
	traffic.end()
	signUp("late")
	must(t, at["console"].probe("/console/tenants"))

	s.verify()
	equal(t, "status names an older enforcer", strings.Contains(s.awaitStatus(), "first release"), false)
	if unheard := s.expectRecorded(traffic.received); unheard > traffic.failed {
		t.Errorf("the ledger has %d decisions that nobody heard, and only %d calls failed", unheard, traffic.failed)
	}
	equal(t, "degraded answers", traffic.received.degraded(), 0)
	s.expectRows("SELECT max(n) FROM (SELECT countIf(allowed) AS n FROM decisions WHERE plan = 'capped' GROUP BY tenant)", fmt.Sprintf("(%d)", upgradeCap))
	s.expectRows("SELECT sum(used) = (SELECT countIf(allowed) FROM decisions WHERE plan = 'capped'), sum(excess) FROM statements WHERE limit_name = 'calls'", "(1,0)")
	s.expectRows("SELECT sum(used) FROM statements WHERE tenant = 'acme' AND NOT final", fmt.Sprintf("(%d)", traffic.settled.Load()*settledTokens))
	s.expectRows("SELECT DISTINCT tenant FROM tenants WHERE tenant != 'acme' ORDER BY tenant", "('early') ('late')")
	s.run("billing", "close").expect(0)
	s.verify()
	s.expectRows(charges, billed)
}

// writeFirstReleasesConfig writes a config with no key that the first release lacks, and with the quick timers of `dev`.
func (s *system) writeFirstReleasesConfig() {
	keys, err := release.ThrowawayKeys(s.dev.data)
	must(s.t, err)
	key := func(role string) string { return filepath.Join(s.dev.data, role+".key") }
	must(s.t, os.WriteFile(s.config(), fmt.Appendf(nil, `redis: %q
kafka: [%q]
clickhouse: %q
topics: {partitions: 2}
keys: {trusted: [%q, %q, %q], author: %q, approver: %q, tenants: %q, tickets: ["test:0123456789abcdef"]}
enforcer: {count: 2, shed_after: 0s}
recorder: {linger: 500ms}
reconciler: {raise_every: 500ms, seal_every: 2s}
billing: {schedule: "@every 2s", grace: 0s}
`, s.redis, s.kafka.Brokers[0], s.clickHouse, keys.Trust[0], keys.Trust[1], keys.Trust[2], key("author"), key("approver"), key("tenants")), 0o600))
}

// keyedTraffic calls as a gateway does, which goes on to the next enforcer when one does not answer.
type keyedTraffic struct {
	t         *testing.T
	enforcers []*process
	ending    atomic.Bool
	callers   sync.WaitGroup
	// begun and settled count rounds.
	begun, settled atomic.Int64

	mu       sync.Mutex
	received answers
	failed   int
}

func startKeyedTraffic(t *testing.T, enforcers []*process) *keyedTraffic {
	const callers, mostRounds = 3, 50_000
	k := &keyedTraffic{t: t, enforcers: enforcers}
	ctx, cancel := context.WithTimeout(t.Context(), 5*waitLimit)
	for range callers {
		k.callers.Go(func() {
			for ; !k.ending.Load() && ctx.Err() == nil && k.begun.Load() < mostRounds; time.Sleep(50 * time.Millisecond) {
				if err := k.round(ctx, int(k.begun.Add(1))); err != nil {
					t.Errorf("a call was lost: %v", err)
					return
				}
			}
		})
	}
	t.Cleanup(func() {
		k.end()
		cancel()
	})
	return k
}

// round makes a check against a cap, and a keyed reservation that the other enforcer settles. Every third is sent twice.
func (k *keyedTraffic) round(ctx context.Context, n int) error {
	check := func(first int, r *request) (a *answer, err error) {
		err = k.failOver(ctx, first, func(p *process) error {
			if a, err = p.client.Check(ctx, r); err == nil {
				k.mu.Lock()
				defer k.mu.Unlock()
				k.received = append(k.received, a)
			}
			return err
		})
		return a, err
	}
	if _, err := check(n, &request{Tenant: fmt.Sprint("capped-", n/callsPerCappedTenant)}); err != nil {
		return err
	}
	sends := []int{n}
	if n%3 == 0 {
		sends = append(sends, n+1)
	}
	for _, first := range sends {
		reserved, err := check(first, &request{Tenant: "acme", Reserve: true, IdempotencyKey: fmt.Sprint("work-", n), Usage: map[string]int64{"tokens": 10}})
		if err != nil {
			return err
		}
		if err := k.failOver(ctx, first+1, func(p *process) error {
			_, err := p.client.Settle(ctx, &quotaledgerv1.SettleRequest{Ticket: reserved.GetTicket(), Usage: map[string]int64{"tokens": settledTokens}})
			return err
		}); err != nil {
			return err
		}
	}
	k.settled.Add(1)
	return nil
}

// failOver tries the enforcers in turn, since the one that was upgraded last may not have been dialled again yet.
func (k *keyedTraffic) failOver(ctx context.Context, first int, call func(*process) error) (err error) {
	const mostTries = 200
	for try := 0; try < mostTries && (try == 0 || ctx.Err() == nil); try++ {
		if err = call(k.enforcers[(first+try)%len(k.enforcers)]); err == nil {
			return nil
		}
		k.mu.Lock()
		k.failed++
		k.mu.Unlock()
		time.Sleep(time.Duration(try) * 5 * time.Millisecond)
	}
	return err
}

// await waits for as many rounds as one capped tenant gets.
func (k *keyedTraffic) await() {
	k.t.Helper()
	goal := k.settled.Load() + callsPerCappedTenant
	eventually(k.t, "the traffic is answered", func() bool { return k.settled.Load() >= goal || k.t.Failed() })
}

func (k *keyedTraffic) end() {
	k.ending.Store(true)
	k.callers.Wait()
}
