package release

import (
	"fmt"
	"syscall"
	"testing"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// BenchmarkLoadATenant is what a restart spends on a tenant with a record and an override. With -benchtime 1000000x it
// is the mean over the first million.
func BenchmarkLoadATenant(b *testing.B) {
	const at = 1_800_000_000_000_000
	key, dir := NewKey(), b.TempDir()
	log := &Log{trust: Trust{key.Trusted("signup", Tenants)}}
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	// A load verifies no signature, so one serves for all.
	saved, signature := newSnapshot(dir, log.trust.tenantKeys()), key.sign(Tenants, nil)
	check(saved.begin("topic"))
	var batches []loggedBatch
	for i := range b.N {
		name := fmt.Sprintf("%036d", i)
		override := policy.Control{Kind: policy.Override, Tenant: name, ID: name[16:], Limit: "daily", Counts: "requests a day", At: at, Expires: policy.Forever, Actor: "support"}
		for _, batch := range []*ledgerv1.TenantBatch{{Records: []*ledgerv1.TenantRecord{{Tenant: name, AtUs: at, Plan: "pro"}}}, {Control: encodeControl(override)}} {
			encoded, err := batch.MarshalVT()
			check(err)
			batches = append(batches, loggedBatch{signed: ledgerv1.SignedTenantBatch{Format: format, Batch: encoded, Signature: signature}, logged: at})
		}
		if len(batches) >= 10_000 || i == b.N-1 {
			check(saved.add(batches, int64(2*i+2), nil))
			batches = nil
		}
	}
	check(saved.settle("topic"))
	saved.close()

	cpu := func() int64 {
		var usage syscall.Rusage
		check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	b.ReportAllocs()
	b.ResetTimer()
	history, before := policy.NewHistory(policy.PrivateKey{}), cpu()
	f, err := log.Follow(history, FollowerOptions{Dir: dir, NoAuthors: true})
	check(err)
	b.StopTimer()
	b.ReportMetric(float64(cpu()-before)/float64(b.N), "cpu-ns/op")
	if f.Close(); len(history.Controlled()) != b.N {
		b.Fatalf("%d tenants have an override", len(history.Controlled()))
	}
}
