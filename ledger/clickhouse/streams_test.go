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

	rowsAfter := func(closed int) uint64 {
		b.exec(fmt.Sprintf(`INSERT INTO stream_runs (stream, first_seq, last_seq, closing_seq, kind, region)
			SELECT lower(hex(cityHash64(%[1]d, number))), 1, 9, 9, 'enforcer', 'default' FROM numbers(%[1]d)`, closed))
		must(t, b.ForgetClosedStreams(t.Context(), march))
		return rowsRead(t, func(ctx context.Context) {
			_, err := b.OpenStreams(ctx, "running")
			must(t, err)
			_, err = b.CompleteUpTo(ctx)
			must(t, err)
		})
	}
	if few, many := rowsAfter(100), rowsAfter(100_000); few == 0 || many > 2*few {
		t.Errorf("%d rows are read after 100 closed streams, and %d after 100,000", few, many)
	} else {
		t.Logf("%d rows are read after 100 closed streams, and %d after 100,000", few, many)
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
