package share_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/tables"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/recorder"
	"quotaledger/ledger/share"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/ledgertest"
	"quotaledger/test/storetest"
)

func TestABookGoesOnAfterATransactionAForeignRecordAndANewTopic(t *testing.T) {
	ctx, log, store, foreign := t.Context(), newLog(t), ledgertest.Store(t), []byte("\x08\x02")
	topic := newTopic(t, log)
	topic.SkipSetAside(store)
	book := share.NewBook(topic)
	moves := func(to int64) {
		t.Helper()
		must(t, book.CatchUp(ctx))
		must(t, book.Append(ctx, division(0, book.Version(rate.Ref()), 50, to, share.Dry)))
		if d := book.Division(rate.Ref()); d == nil || d.Of("us") != policy.ShareOf(to, 100) {
			t.Errorf("the move to %d did not count: %v", to, d)
		}
	}
	storetest.Transact(t, log.Config(), kafka.Shares, kgo.TryCommit, []byte("mirrored"))
	moves(60)

	must(t, log.Write(ctx, kafka.Shares, "", [][]byte{foreign}))
	if err := book.CatchUp(ctx); !errors.Is(err, recorder.ErrNewerFormat) || !strings.Contains(err.Error(), "set-aside "+tables.RecordID(foreign)) {
		t.Errorf("at a newer format: %v", err)
	}
	must(t, store.RecordOperations(ctx, []*ledgerv1.Operation{{Id: "a", Body: &ledgerv1.Operation_Action{
		Action: &ledgerv1.Action{Kind: tables.SetAsideAction, Actor: "ann", Detail: tables.RecordID(foreign)},
	}}}))
	moves(70)

	storetest.RecreateTopic(t, log.Config(), kafka.Shares)
	moves(80)
}

func TestTheProjectionStoresAgainWhatItIsGivenAgain(t *testing.T) {
	ctx, log, store := t.Context(), newLog(t), ledgertest.Store(t)
	must(t, newTopic(t, log).Append(ctx, division(0, 0, 50, 80, share.Dry)))
	// A later record in a newer format must not hold this one back.
	must(t, log.Write(ctx, kafka.Shares, "", [][]byte{[]byte("\x08\x02")}))
	p := share.NewProjection(newTopic(t, log), store)
	for range 2 {
		must(t, store.Conn().Exec(ctx, "TRUNCATE TABLE move_records"))
		must(t, p.Handle(ctx, []*kgo.Record{{Offset: 0}}, nil))
		var moves uint64
		if must(t, store.Conn().QueryRow(ctx, "SELECT count() FROM moves").Scan(&moves)); moves != 1 {
			t.Errorf("%d moves", moves)
		}
	}
	if err := p.Handle(ctx, []*kgo.Record{{Offset: 1}}, nil); !errors.Is(err, recorder.ErrNewerFormat) {
		t.Errorf("at a newer format: %v", err)
	}
}
