package clickhouse_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

func (b testLedger) wantOpen(want string, named ...string) {
	b.t.Helper()
	streams, err := b.OpenStreams(b.t.Context(), named...)
	must(b.t, err)
	var got string
	for _, s := range streams {
		got += fmt.Sprintf("%s %s at %d; ", s.Name, s.State(), s.HighestSeq)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		b.t.Error(diff)
	}
}

// closeStreams adds closed streams, and does a recorder's upkeep.
func (b testLedger) closeStreams(count int) {
	b.exec(fmt.Sprintf(`INSERT INTO stream_runs (stream, first_seq, last_seq, closing_seq, kind, region)
		SELECT lower(hex(cityHash64(%[1]d, number))), 1, 9, 9, 'enforcer', 'default' FROM numbers(%[1]d)`, count))
	must(b.t, b.ForgetClosedStreams(b.t.Context(), march))
}

// readForWatermark makes the reads of a keeper, and of whoever follows its watermark.
func (b testLedger) readForWatermark(ctx context.Context) {
	_, err := b.OpenStreams(ctx, "running")
	must(b.t, err)
	_, err = b.CompleteUpTo(ctx)
	must(b.t, err)
}

func BenchmarkWatermark(b *testing.B) {
	for _, closed := range []int{100, 100_000} {
		b.Run(fmt.Sprint("closed=", closed), func(b *testing.B) {
			l := newTestLedger(b)
			l.record(newStream("running").mark(ledgerv1.MarkerKind_MARKER_KIND_OPEN))
			must(b, l.RaiseWatermark(b.Context(), "default", march))
			l.closeStreams(closed)
			for b.Loop() {
				l.readForWatermark(b.Context())
			}
			b.ReportMetric(float64(rowsRead(b, l.readForWatermark)), "rows")
		})
	}
}

func TestTheWatermarkReadsOnlyOpenStreams(t *testing.T) {
	t.Parallel()
	b := newTestLedger(t)
	const heartbeat, closing = ledgerv1.MarkerKind_MARKER_KIND_HEARTBEAT, ledgerv1.MarkerKind_MARKER_KIND_CLOSE
	running, holed, done := newStream("running"), newStream("holed"), newStream("done")
	holed.seq = 1
	whole := []*ledgerv1.Entry{done.mark(heartbeat), done.mark(heartbeat), done.mark(closing)}
	b.record(append(whole, running.mark(heartbeat), holed.mark(closing))...)
	must(t, b.RaiseWatermark(t.Context(), "default", march))
	const open = "holed incomplete at 2; running open at 1; "

	b.closeStreams(100)
	few := rowsRead(t, b.readForWatermark)
	b.closeStreams(10_000)
	if many := rowsRead(t, b.readForWatermark); few == 0 || many > 2*few {
		t.Errorf("%d rows are read after 100 closed streams, and %d after 10,000 more", few, many)
	}
	b.wantOpen(open)
	b.wantOpen("done closed at 3; "+open, "done")

	// Entries that come again do not open a stream that was forgotten, or not for long.
	b.record(whole[1])
	b.wantOpen(open)
	b.record(whole[0])
	must(t, b.ForgetClosedStreams(t.Context(), dayOfMarch(2)))
	b.wantOpen(open)
	b.want("SELECT DISTINCT stream FROM open_stream_states ORDER BY 1", "holed; running")

	elsewhere := newStream("elsewhere")
	elsewhere.region = "unrecorded"
	b.record(elsewhere.mark(closing))
	if mark, err := b.CompleteUpTo(t.Context()); mark != 0 || err != nil {
		t.Errorf("with a region that has no watermark, the ledger is complete up to %s: %v", mark, err)
	}
}
