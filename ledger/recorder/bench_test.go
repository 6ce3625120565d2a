package recorder_test

import (
	"os"
	"strconv"
	"testing"
	"time"

	"quotaledger/internal/bench"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
)

// BenchmarkRecord gives the CPU time of storing a decision, in batches of a second's traffic from 10,000 tenants.
// ClickHouse's includes the merges that ran meanwhile and the copy by tenant, and this process's an embedded Kafka.
// Run it with -benchtime 40x, so that merges count.
func BenchmarkRecord(b *testing.B) {
	const batch = 15_000
	log, e := newLog(b), newEnforcer(ledger.NewStreamName())
	p := newProjection(b, log, nil)
	p.start()
	inClickHouse := func() float64 {
		micros, err := strconv.ParseFloat(p.sql(`SELECT sum(value) FROM system.events WHERE event IN ('UserTimeMicroseconds', 'SystemTimeMicroseconds')`), 64)
		must(b, err)
		return micros
	}
	var inRecorder time.Duration
	began := inClickHouse()
	for stored := uint64(batch); b.Loop(); stored += batch {
		values := e.check(batch, 10_000)
		before, err := bench.CPU(os.Getpid())
		must(b, err)
		must(b, log.Ship(b.Context(), e.stream, values))
		eventually(b, "the batch is stored", func() bool { return p.Stats().Recorded >= stored })
		after, err := bench.CPU(os.Getpid())
		must(b, err)
		inRecorder += after - before
	}
	must(b, tables.Of(p.store).CopyByTenant(b.Context(), 0))
	b.ReportMetric((inClickHouse()-began)/float64(batch*b.N), "ClickHouse-µs/entry")
	b.ReportMetric(float64(inRecorder.Microseconds())/float64(batch*b.N), "recorder-µs/entry")
}
