package turn_test

import (
	"strings"
	"testing"

	"quotaledger/billing/books"
	"quotaledger/billing/internal/turn"
	"quotaledger/internal/tables"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/event"
	"quotaledger/ledger/kafka"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/ledgertest"
	"quotaledger/test/storetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T) (*kafka.Log, *clickhouse.Store) {
	ctx, broker := t.Context(), storetest.Kafka(t)
	log, err := kafka.Open(ctx, kafka.Config{Brokers: broker.Brokers, Prefix: broker.Prefix, Partitions: 1})
	must(t, err)
	t.Cleanup(log.Close)
	store := ledgertest.Store(t)
	return log, store
}

func TestAnEventInANewerFormatStopsBillersUntilItIsSetAside(t *testing.T) {
	ctx, foreign := t.Context(), []byte(`{"format": 2}`)
	log, store := open(t)
	must(t, log.Write(ctx, kafka.Billing, "", [][]byte{[]byte("\x08\x02"), foreign}))
	if _, err := turn.Take(ctx, log.Config(), books.New(store)); err == nil || !strings.Contains(err.Error(), "set-aside "+tables.RecordID(foreign)) {
		t.Fatalf("at a newer format: %v", err)
	}
	must(t, store.RecordOperations(ctx, []*ledgerv1.Operation{{Id: "a", Body: &ledgerv1.Operation_Action{
		Action: &ledgerv1.Action{Kind: tables.SetAsideAction, Actor: "ann", Detail: tables.RecordID(foreign)},
	}}}))
	taken, err := turn.Take(ctx, log.Config(), books.New(store))
	must(t, err)
	taken.Close()
}

func TestATurnEmitsNothingOnceTheBooksHaveLostEvents(t *testing.T) {
	ctx := t.Context()
	log, store := open(t)
	first, err := turn.Take(ctx, log.Config(), books.New(store))
	must(t, err)
	defer first.Close()
	events := []event.Event{{Time: 1, Data: &event.Threshold{Percent: 80}}}
	must(t, first.Emit(ctx, events))
	must(t, store.Conn().Exec(ctx, "TRUNCATE TABLE billing_event_records"))
	if err := first.Emit(ctx, events); err == nil || !strings.Contains(err.Error(), "restore") {
		t.Errorf("after a restore: %v", err)
	}
	next, err := turn.Take(ctx, log.Config(), books.New(store))
	must(t, err)
	defer next.Close()
	var count uint64
	if must(t, store.Conn().QueryRow(ctx, "SELECT count() FROM billing_event_records FINAL").Scan(&count)); count != 1 {
		t.Errorf("the books have %d events", count)
	}
}
