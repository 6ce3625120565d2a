package tables_test

import (
	"testing"
	"time"

	"quotaledger/internal/tables"
	"quotaledger/policy"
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
