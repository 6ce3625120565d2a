//go:build real

package counter_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// These benchmarks report the CPU of a real Redis, and that of this process, which other work on the machine
// changes far less than it does the time. Run them with -benchtime 20000x -cpu 1: with more processors, takes
// that were to share a round trip may be parted.

func serverFigure(b *testing.B, r *counter.Redis, section string, names ...string) (sum float64) {
	b.Helper()
	for line := range strings.Lines(r.Client().Info(b.Context(), section).Val()) {
		for _, name := range names {
			if text, ok := strings.CutPrefix(strings.TrimSpace(line), name+":"); ok {
				figure, err := strconv.ParseFloat(text, 64)
				check(b, err)
				sum += figure
			}
		}
	}
	return sum
}

// reportCPU runs work, and reports what it cost for each of b.N operations.
func reportCPU(b *testing.B, r *counter.Redis, name string, work func()) {
	b.Helper()
	micros := func() (server, own float64) {
		var usage syscall.Rusage
		check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return serverFigure(b, r, "cpu", "used_cpu_sys", "used_cpu_user") * 1e6, float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e3
	}
	serverBefore, ownBefore := micros()
	work()
	server, own := micros()
	b.ReportMetric((server-serverBefore)/float64(b.N), name+"-redis-µs")
	b.ReportMetric((own-ownBefore)/float64(b.N), name+"-go-µs")
	b.ReportMetric(0, "ns/op")
}

func dailyQuota(tenant string, units, need int64) counter.Claim {
	c, today := quota(tenant, units, need), policy.InstantOf(time.Now().Truncate(24*time.Hour))
	c.Window = policy.Window{Start: today, End: today.Add(24 * time.Hour)}
	return c
}

// checkEach takes from a rate and a daily quota of each of b.N tenants, so many in a round trip.
func checkEach(b *testing.B, r *counter.Redis, together int) {
	b.Helper()
	takes := make([]counter.Take, together)
	for i := range takes {
		takes[i].Claims = []counter.Claim{rate(counter.Bucket, "", 1000, time.Second), dailyQuota("", 1e9, 1)}
	}
	for first := 0; first < b.N; first += together {
		for i := range takes {
			tenant := "tenant-" + strconv.Itoa(1_000_000+first+i)
			takes[i].Claims[0].Tenant, takes[i].Claims[1].Tenant = tenant, tenant
		}
		for _, answer := range r.TakeEach(b.Context(), takes) {
			check(b, answer.Err)
		}
	}
}

// sealAll seals every active counter, as a reconciler does.
func sealAll(b *testing.B, r *counter.Redis) {
	b.Helper()
	for sealed := 1; sealed > 0; {
		sealed = 0
		_, err := r.Due(b.Context(), counter.Due{ActiveBefore: policy.Forever, Limit: 4096, Sealed: &sealed})
		check(b, err)
	}
}

// trueUpAll trues up every sealed counter with a ledger that agrees.
func trueUpAll(b *testing.B, r *counter.Redis) {
	b.Helper()
	for {
		states, err := r.Due(b.Context(), counter.Due{SealedBefore: policy.Forever, Limit: 4096})
		if check(b, err); len(states) == 0 {
			return
		}
		repairs := make([]counter.Repair, len(states))
		for i, s := range states {
			repairs[i] = counter.Repair{Kind: counter.TrueUp, Read: s, Total: s.Base, RepaidKnown: true, WrittenKnown: true, Watermark: s.Since}
		}
		_, err = r.Repair(b.Context(), repairs)
		check(b, err)
	}
}

// BenchmarkColdCheck follows each of b.N tenants from its first check, through a seal and a true up, to a check of
// the idle counter and one of the active counter.
func BenchmarkColdCheck(b *testing.B) {
	for _, together := range []int{1, 16} {
		b.Run(fmt.Sprint(together, " together"), func(b *testing.B) {
			r := openProven(b, startRedis(b, nil).URL())
			// The first run of each script also compiles it.
			take(b, r, dailyQuota("first", 1, 1))
			sealAll(b, r)
			trueUpAll(b, r)
			reportCPU(b, r, "1-new", func() { checkEach(b, r, together) })
			reportCPU(b, r, "2-seal", func() { sealAll(b, r) })
			reportCPU(b, r, "3-true-up", func() { trueUpAll(b, r) })
			reportCPU(b, r, "4-idle", func() { checkEach(b, r, together) })
			reportCPU(b, r, "5-active", func() { checkEach(b, r, together) })
		})
	}
}

// BenchmarkAccountBytes reports Redis's memory for an active quota account that has been trued up.
func BenchmarkAccountBytes(b *testing.B) {
	r := openProven(b, startRedis(b, nil).URL())
	takeAll := func() {
		for i := range b.N {
			take(b, r, dailyQuota("tenant-"+strconv.Itoa(1_000_000+i), 1e9, 40_000))
		}
	}
	empty := serverFigure(b, r, "memory", "used_memory")
	takeAll()
	sealAll(b, r)
	trueUpAll(b, r)
	takeAll()
	b.ReportMetric((serverFigure(b, r, "memory", "used_memory")-empty)/float64(b.N), "redis-B/account")
}

// BenchmarkReserveAndSettle reserves money, tokens and a slot for one of 1,000 tenants, and settles for less.
func BenchmarkReserveAndSettle(b *testing.B) {
	for _, callers := range []int{1, 32} {
		b.Run(fmt.Sprint(callers, " callers"), func(b *testing.B) {
			r := openProven(b, startRedis(b, nil).URL())
			reportCPU(b, r, "both", func() {
				var calling sync.WaitGroup
				for caller := range callers {
					calling.Go(func() {
						for i := caller; i < b.N && !b.Failed(); i += callers {
							if err := reserveAndSettle(b, r, i); err != nil {
								b.Error(err)
							}
						}
					})
				}
				calling.Wait()
			})
		})
	}
}

func reserveAndSettle(b *testing.B, r *counter.Redis, call int) error {
	tenant, tokens := "tenant-"+strconv.Itoa(1000+call%1000), int64(1000+call%977)
	take := counter.Take{Slot: uint64(call) * 0x9e3779b97f4a7c15, Claims: []counter.Claim{
		dailyQuota(tenant, 1e14, 2500*tokens), rate(counter.Bucket, tenant, 1e6, time.Minute), rate(counter.Slots, tenant, 100, time.Minute),
	}}
	take.Claims[1].Need = tokens
	o, err := r.Take(b.Context(), take)
	if err != nil {
		return err
	}
	s := counter.Settlement{Ticket: "stream-of-an-enforcer:" + strconv.Itoa(call), Tenant: tenant, Until: o.Now.Add(time.Minute), Journaled: o.Now}
	for i, c := range take.Claims {
		s.Changes = append(s.Changes, counter.Change{Claim: c, Units: -c.Need / 2, Epoch: o.Results[i].Epoch, At: o.Now, Slot: take.Slot})
	}
	_, err = r.Settle(b.Context(), s)
	return err
}
