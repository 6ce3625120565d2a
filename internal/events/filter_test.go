package events

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"quotaledger/internal/usagerow"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/ledgertest"
)

func TestTheFilterPassesEveryStoredIDAndNoNewOne(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	var warnings strings.Builder
	f := idFilter{config: Config{Ledger: ledgertest.Store(t), FilterBytes: 1 << 20, Logger: slog.New(slog.NewTextHandler(&warnings, nil))}}
	var seq uint64
	store := func(keys ...usagerow.Key) {
		var deliveries []clickhouse.Delivery
		for _, key := range keys {
			seq++
			deliveries = append(deliveries, clickhouse.Delivery{SentAt: now, Entry: &ledgerv1.Entry{
				Stream: "s", Seq: seq, TimeUs: int64(policy.InstantOf(now)), Tenant: key.Tenant,
				Body: &ledgerv1.Entry_Imported{Imported: &ledgerv1.ImportedUsage{Id: key.ID}},
			}})
		}
		must(t, f.config.Ledger.Record(ctx, deliveries))
	}
	keys := []usagerow.Key{{Tenant: "acme", ID: "ünï"}, {Tenant: "acme", ID: "later"}, {Tenant: "acme", ID: "unstamped"}, {Tenant: "other", ID: "ünï"}}
	for i := range loadAfter {
		keys = append(keys, usagerow.Key{Tenant: "acme", ID: fmt.Sprint(i)})
	}
	expect := func(when string, want []usagerow.Key) {
		t.Helper()
		got, err := f.narrow(ctx, ctx, keys)
		must(t, err)
		if f.loads.Wait(); !slices.Equal(got, want) {
			t.Fatalf("%s, %d ids are left to look up, want %d", when, len(got), len(want))
		}
	}

	store(keys[0])
	must(t, f.config.Ledger.Conn().Exec(ctx, `TRUNCATE TABLE imported_ids`)) // as for a row from before that table
	expect("before the load", keys)
	expect("after the load", keys[:1])
	store(keys[1])
	f.set.followed = time.Now().Add(time.Hour)
	expect("after a receipt", keys[:2])
	must(t, f.config.Ledger.Conn().Exec(ctx, `INSERT INTO entries (kind, tenant, reference) VALUES ('import', 'acme', 'unstamped')`))
	f.set.followed = time.Now().Add(-followEvery)
	expect("after a recorder of the first release", keys[:3])

	// A filter that fills up is replaced by a larger one, and one that cannot be is given up.
	f.config.FilterBytes, f.set.count = 2<<20, 1<<20
	expect("while it grows", keys[:3])
	expect("once it has grown", keys[:3])
	if f.set.bytes() != 2<<20 {
		t.Errorf("the filter has %d bytes", f.set.bytes())
	}
	store(keys[4:]...)
	f.config.FilterBytes = 100
	expect("with too little memory", keys)
	if !strings.Contains(warnings.String(), "events.filter_bytes should be 4012") {
		t.Errorf("the warnings are %q", warnings.String())
	}
}
