package enforcer_test

import (
	"math/rand/v2"
	"runtime"
	"strconv"
	"testing"
	"time"

	"quotaledger/enforcer"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// unwritten builds each entry and drops it, to leave the journal's cost out.
type unwritten struct{ enforcer.Journal }

func (unwritten) Append(now policy.Instant, build func(uint64, policy.Instant) (*ledgerv1.Entry, error)) (uint64, error) {
	_, err := build(1, now)
	return 1, err
}

func withoutJournal(c *enforcer.Config) { c.Journal = unwritten{c.Journal} }

func onTheRealClock(c *enforcer.Config) { c.Clock = enforcer.NewClock(time.Now) }

const rateAndQuota = "r: {rate: 100000000/second}, q: {quota: 1000000000000/day}"

func BenchmarkLeasedCheck(b *testing.B) {
	e := onRedis(b, plan(rateAndQuota)).enforcer(withoutJournal, onTheRealClock)
	var answer enforcer.Answer
	b.ReportAllocs()
	for b.Loop() {
		if err := e.Check(b.Context(), &acme, &answer); err != nil || !answer.Allowed || answer.Degraded {
			b.Fatal(answer, err)
		}
	}
	b.ReportMetric(float64(e.Stats().RedisCalls)/float64(b.N), "redis-calls/op")
}

// BenchmarkNewTenants reports the enforcer's heap after each check came from a new tenant.
// Run it with -benchtime 1000000x.
func BenchmarkNewTenants(b *testing.B) {
	w := at(b, noon, plan(rateAndQuota))
	e := w.enforcer(withoutJournal)
	var answer enforcer.Answer
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		if i%100_000 == 0 {
			w.wire.Counters = counter.NewMemory(w.now, rand.Uint64)
		}
		if err := e.Check(b.Context(), new(tenant(strconv.Itoa(i))), &answer); err != nil || !answer.Allowed || answer.Degraded {
			b.Fatal(answer, err)
		}
	}
	w.wire.Counters = w.store
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	b.ReportMetric(float64(memory.HeapAlloc>>20), "heap-MiB")
	b.ReportMetric(float64(e.Stats().Accounts), "accounts")
}
