package projection_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/release"
	"quotaledger/ledger/release/projection"
	"quotaledger/policy"
	"quotaledger/test/storetest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func TestTheViewsAgreeWithTheHistoryHoweverOftenRecordsCome(t *testing.T) {
	broker, server := storetest.Kafka(t), storetest.ClickHouse(t)
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	defer cancel()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	topics := must(kafka.Open(ctx, kafka.Config{Brokers: broker.Brokers, Prefix: broker.Prefix}))
	defer topics.Close()
	store := must(clickhouse.Open(ctx, clickhouse.Config{URL: server.URL}))
	defer store.Close()
	check(store.Migrate(ctx))
	check(store.Conn().Exec(ctx, "SYSTEM STOP MERGES tenant_records"))
	keys := must(release.ThrowawayKeys(t.TempDir()))
	log := must(release.NewLog(topics, keys.Trust))

	var setAside int
	deliver := func(topic kafka.Topic) {
		client := must(topics.Config().NewClient(kgo.ConsumeTopics(topics.Config().Topic(topic))))
		defer client.Close()
		var records []*kgo.Record
		for end := must(topics.End(ctx, topic)); int64(len(records)) < end && ctx.Err() == nil; {
			records = append(records, client.PollFetches(ctx).Records()...)
		}
		check(projection.Handlers(log, store)[topic](ctx, records, func(*kgo.Record, error) { setAside++ }))
	}

	const tenants, versions = 40, 4
	random, now := rand.New(rand.NewPCG(1, 2)), policy.InstantOf(time.Now())
	for version := range versions {
		document := "regions: {eu: {}, us: {}}\nplans: {free: {limits: {r: {rate: 1/second}}}, pro: {limits: {r: {rate: 2/second}}}}\ntenants:\n  always: {plan: pro}\n"
		var own []policy.TenantRecord
		for i := range tenants {
			if random.IntN(3) > 0 {
				document += fmt.Sprintf("  t%d: {plan: %s%s}\n", i, pick(random, "free", "pro"), pick(random, "", ", timezone: Asia/Tokyo", ", billing_day: 9", ", home: eu"))
			}
			if random.IntN(3) == 0 {
				own = append(own, policy.TenantRecord{
					Tenant: fmt.Sprint("t", i), At: now.Add(time.Duration(random.IntN(5)-1) * time.Hour), Plan: pick(random, "", "free", "pro"),
					Status: pick(random, "", policy.Active, policy.Suspended), Home: pick(random, "", "", "us"),
				})
			}
		}
		// The third release overtakes the second.
		effective := now.Add([]time.Duration{0, 3 * time.Hour, time.Hour, 2 * time.Hour}[version])
		proposal := must(release.Propose(must(log.Latest(ctx)), release.Draft{Document: []byte(document), Reason: "why", Effective: effective}, keys.Author, now))
		must(proposal.Approve(keys.Trust, keys.Approver, now))
		must(log.Publish(ctx, proposal, now))
		check(log.PublishTenants(ctx, "", keys.Tenants, now, own...))
		check(log.PublishTenants(ctx, "", keys.Tenants, now+1, own...))
		deliver(kafka.Releases)
		deliver(kafka.Tenants)
	}
	for _, topic := range []kafka.Topic{kafka.Releases, kafka.Tenants} {
		check(topics.Write(ctx, topic, "", [][]byte{[]byte("junk")}))
		deliver(topic)
	}
	if setAside != 2 {
		t.Errorf("%d records were set aside, want 2", setAside)
	}

	var summary string
	check(store.Conn().QueryRow(ctx, "SELECT toString(arraySort(groupArray((version, rollback_to)))) || any(approver) FROM releases").Scan(&summary))
	if want := "[(1,0),(2,1),(3,1),(4,3)]dev-approver"; summary != want {
		t.Errorf("releases: %s, want %s", summary, want)
	}

	history := policy.NewHistory(policy.PrivateKey{})
	follower := must(log.Follow(history, release.FollowerOptions{}))
	defer follower.Close()
	check(follower.CatchUp(ctx))
	rows := must(store.Query(ctx, "SELECT tenant, plan, status, timezone, billing_day, home, step FROM tenants WHERE latest ORDER BY tenant"))
	for _, name := range history.Tenants() {
		r, _ := history.Tenant(name, policy.Forever)
		row, _ := rows.Next()
		if got, want := fmt.Sprint(row), fmt.Sprint([]any{name, r.Plan, r.Status, r.Timezone, r.BillingDay, r.Home, len(history.Records(name))}); got != want {
			t.Errorf("the view has %s, and the history %s", got, want)
		}
	}
	if row, more := rows.Next(); more {
		t.Errorf("the view also has %v", row)
	}
	check(rows.Close())
}
