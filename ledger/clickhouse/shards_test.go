package clickhouse_test

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/ext"
	"github.com/google/go-cmp/cmp"

	"quotaledger/internal/embedded"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// twoEngines starts two engines with the same users. The first knows them as the shards of the
// cluster `pair`, and as the replicas of the one shard of `twins`.
func twoEngines(t *testing.T) (first, second *embedded.ClickHouse) {
	start := func(dir string) *embedded.ClickHouse {
		stores, err := embedded.Start(t.Context(), embedded.Options{Dir: dir, NoRedis: true, NoKafka: true})
		must(t, err)
		t.Cleanup(func() { must(t, stores.Close()) })
		return stores.ClickHouse
	}
	dir, other := t.TempDir(), t.TempDir()
	first = start(dir)
	// The second takes the passwords of the first, and finds its ports taken.
	remembered, err := os.ReadFile(filepath.Join(dir, "stores.json"))
	must(t, err)
	must(t, os.WriteFile(filepath.Join(other, "stores.json"), remembered, 0o600))
	second = start(other)

	replica := func(engine *embedded.ClickHouse) string {
		u, err := url.Parse(engine.URL())
		must(t, err)
		password, _ := u.User.Password()
		return fmt.Sprintf("<replica><host>%s</host><port>%s</port><user>%s</user><password>%s</password></replica>",
			u.Hostname(), u.Port(), u.User.Username(), password)
	}
	clusters := fmt.Sprintf(`<clickhouse><remote_servers>
		<pair><shard>%[1]s</shard><shard>%[2]s</shard></pair>
		<twins><shard>%[1]s%[2]s</shard></twins>
	</remote_servers></clickhouse>`, replica(first), replica(second))
	first.Stop()
	extras := filepath.Join(dir, "clickhouse", "config.d")
	must(t, os.Mkdir(extras, 0o700))
	must(t, os.WriteFile(filepath.Join(extras, "clusters.xml"), []byte(clusters), 0o600))
	must(t, first.Start(t.Context()))
	return first, second
}

func openCluster(t *testing.T, url, cluster string) *clickhouse.Store {
	t.Helper()
	store, err := clickhouse.Open(t.Context(), clickhouse.Config{URL: url, Cluster: cluster})
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	return store
}

// everyKind has, for each of 12 tenants, an outage, an import, and a settlement that two streams made.
func everyKind() (deliveries []clickhouse.Delivery) {
	one, two := newStream("one"), newStream("two")
	for i := range int64(12) {
		of := daily(fmt.Sprint("t", i), 1)
		one.epoch = 1
		acrossTenants := one.spend(daily("", 1), 1)
		acrossTenants.Tenant = of.Tenant
		imported := one.named(ledger.ByTicket, "row", of, 2)
		imported.Body = &ledgerv1.Entry_Imported{Imported: &ledgerv1.ImportedUsage{Id: "row", Usage: []*ledgerv1.Amount{{Meter: "requests", Units: 2}}}}
		entries := []*ledgerv1.Entry{acrossTenants, imported, one.spend(of, 110+i), one.named(ledger.ByTicket, "t", of, 7), two.named(ledger.ByTicket, "t", of, 9)}
		one.epoch = 0
		for _, e := range append(entries, one.spend(of, 5)) {
			deliveries = append(deliveries, clickhouse.Delivery{Entry: e, SentAt: march.Time()})
		}
	}
	return deliveries
}

// answers is what the views over the raw entries, an explanation and an audit say.
func (b testLedger) answers() map[string]string {
	b.t.Helper()
	ctx, all := b.t.Context(), b.allViews()
	for _, query := range []string{
		"SELECT * FROM outages",
		"SELECT count(), count(cap), groupUniqArray(cause) FROM denials",
		"SELECT * FROM imported_rows FINAL ORDER BY ALL",
		"SELECT DISTINCT hash FROM imported_ids ORDER BY ALL",
		"SELECT * FROM entry_sources ORDER BY entry_id",
		"SELECT * FROM imported_usage ORDER BY entry_id",
		"SELECT tenant, count() FROM decisions WHERE tenant GLOBAL IN (SELECT tenant FROM statements WHERE excess > 0) GROUP BY ALL ORDER BY ALL",
		"SELECT d.tenant, sum(u.units) FROM decisions AS d JOIN usage_entries AS u USING decision_id GROUP BY ALL ORDER BY ALL",
	} {
		if all[query] = b.sql(query); all[query] == "" {
			b.t.Errorf("%s: no rows", query)
		}
	}
	decision, err := b.Decision(ctx, ledger.EntryID{Stream: "one", Seq: 3})
	must(b.t, err)
	audit, err := b.Audit(ctx)
	must(b.t, err)
	removed, err := audit.Removed(ctx)
	must(b.t, err)
	tallies, err := audit.Tallies(ctx)
	must(b.t, err)
	all["decision"], all["removed"], all["tallies"] = fmt.Sprint(decision), fmt.Sprint(removed), fmt.Sprint(tallies)

	// Billing's audit sends its tenants along as a table, which the shards must get too.
	wanted, err := ext.NewTable("wanted", ext.Column("tenant", "String"))
	must(b.t, err)
	for i := range 8 {
		must(b.t, wanted.Append(fmt.Sprint("t", i)))
	}
	var units int64
	must(b.t, b.Conn().QueryRow(ch.Context(ctx, ch.WithExternalTable(wanted)), `SELECT sum(units) FROM (
		SELECT * FROM entry_charges FINAL WHERE tenant IN (SELECT tenant FROM wanted)) AS c JOIN wanted AS w USING (tenant)`).Scan(&units))
	all["wanted"] = fmt.Sprint(units)
	return all
}

// history is one tenant's usage history, after a copy. The entries are so new that it is read from both tables.
func (b testLedger) history(tenant string) (text string) {
	b.t.Helper()
	ctx, t := tables.InBackground(b.t.Context(), 1<<30), tables.Of(b.Store)
	must(b.t, t.CopyByTenant(b.t.Context(), 0))
	span := policy.Window{Start: march.Add(-24 * time.Hour), End: march.Add(72 * time.Hour)}
	calls, err := t.History(ctx, tables.HistoryQuery{Tenant: tenant, Span: span, Steps: []policy.Instant{span.Start}, GroupBy: []string{"app", "model"}, Derived: true})
	must(b.t, err)
	must(b.t, calls.Sums(ctx, func(s *tables.HistorySum) error { text += fmt.Sprintln(s.Meter, &s.Units); return nil }))
	must(b.t, calls.Doubtful(ctx, span.End, func(c *tables.DoubtfulCall) error { text += fmt.Sprintln(c.At); return nil }))
	must(b.t, t.UsageCorrections(ctx, tenant, span, func(c *tables.UsageCorrection) error { text += fmt.Sprintln(*c); return nil }))
	lines := strings.Split(text, "\n")
	slices.Sort(lines)
	return strings.Join(lines, "\n") + b.sql("SELECT count() FROM tenant_entries FINAL")
}

func TestAShardedLedgerAnswersAsAWholeOneDoes(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	first, second := twoEngines(t)
	whole, sharded := newTestLedger(t), testLedger{Store: openCluster(t, first.URL(), "pair"), t: t, reader: open(t, first.ReadOnlyURL())}
	must(t, sharded.Migrate(ctx))
	must(t, sharded.Migrate(ctx))
	var shards []testLedger
	for _, engine := range []*embedded.ClickHouse{first, second} {
		store := open(t, engine.URL()+"_shard")
		shards = append(shards, testLedger{Store: store, t: t, reader: store})
		shards[len(shards)-1].exec("SYSTEM STOP MERGES")
	}
	same := func(when string) map[string]string {
		t.Helper()
		got := sharded.answers()
		if diff := cmp.Diff(whole.answers(), got); diff != "" {
			t.Errorf("%s: %s", when, diff)
		}
		return got
	}

	deliveries := everyKind()
	must(t, whole.Record(ctx, deliveries))
	must(t, sharded.Record(ctx, deliveries))
	for i := range deliveries {
		deliveries[i].SentAt = march.Time().Add(time.Hour)
	}
	for batch := range slices.Chunk(deliveries, 40) {
		must(t, sharded.Record(ctx, batch))
	}
	sharded.want("SELECT (SELECT count() FROM entries), (SELECT count() FROM decisions)", "144 60")
	for _, shard := range shards {
		shard.want("SELECT (SELECT count() > 0 FROM entries), (SELECT count() > 0 FROM entry_charges)", "1 1")
	}
	if got := same("after a redelivery"); got["removed"] != "[]" || got["tallies"] != "[]" {
		t.Errorf("the audit found %s and %s", got["removed"], got["tallies"])
	}
	if got, want := sharded.history("t3"), whole.history("t3"); got != want || !strings.Contains(got, "requests") {
		t.Errorf("the history is %s, and not %s", got, want)
	}

	for _, b := range append(shards, whole) {
		b.exec("SYSTEM START MERGES")
		for _, table := range []string{"entries", "entry_charges"} {
			b.exec("ALTER TABLE " + table + " DELETE WHERE stream = 'one' AND seq % 10 = 8 SETTINGS mutations_sync = 1")
		}
	}
	if got := same("with rows removed"); got["removed"] == "[]" || got["tallies"] == "[]" {
		t.Errorf("the audit found %s and %s", got["removed"], got["tallies"])
	}

	id, err := sharded.ID(ctx)
	must(t, err)
	for _, b := range []testLedger{whole, sharded, sharded} {
		must(t, b.RunMigration(ctx, `
			ALTER TABLE entries ADD COLUMN IF NOT EXISTS note String DEFAULT concat('of ', tenant) AFTER tenant, ADD COLUMN IF NOT EXISTS spare UInt8,
				ADD INDEX IF NOT EXISTS by_trace trace_id TYPE bloom_filter GRANULARITY 1;
			alter table entries modify column note String DEFAULT concat('for ', tenant), drop column if exists spare;
			ALTER TABLE entry_charges MODIFY SETTING old_parts_lifetime = 61;`))
	}
	const columns = "SELECT name, type, default_expression FROM system.columns WHERE database = currentDatabase() AND table = 'entries' ORDER BY position"
	for _, b := range append(shards, sharded) {
		b.want(columns, whole.sql(columns))
		b.want("SELECT DISTINCT note = concat('for ', tenant) FROM entries", "1")
	}
	for _, shard := range shards {
		shard.want(`SELECT countIf(create_table_query LIKE '%by_trace%'), countIf(create_table_query LIKE '%old_parts_lifetime = 61%')
			FROM system.tables WHERE database = currentDatabase()`, "1 1")
	}
	if after, err := sharded.ID(ctx); err != nil || after != id {
		t.Errorf("a migration changed the ledger's id from %s to %s: %v", id, after, err)
	}
	same("after a migration")
	sharded.checkCopiesThatDiffer()

	for _, c := range []struct{ url, cluster, want string }{
		{first.URL(), "", "made for cluster pair with shards of weights [1 1], and clickhouse_cluster now gives no shards"},
		{first.URL(), "twins", "now gives cluster twins with shards of weights [1]"},
		{first.URL() + "_new", "piar", `no cluster "piar"`},
		{first.URL() + "_new", "twins", "create that database with the Replicated engine"},
	} {
		if err := openCluster(t, c.url, c.cluster).Migrate(ctx); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("migrating with cluster %q: %v", c.cluster, err)
		}
	}

	second.Stop()
	late := newStream("late")
	deliveries = nil
	for i := range 12 {
		deliveries = append(deliveries, clickhouse.Delivery{Entry: late.spend(daily(fmt.Sprint("t", i), 1), 1), SentAt: march.Time()})
	}
	if sharded.Record(ctx, deliveries) == nil {
		t.Error("entries were recorded while a shard was down")
	}
	sharded.want("SELECT count() FROM streams WHERE stream = 'late'", "0")
	var count uint64
	if sharded.Conn().QueryRow(ctx, "SELECT count() FROM decisions").Scan(&count) == nil {
		t.Errorf("%d decisions were counted while a shard was down", count)
	}
}
