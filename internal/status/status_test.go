package status

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/config"
	"quotaledger/internal/node"
	"quotaledger/internal/tables"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/release"
	"quotaledger/policy"
	"quotaledger/test/servers"
	"quotaledger/test/storetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAWrongSetUpIsNamedWithItsCure(t *testing.T) {
	ctx, c, brokers := t.Context(), config.Default(), storetest.Kafka(t)
	c.Redis, c.ClickHouse, c.Kafka, c.Topics.Prefix = storetest.Redis(t).URL, storetest.ClickHouse(t).URL, brokers.Brokers, brokers.Prefix
	ann, bob := release.NewKey(), release.NewKey()
	c.Keys.Trusted = release.Trust{ann.Trusted("ann", release.Author), bob.Trusted("bob", release.Approver)}
	var err error
	c.GRPC, err = servers.FreeAddr()
	must(t, err)
	stores := &node.Stores{Config: c, Logger: slog.New(slog.DiscardHandler)}
	defer stores.Close()

	var findings []Finding
	has := func(want Finding) bool {
		return slices.ContainsFunc(findings, func(f Finding) bool {
			return f.Part == want.Part && f.State == want.State && strings.Contains(f.Detail, want.Detail)
		})
	}
	// Each look opens the stores anew, as each run of the command does.
	look := func(now func() time.Time) []Finding {
		existing := &node.Stores{Config: c, Logger: stores.Logger, MustExist: true}
		defer existing.Close()
		return Look(ctx, existing, now)
	}
	// A broker takes a moment to apply a setting.
	expect := func(now func() time.Time, wants ...Finding) {
		t.Helper()
		for giveUp := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
			if findings = look(now); !slices.ContainsFunc(wants, func(w Finding) bool { return !has(w) }) {
				return
			} else if time.Now().After(giveUp) {
				t.Fatalf("want %q among %q", wants, findings)
			}
		}
	}
	// Had the first look created them, the second would find them.
	for range 2 {
		expect(time.Now, Finding{"kafka", Failing, "missing topics: " + c.Topics.Prefix + ".entries, "})
	}
	_, err = stores.Kafka(ctx)
	must(t, err)
	expect(time.Now, Finding{"migrations", Failing, "from 001_entries.sql on"}, Finding{"policy", Failing, "policy publish"},
		Finding{"redis", Warning, "unproven"}, Finding{"enforcer", Warning, "connection refused"}, Finding{"topics", OK, ""}, Finding{"clock", OK, ""},
		Finding{"log", Warning, "start a recorder"}, Finding{"keys", Warning, "start a recorder"})

	// The same broker, listed twice, passes for another cluster.
	plain := c
	c.Access.TLS.Cert, c.Regions = "tls.crt", config.Regions{c.Region: {Kafka: slices.Concat(c.Kafka, c.Kafka)}}
	expect(time.Now, Finding{"enforcer", Warning, "need grpc_tls"}, Finding{"region's kafka", OK, ""}, Finding{"region's topics", OK, ""})
	c.Topics.Prefix += "x"
	expect(time.Now, Finding{"region's kafka", Failing, "missing topics: " + c.Topics.Prefix + ".entries;"})
	c = plain

	store, err := stores.ClickHouse(ctx)
	must(t, err)
	must(t, store.Migrate(ctx))
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Kafka...))
	must(t, err)
	defer client.Close()
	_, err = kadm.NewClient(client).AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "retention.ms", Value: new("604800000")}}, c.Topics.Prefix+".entries")
	must(t, err)
	expect(func() time.Time { return time.Now().Add(-20 * time.Second) },
		Finding{"migrations", OK, ""}, Finding{"topics", Warning, "retention.ms=604800000"}, Finding{"clock", Warning, "run NTP"})

	// An enforcer has renewed its stream in Redis for a minute, and none of its entries has reached Kafka.
	now := policy.InstantOf(time.Now())
	must(t, store.RaiseWatermark(ctx, c.Region, now.Add(-time.Minute)))
	must(t, tables.Of(store).Unheard(ctx, c.Region, []counter.Registration{{Stream: "s1", Enforcer: "edge", First: now.Add(-time.Minute), Renewed: now}}))
	expect(now.Time, Finding{"watermark", Failing, `enforcer "edge" is running, but is cut off from Kafka`})

	releases, err := stores.Releases(ctx)
	must(t, err)
	var latest *release.Release
	for i, effective := range []policy.Instant{0, now.Add(24 * time.Hour)} {
		document := fmt.Appendf(nil, "plans:\n  free:\n    limits:\n      calls: {quota: %d/day}\n", i+1)
		proposal, err := release.Propose(latest, release.Draft{Name: "policy.yaml", Document: document, Reason: "more", Effective: effective}, ann, now)
		must(t, err)
		_, err = proposal.Approve(c.Keys.Trusted, bob, now)
		must(t, err)
		latest, err = releases.Publish(ctx, proposal, now)
		must(t, err)
	}
	expect(time.Now, Finding{"policy", OK, "release 1, effective "}, Finding{"policy", OK, "; then release 2, effective "})

	must(t, store.Insert(ctx, "migrations (name)", [][]any{{"999_future.sql"}}))
	expect(time.Now, Finding{"clickhouse", Failing, "upgrade quotaledger"})

	// The embedded Redis has no settings.
	if storetest.Real() {
		options, err := redis.ParseURL(c.Redis)
		must(t, err)
		server := redis.NewClient(options)
		defer server.Close()
		must(t, server.ConfigSet(ctx, "maxmemory-policy", "allkeys-lru").Err())
		expect(time.Now, Finding{"eviction", Warning, "set it to noeviction"})
	}
}
