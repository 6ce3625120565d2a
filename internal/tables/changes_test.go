package tables_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"quotaledger/internal/tables"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/ledgertest"
)

func TestAPlanChangeShowsItsDiscountOnlyWithMoney(t *testing.T) {
	ledger := tables.Of(ledgertest.Store(t))
	at := policy.InstantOf(time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC))
	discount := policy.Discount{ID: "launch", Percent: 100_000, Expires: at.Add(time.Hour)}
	err := ledger.InsertTenantRecords(t.Context(), []tables.TenantRecord{
		{TenantRecord: policy.TenantRecord{Tenant: "acme", At: at, Plan: "pro", Discount: discount}, SignedAt: at},
	})
	if err != nil {
		t.Fatal(err)
	}
	for withMoney, want := range map[bool]tables.Change{
		true:  {Detail: "plan pro, a discount of 10%", ID: discount.ID, Expires: discount.Expires},
		false: {Detail: "plan pro"},
	} {
		changes, err := ledger.Changes(t.Context(), tables.ChangeSearch{Tenant: "acme", WithMoney: withMoney}, tables.Page{Rows: 2})
		if err != nil || len(changes) != 1 {
			t.Fatalf("with money %t: %+v, %v", withMoney, changes, err)
		}
		if got := changes[0]; got.Detail != want.Detail || got.ID != want.ID || got.Expires != want.Expires {
			t.Errorf("with money %t: got %+v, want %+v", withMoney, got, want)
		}
	}
}

func TestAWriteIsListedOnceWhereverItFallsInTheHour(t *testing.T) {
	store := ledgertest.Store(t)
	ledger := tables.Of(store)
	asked := time.Date(2026, 3, 1, 9, 59, 59, 0, time.UTC)
	write := &ledgerv1.Write{Tenant: "acme", Id: "v1", Kind: "void", Status: "recorded", Actor: "fay", Reason: "a test", AskedUs: asked.UnixMicro()}
	err := errors.Join(ledger.InsertWrites(t.Context(), []tables.WriteRecord{{Write: write}}),
		store.Insert(t.Context(), "entries (time, stream, seq, kind, tenant, actor, actor_reason)", [][]any{
			{asked.Add(2 * time.Second), "of-the-write", uint64(1), "void", "acme", "fay", "a test"},
			{asked.Add(-10 * time.Minute), "of-a-command", uint64(1), "void", "acme", "fay", "a test"},
		}))
	if err != nil {
		t.Fatal(err)
	}
	for _, tenant := range []string{"", "acme"} {
		changes, err := ledger.Changes(t.Context(), tables.ChangeSearch{Tenant: tenant}, tables.Page{Rows: 5})
		if err != nil || len(changes) != 2 || changes[0].ID != "v1" || !changes[1].Time.Equal(asked.Add(-10*time.Minute)) {
			t.Errorf("of tenant %q: %+v, %v", tenant, changes, err)
		}
	}
}

func TestOnlyTheFirstTenantRecordWithAnIDIsListed(t *testing.T) {
	store := ledgertest.Store(t)
	ledger, at := tables.Of(store), policy.InstantOf(time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC))
	var records []tables.TenantRecord
	for i, r := range []policy.TenantRecord{
		{At: at + 1, Plan: "pro", ID: "x"}, {At: at, Plan: "free", ID: "x"}, {At: at + 2, Discount: policy.Discount{ID: "x", Percent: 100_000}},
	} {
		r.Tenant = "acme"
		records = append(records, tables.TenantRecord{TenantRecord: r, Offset: int64(i), SignedAt: at + policy.Instant(i)})
	}
	if err := ledger.InsertTenantRecords(t.Context(), records); err != nil {
		t.Fatal(err)
	}
	changes, err := ledger.Changes(t.Context(), tables.ChangeSearch{Tenant: "acme"}, tables.Page{Rows: 5})
	if err != nil || len(changes) != 1 || changes[0].ID != "x" || changes[0].Detail != "plan pro" {
		t.Errorf("the changes are %+v, %v", changes, err)
	}
	writes, err := ledger.WritesWithID(t.Context(), "acme", "x")
	if err != nil || len(writes) != 2 || writes[0].Description != "plan pro, from 2026-03-01 00:00:00" || writes[1].Kind != "discount" {
		t.Errorf("the id names %+v, %v", writes, err)
	}
	var plans []string
	err = store.Conn().QueryRow(t.Context(), "SELECT groupArray(plan) FROM tenants").Scan(&plans)
	if err != nil || !slices.Equal(plans, []string{"pro", "pro"}) {
		t.Errorf("the view has the plans %q, %v", plans, err)
	}
}
