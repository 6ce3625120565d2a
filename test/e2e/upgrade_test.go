//go:build real

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"quotaledger/test/servers"
)

// ofFirstRelease makes a process run the first release's binary.
func (p *process) ofFirstRelease() *process {
	p.t.Helper()
	program, err := servers.Program("quotaledger-first-release")
	must(p.t, err)
	p.Args = slices.Concat([]string{program}, p.Args[1:])
	return p
}

func TestLeasesLastOnlyWhileNoProcessOfTheFirstReleaseRuns(t *testing.T) {
	t.Parallel()
	const quota = 1500
	s := newSystem(t, stores{env: []string{"QUOTALEDGER_RECONCILER_SEAL_EVERY=1m"}})
	s.writePolicy(fmt.Sprintf("default_plan: p\nplans: {p: {limits: {rate: {rate: 100000/second}, calls: {quota: %d/lifetime}}}}\n", quota))
	options, err := redis.ParseURL(s.redis)
	must(t, err)
	client := redis.NewClient(options)
	defer client.Close()
	tenants := 0
	// lease has a new tenant call three times, and reports whether Redis has noted a lease that lasts.
	lease := func(p *process) (r *request, lasts bool) {
		tenants++
		r = &request{Tenant: fmt.Sprintf("tenant%d.", tenants)}
		equal(t, "allowed", send(t, 3, 1, r, p).allowed(), 3)
		notes, err := client.Keys(t.Context(), "ql:1{??}lq*"+r.Tenant+"*").Result()
		must(t, err)
		return r, len(notes) > 0
	}
	awaitLeases := func(p *process, lasting bool) (r *request) {
		eventually(t, fmt.Sprint("whether leases last is ", lasting), func() (lasts bool) {
			r, lasts = lease(p)
			return lasts == lasting
		})
		return r
	}
	// spend uses up what lease left of a tenant's quota.
	spend := func(r *request, at ...*process) {
		allowed := 3 + send(t, quota, 8, r, at...).allowed()
		eventually(t, "the whole quota is allowed", func() bool {
			allowed += send(t, 20, 1, r, at...).allowed()
			return allowed >= quota
		})
		equal(t, "allowed in all", allowed+send(t, 20, 1, r, at...).allowed(), quota)
		s.awaitRows("SELECT countIf(allowed) FROM decisions WHERE tenant = '"+r.Tenant+"'", fmt.Sprintf("(%d)", quota))
	}

	upgraded := slices.Clone(s.dev.Args)
	s.dev.ofFirstRelease().start()
	s.dev.awaitHealthy()
	written, err := os.ReadFile(s.config())
	must(t, err)
	firstConfig := filepath.Join(s.dev.data, "first.yaml")
	must(t, os.WriteFile(firstConfig, written, 0o600))
	newer := s.startEnforcer("newer")
	r, lasts := lease(newer)
	equal(t, "a lease lasts beside every role of the first release", lasts, false)
	spend(r, s.dev, newer)

	leader := func() string { return client.Get(t.Context(), "ql:1{r}lead:reconciler").Val() }
	reconciler := s.newProcess("reconciler", "serve", "--role", "recorder,reconciler", "--config", firstConfig).ofFirstRelease()
	led := leader()
	reconciler.start()
	s.dev.stop()
	eventually(t, "the other reconciler leads", func() bool { return !slices.Contains([]string{"", led}, leader()) })
	awaitLeases(newer, false)
	reconciler.stop()

	s.dev.Args = upgraded
	s.dev.start()
	r = awaitLeases(newer, true)

	older := s.newProcess("older", "serve", "--role", "enforcer", "--config", firstConfig).ofFirstRelease()
	older.start()
	spend(r, older)
	r = awaitLeases(newer, false)
	spend(r, older, newer)
	older.stop()
	awaitLeases(newer, true)
	s.verify()
}
