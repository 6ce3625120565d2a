package share_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/share"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/ledgertest"
	"quotaledger/test/storetest"
)

var (
	rate = counter.Claim{
		Kind: counter.Bucket, Split: true, Share: policy.Whole / 2, Max: 100, Burst: 100, Period: time.Minute,
		AccountWindow: ledger.AccountWindow{Account: ledger.Account{Tenant: "acme", Limit: "rpm"}},
	}
	noon = policy.InstantOf(time.Date(2026, time.March, 10, 12, 0, 0, 0, time.UTC))
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLog(t *testing.T) *kafka.Log {
	broker := storetest.Kafka(t)
	log, err := kafka.Open(t.Context(), kafka.Config{Brokers: broker.Brokers, Prefix: broker.Prefix, Partitions: 1})
	must(t, err)
	t.Cleanup(log.Close)
	return log
}

func newTopic(t *testing.T, log *kafka.Log) *share.Topic {
	topic := share.NewTopic(log)
	t.Cleanup(topic.Close)
	return topic
}

// division takes us from one share of 100 to another, at so many seconds past noon. eu has the rest.
func division(second int, prior, from, to int64, reason string) *ledgerv1.ShareRecord {
	half, before, after := int64(policy.Whole/2), int64(policy.ShareOf(from, 100)), int64(policy.ShareOf(to, 100))
	return &ledgerv1.ShareRecord{TimeUs: int64(noon.Add(time.Duration(second) * time.Second)), Body: &ledgerv1.ShareRecord_Division{Division: &ledgerv1.Division{
		Account: counter.SplitAccountOf(&rate), Prior: prior, Units: 100, Reason: reason,
		Shares: []*ledgerv1.RegionShare{
			{Region: "us", Before: before, After: after, Opening: half},
			{Region: "eu", Before: 2*half - before, After: 2*half - after, Opening: half},
		},
	}}}
}

func TestARestoreVoidsMovesUnderWayAndForgetsOldShares(t *testing.T) {
	ctx, log := t.Context(), newLog(t)
	writer, restorer := share.NewBook(newTopic(t, log)), share.NewBook(newTopic(t, log))
	us := counter.NewMemory(func() policy.Instant { return noon }, rand.Uint64)
	holds := func(what string, want int64) {
		t.Helper()
		o, err := us.Take(ctx, counter.Take{Claims: []counter.Claim{rate}, Look: true})
		if must(t, err); o.Results[0].Cap != want {
			t.Errorf("%s: us has %d, want %d", what, o.Results[0].Cap, want)
		}
	}
	must(t, writer.Append(ctx, division(0, 0, 50, 80, share.Dry)))
	must(t, restorer.Restore(ctx, "us", us))
	holds("restored", 80)

	must(t, writer.Append(ctx, division(1, 1, 80, 10, share.Dry)))
	if got := writer.Division(rate.Ref()).Of("us").Of(100); got != 80 {
		t.Errorf("a move from before the fence gave us %d", got)
	}
	must(t, writer.Append(ctx, division(2, writer.Version(rate.Ref()), 80, 50, share.Return)))
	must(t, restorer.Restore(ctx, "us", us))
	holds("restored from a snapshot that still had the loan", 50)
}

func TestTheViewsShowOnlyTheMovesThatCounted(t *testing.T) {
	ctx, log := t.Context(), newLog(t)
	store := ledgertest.Store(t)
	topic := newTopic(t, log)
	must(t, topic.Append(ctx, division(0, 0, 50, 70, share.Dry), division(1, 0, 50, 10, share.Dry), division(2, 1, 70, 90, share.Demand)))
	must(t, log.Write(ctx, kafka.Shares, "", [][]byte{[]byte("\xff corrupt")}))
	must(t, share.NewProjection(newTopic(t, log), store).Handle(ctx, []*kgo.Record{{Offset: 0}}, nil))
	// Another recorder takes over, and is given some of the records again.
	must(t, topic.Append(ctx, division(3, 3, 90, 60, share.Demand)))
	must(t, share.NewProjection(newTopic(t, log), store).Handle(ctx, []*kgo.Record{{Offset: 2}}, nil))

	for query, want := range map[string]string{
		`SELECT concat(kind, ' ', lender, '>', borrower, ' ', toString(units), ' ', ifNull(toString(toSecond(returned_at)), 'open')) AS line
			FROM moves WHERE window_start IS NULL ORDER BY time`: "[loan eu>us 20 open loan eu>us 20 3 return us>eu 30 open]",
		`SELECT concat(region, ' ', toString(units), ' ', toString(opening_units)) AS line FROM shares ORDER BY region`: "[eu 40 50 us 60 50]",
	} {
		var lines []string
		must(t, store.Conn().QueryRow(ctx, `SELECT groupArray(line) FROM (`+query+`)`).Scan(&lines))
		if got := fmt.Sprint(lines); got != want {
			t.Errorf("%s:\n got %s\nwant %s", query, got, want)
		}
	}
}

// pagedLog gives one record at a time, and says when it is about to.
type pagedLog struct {
	share.Log
	reading func(from int64)
}

func (l pagedLog) Read(ctx context.Context, from int64) ([]*ledgerv1.ShareRecord, bool, error) {
	l.reading(from)
	records, more, err := l.Log.Read(ctx, from)
	return records[:min(1, len(records))], more || len(records) > 1, err
}

func TestAProjectionStoresEachPageBeforeItReadsTheNext(t *testing.T) {
	ctx, topic := t.Context(), newTopic(t, newLog(t))
	store := ledgertest.Store(t)
	must(t, topic.Append(ctx, division(0, 0, 50, 60, share.Dry), division(1, 1, 60, 70, share.Dry), division(2, 2, 70, 80, share.Dry)))
	expectMoves := func(want int64) {
		var got int64
		if must(t, store.Conn().QueryRow(ctx, `SELECT toInt64(count()) FROM moves`).Scan(&got)); got != want {
			t.Errorf("%d moves are stored of the %d that were read", got, want)
		}
	}
	must(t, share.NewProjection(pagedLog{topic, expectMoves}, store).Handle(ctx, []*kgo.Record{{Offset: 0}}, nil))
	expectMoves(3)
}
