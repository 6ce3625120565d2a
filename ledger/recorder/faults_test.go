package recorder_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"quotaledger/internal/tables"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/recorder"
	"quotaledger/ledger/watermark"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/ledgertest"
	"quotaledger/test/storetest"
)

func (p projection) faults() (all []recorder.Fault, text string) {
	p.t.Helper()
	all, err := p.Offsets().Faults(p.t.Context())
	must(p.t, err)
	for _, f := range all {
		text += f.Message + "\n"
	}
	return all, text
}

func (p projection) wantFault(want string) {
	p.t.Helper()
	if _, got := p.faults(); !strings.Contains(got, want) || (got == "") != (want == "") {
		p.t.Errorf("the faults are %q, want %q", got, want)
	}
}

func (p projection) awaitNoLag() {
	p.t.Helper()
	eventually(p.t, "the group has caught up", func() bool { lag, err := p.Offsets().Lag(p.t.Context()); return err == nil && lag == 0 })
}

func admin(t *testing.T, log *kafka.Log) *kadm.Client {
	client, err := log.Config().NewClient()
	must(t, err)
	t.Cleanup(client.Close)
	return kadm.NewClient(client)
}

func expireEntries(t *testing.T, log *kafka.Log) {
	kafkaAdmin := admin(t, log)
	ends, err := kafkaAdmin.ListEndOffsets(t.Context(), log.Config().Topic(kafka.Entries))
	must(t, err)
	deleted, err := kafkaAdmin.DeleteRecords(t.Context(), ends.Offsets())
	must(t, errors.Join(err, deleted.Error()))
}

func TestARestoredLedgerIsFilledBeforeTheWatermarkMoves(t *testing.T) {
	t.Parallel()
	log, e := newLog(t), newEnforcer("a")
	p := newProjection(t, log, nil)
	must(t, log.Ship(t.Context(), "a", e.check(10, 1)))
	p.catchUp()
	restore := storetest.BackUp(t, p.store.Conn())
	must(t, log.Ship(t.Context(), "a", e.check(90, 1)))
	must(t, log.PublishAction(t.Context(), "default", march, &ledgerv1.Action{Kind: "import", Actor: "ann"}))
	p.catchUp()
	p.wantFault("")
	restore()
	p.want(totals, "10 10")
	p.wantFault("offsets 10 to 99 of " + log.Config().Topic(kafka.Entries))
	p.wantFault("offsets 0 to 0 of " + log.Config().Topic(kafka.Operations))
	if err := p.Checkpoint(t.Context()); err == nil {
		t.Error("a checkpoint was written from the older totals")
	}

	now := march
	keeper := watermark.NewKeeper(watermark.Config{
		Region: "default", Registry: counter.NewMemory(func() policy.Instant { return now }, rand.Uint64),
		Offsets: p.Offsets(), Ledger: p.store, Publisher: log, Log: quiet, AbandonAfter: time.Second,
	})
	for range 20 {
		now = now.Add(time.Second)
		must(t, keeper.Tick(t.Context()))
	}
	if stats := keeper.Stats(); stats.Watermark != 0 || stats.Lag != 91 {
		t.Errorf("over the gap, the keeper has %+v", stats)
	}
	p.catchUp()
	p.want(totals, "100 100")
	p.want("SELECT (SELECT count() FROM actions), state, complete_seq FROM streams", "1 open 100")
	p.wantFault("")
}

func TestARunningRecorderNoticesARestore(t *testing.T) {
	t.Parallel()
	log, e := newLog(t), newEnforcer("a")
	p := newProjection(t, log, nil)
	p.start()
	must(t, log.Ship(t.Context(), "a", e.check(10, 1)))
	p.awaitNoLag()
	restore := storetest.BackUp(t, p.store.Conn())
	must(t, log.Ship(t.Context(), "a", e.check(20, 1)))
	p.awaitNoLag()
	// First on an idle log, and then with records that would leave a hole behind them.
	restore()
	p.await(totals, "30 30")
	p.awaitNoLag()
	restore()
	must(t, log.Ship(t.Context(), "a", e.check(5, 1)))
	p.await(totals, "35 35")
	p.awaitNoLag()
	p.wantFault("")
}

func TestABackupWhoseOffsetsAreNewerThanItsRowsIsFilledToo(t *testing.T) {
	t.Parallel()
	log, e := newLog(t), newEnforcer("a")
	p := newProjection(t, log, nil)
	must(t, log.Ship(t.Context(), "a", e.check(10, 1)))
	p.catchUp()
	must(t, p.store.Conn().Exec(t.Context(), "TRUNCATE TABLE entries"))
	restore := storetest.BackUp(t, p.store.Conn())
	must(t, log.Ship(t.Context(), "a", e.check(5, 1)))
	p.catchUp()
	restore()
	p.catchUp()
	p.await(totals, "15 15")
}

func TestARestoreKeepsTheUsageHistory(t *testing.T) {
	t.Parallel()
	log, e := newLog(t), newEnforcer("a")
	p := newProjection(t, log, nil)
	expect := func(when, wanted string) {
		t.Helper()
		if got := ledgertest.Usage(t, p.store, "tenant-0"); got != wanted {
			t.Errorf("%s, the history has %q and not %q", when, got, wanted)
		}
	}
	must(t, log.Ship(t.Context(), "a", e.check(10, 1)))
	p.catchUp()
	ledgertest.CopyByTenant(t, p.store)
	expect("at first", "requests=10")
	// The backup takes the copy before it has these entries, and the copy's bookmark after.
	must(t, p.store.Conn().Exec(t.Context(), "TRUNCATE TABLE tenant_entries"))
	expect("with the copy emptied", "")
	restore := storetest.BackUp(t, p.store.Conn())
	e.now = e.now.Add(2 * time.Hour)
	must(t, log.Ship(t.Context(), "a", e.check(5, 1)))
	p.catchUp()
	restore()
	p.catchUp()
	p.await(totals, "15 15")
	expect("after the restore", "requests=15")
	must(t, tables.Of(p.store).CopyByTenant(t.Context(), 0))
	p.want("SELECT count() FROM tenant_entries FINAL", "15")
}

func TestAGapThatKafkaCannotFillIsNamedForGood(t *testing.T) {
	t.Parallel()
	log, e := newLog(t), newEnforcer("a")
	p := newProjection(t, log, nil)
	must(t, log.Ship(t.Context(), "a", e.check(10, 1)))
	p.catchUp()
	restore := storetest.BackUp(t, p.store.Conn())
	must(t, log.Ship(t.Context(), "a", e.check(20, 3)))
	p.catchUp()
	must(t, p.Checkpoint(t.Context()))
	p.catchUp()
	expireEntries(t, log)
	p.wantFault("")
	restore()
	lost := "Kafka deleted offsets 10 to 29 of " + log.Config().Topic(kafka.Entries)
	p.wantFault(lost)
	p.start()
	// The ledger's own checkpoint brings back the usage, though not the decisions.
	p.await(totals, "10 30")
	must(t, log.Ship(t.Context(), "a", e.check(1, 1)))
	p.await(totals, "11 31")
	p.awaitNoLag()
	if faults, text := p.faults(); len(faults) != 1 || !strings.Contains(text, lost) {
		t.Errorf("the faults are %q", text)
	}
}

func TestAnUpgradeReadsNothingAgainAndThenNoticesARestore(t *testing.T) {
	t.Parallel()
	log, e := newLog(t), newEnforcer("a")
	p := newProjection(t, log, nil)
	restore := storetest.BackUp(t, p.store.Conn())
	must(t, log.Ship(t.Context(), "a", e.check(10, 1)))
	p.catchUp()
	// The first release commits a member's id as the metadata, and keeps no offsets in the ledger.
	id, err := p.store.ID(t.Context())
	must(t, err)
	kafkaAdmin, group := admin(t, log), log.Config().Topic("recorder")+"."+id
	ends, err := kafkaAdmin.ListEndOffsets(t.Context(), log.Config().TopicNames()...)
	must(t, err)
	commits := kadm.Offsets{}
	ends.Offsets().Each(func(o kadm.Offset) { o.Metadata = "quotaledger-6f1c"; commits.Add(o) })
	must(t, kafkaAdmin.CommitAllOffsets(t.Context(), group, commits))
	must(t, p.store.Conn().Exec(t.Context(), "TRUNCATE TABLE recorder_offsets"))
	p.wantFault("")
	p.awaitNoLag()

	stop := p.start()
	eventually(t, "the idle partitions are committed anew", func() bool {
		commits, err := kafkaAdmin.FetchOffsets(t.Context(), group)
		commit, _ := commits.Lookup(log.Config().Topic(kafka.Entries), 0)
		return err == nil && strings.Contains(commit.Metadata, "topic_id")
	})
	stop()
	if n := p.Stats().Recorded; n != 10 {
		t.Errorf("%d records were read again", n-10)
	}
	restore()
	p.wantFault("offsets 0 to 9")
	p.catchUp()
	p.want(totals, "10 10")
}

func TestARecordInANewerFormatHoldsOnlyItsPartitionUntilItIsSetAside(t *testing.T) {
	t.Parallel()
	log, e, foreign := newLog(t), newEnforcer("a"), []byte("\x08\x02")
	good := e.check(5, 1)
	must(t, log.Ship(t.Context(), "a", [][]byte{good[0], good[1], foreign, good[2], good[3]}))
	p := newProjection(t, log, nil)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- p.Serve(ctx) }()
	defer func() { cancel(); must(t, <-done) }()
	eventually(t, "the record is named", func() bool { faults, _ := p.faults(); return len(faults) > 0 })
	p.wantFault("`quotaledger set-aside " + tables.RecordID(foreign) + "`")
	must(t, log.Ship(t.Context(), "a", good[4:]))
	must(t, log.PublishAction(t.Context(), "default", march, &ledgerv1.Action{Kind: "import", Actor: "ann"}))
	p.await("SELECT count() FROM actions", "1")
	p.want(totals, "2 2")
	eventually(t, "the rest of the partition is the lag", func() bool { lag, err := p.Offsets().Lag(t.Context()); return err == nil && lag == 4 })

	// The decision is found even behind a record that it is about.
	must(t, log.Write(t.Context(), kafka.Operations, "", [][]byte{foreign}))
	must(t, log.PublishAction(t.Context(), "default", march, &ledgerv1.Action{Kind: tables.SetAsideAction, Actor: "ann", Detail: tables.RecordID(foreign)}))
	p.await(totals, "5 5")
	p.awaitNoLag()
	p.wantFault("")
	rebuilt := newProjection(t, log, nil)
	rebuilt.catchUp()
	rebuilt.want(totals, "5 5")
	rebuilt.want("SELECT count(), any(cause) FROM set_aside", "2 it claims a newer format, and ann set it aside")
}
