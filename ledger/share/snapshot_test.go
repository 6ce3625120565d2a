package share

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/kafka"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/ledgertest"
	"quotaledger/test/storetest"
)

// randomRecords returns the next records after those that a Book has applied, and applies them. Some are void.
func randomRecords(random *rand.Rand, b *Book, count int) (records []*ledgerv1.ShareRecord) {
	const half = int64(policy.Whole / 2)
	for range count {
		at := policy.Instant(1_800_000_000_000_000).Add(time.Duration(b.next) * 5 * time.Second)
		claim := counter.Claim{Kind: counter.Bucket, Split: true, Max: 100, Burst: 100, Period: time.Minute}
		if random.IntN(2) == 0 {
			start := at - at%policy.Instant(time.Hour.Microseconds())
			claim = counter.Claim{Kind: counter.Quota, Split: true, Terms: policy.Terms{Quota: 100}}
			claim.Window = policy.Window{Start: start, End: start.Add(time.Hour)}
		}
		claim.Account = ledger.Account{Tenant: fmt.Sprint(random.IntN(100)), Limit: "limit"}
		before, after := half, int64(policy.ShareOf(random.Int64N(101), 100))
		if d := b.Division(claim.Ref()); d != nil {
			before = int64(d.Of("us"))
		}
		record := &ledgerv1.ShareRecord{Id: random.Uint64(), TimeUs: int64(at), Body: &ledgerv1.ShareRecord_Division{Division: &ledgerv1.Division{
			Account: counter.SplitAccountOf(&claim), Prior: b.Version(claim.Ref()) - random.Int64N(10)/9, Units: 100,
			Reason: []string{Demand, Dry, Return}[random.IntN(3)], Priority: random.Int32N(3),
			Shares: []*ledgerv1.RegionShare{
				{Region: "us", Before: before, After: after, Opening: half}, {Region: "eu", Before: 2*half - before, After: 2*half - after, Opening: half},
			},
		}}}
		if random.IntN(1000) == 0 {
			record.Body = &ledgerv1.ShareRecord_Fence{Fence: "us"}
		}
		b.apply(record)
		records = append(records, record)
	}
	return records
}

func sameBooks(a, b *Book) bool {
	return a.next == b.next && a.fence == b.fence && a.returned == b.returned && slices.EqualFunc(a.Divisions(), b.Divisions(), func(x, y *Division) bool {
		return x.ID == y.ID && x.Position == y.Position && x.Time == y.Time && reflect.DeepEqual(x.Claim, y.Claim) && x.String() == y.String()
	})
}

func TestASnapshotAndItsTailEqualAFullRead(t *testing.T) {
	ctx, broker, store, random := t.Context(), storetest.Kafka(t), ledgertest.Store(t), rand.New(rand.NewPCG(1, 2))
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	log, err := kafka.Open(ctx, kafka.Config{Brokers: broker.Brokers, Prefix: broker.Prefix, Partitions: 1})
	must(err)
	defer log.Close()
	topic := func() *Topic {
		topic := NewTopic(log)
		topic.SkipSetAside(store)
		t.Cleanup(topic.Close)
		return topic
	}
	// whole is given every record, and stores nothing.
	whole := NewProjection(nil, store)
	grow := func(count int) []*kgo.Record {
		from := whole.reader.next
		must(topic().Append(ctx, randomRecords(random, whole.reader, count)...))
		return []*kgo.Record{{Offset: from}, {Offset: whole.reader.next - 1}}
	}
	check := func(what string, records []*kgo.Record) {
		t.Helper()
		book, p := NewBook(topic()), NewProjection(topic(), store)
		must(book.CatchUp(ctx))
		must(p.Handle(ctx, records, nil))
		if !sameBooks(book, whole.reader) || !sameBooks(p.reader, whole.reader) || !reflect.DeepEqual(p.loans, whole.loans) || len(p.loans) == 0 {
			t.Fatalf("%s: the state is not that of a full read", what)
		}
	}
	saved := func() *snapshot {
		s, err := loadSnapshot(ctx, tables.Of(store))
		must(err)
		return s
	}

	check("without a snapshot", grow(snapshotEvery+random.IntN(100)))
	old := saved()
	storetest.RecreateTopic(t, log.Config(), kafka.Shares)
	whole = NewProjection(nil, store)
	grow(int(old.Next))
	check("with that of another topic", grow(10))

	old.TopicID = saved().TopicID
	must(old.save(ctx, tables.Of(store)))
	check("with that of a topic that was restored", grow(10))

	state, err := tables.Of(store).ShareSnapshot(ctx, snapshotFormat)
	must(err)
	state[len(state)/2] ^= 1
	must(tables.Of(store).SaveShareSnapshot(ctx, snapshotFormat, state))
	last := grow(10)
	check("with a damaged one", last)

	// A recorder that is behind the snapshot must store the rows that lie between.
	must(store.Conn().Exec(ctx, "TRUNCATE TABLE share_records"))
	check("with one past the recorder's offset", last)
	var rows uint64
	if must(store.Conn().QueryRow(ctx, "SELECT count() FROM share_records").Scan(&rows)); rows == 0 {
		t.Error("the rows before the snapshot's end were not stored again")
	}

	restorer := NewBook(topic())
	must(restorer.CatchUp(ctx))

	// From here on, a read from the topic's start fails.
	for _, tail := range []int{0, 1 + random.IntN(100), snapshotEvery, 1 + random.IntN(100)} {
		var before kadm.Offsets
		before.AddOffset(log.Config().Topic(kafka.Shares), 0, saved().Next-1, -1)
		_, err = kadm.NewClient(log.Client()).DeleteRecords(ctx, before)
		must(err)
		check(fmt.Sprint("with a tail of ", tail), grow(tail))
	}
	if behind := whole.reader.next - saved().Next; behind > 100 {
		t.Errorf("the snapshot is %d records behind", behind)
	}
	must(restorer.Restore(ctx, "us", counter.NewMemory(func() policy.Instant { return 1_800_000_000_000_000 }, random.Uint64)))
	if err := NewBook(NewTopic(log)).CatchUp(ctx); err == nil {
		t.Error("the topic still has its first records")
	}
}
