package e2e

import (
	"archive/zip"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kadm"

	"quotaledger/internal/embedded/storetest"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// sampleQueries name their columns, since a later release may add some.
var sampleQueries = []string{
	"SELECT time, decision_id, tenant, app, plan, allowed, reason, denied_by, shadow_denied_by, degraded, counter_source, policy_version, calls FROM decisions",
	"SELECT time, decision_id, kind, tenant, limit_name, subject, window_start, meter, units FROM usage_entries",
	"SELECT tenant, limit_name, subject, window_start, window_end, quota, granted, repaid, used, included, borrowed, overage, excess, approximate, final, revision FROM statements",
	"SELECT day, tenant, limit_name, subject, meter, region, used, approximate FROM daily_usage",
	"SELECT tenant, period_start, period_end, closed_at, total, currency, digest, previous_digest FROM periods",
	"SELECT line_id, tenant, period_start, kind, plan, limit_name, units, amount, currency, event_id, adjusts FROM charges",
	"SELECT time, kind, tenant, limit_name, used_before, used_after FROM repairs",
	"SELECT stream, state, missing FROM streams",
	"SELECT tenant, id, reason FROM adjustments",
	"SELECT tenant, plan, status FROM tenants",
	"SELECT version, checksum, author FROM releases",
	"SELECT event_id, type, tenant FROM billing_events",
}

// storeSample runs a system through everything that leaves a trace, and archives what it stored.
func storeSample(t *testing.T, path string) {
	broker, server, database := storetest.PrivateKafka(t), storetest.Redis(t), storetest.ClickHouse(t)
	s := startSystem(t, stores{kafka: &broker.KafkaStore, redis: server.URL, clickHouse: database.URL, env: []string{"QUOTALEDGER_TOPICS_RETENTION=1h"}})
	leaveTraces(t, s, server)

	var stored sample
	enforcer := s.startEnforcer("enforcer")
	broker.Stop()
	for _, a := range send(t, 5, 1, &request{Tenant: "busy"}, enforcer) {
		stored.Unshipped = append(stored.Unshipped, a.DecisionId)
	}
	eventually(t, "the enforcer has saved what it saw", func() bool {
		saved, _ := os.ReadDir(filepath.Join(enforcer.data, "allowances"))
		return len(saved) > 1
	})
	enforcer.Kill()
	broker.Start()
	s.verify()
	s.dev.stop()
	// The topic exists, so this only sets the pace of checkpoints.
	s.dev.Env = append(s.dev.Env, "QUOTALEDGER_TOPICS_RETENTION=4s")
	s.dev.start()
	s.awaitRows("SELECT count() > 0 FROM checkpoints", "(1)")
	s.dev.check(t, &request{Tenant: "anyone", Attributes: map[string]string{"case": "slots"}})
	s.dev.stop()
	s.run("rebuild").expect(0)

	stored.Records, stored.Tables, stored.Keys = dumpTopics(s), dumpTables(s, database.Database), dumpKeys(t, server.Addr)
	stored.Used, stored.Answers = usedIn(t, server.URL), map[string][]string{}
	for _, query := range sampleQueries {
		query += " ORDER BY ALL"
		if stored.Answers[query] = s.rows(query); len(stored.Answers[query]) == 0 {
			t.Fatalf("the sample has nothing for %s", query)
		}
	}

	dir, c := t.TempDir(), s.writtenConfig()
	c.Redis, c.Kafka, c.ClickHouse, c.Keys.Author, c.Keys.Approver, c.Keys.Tenants, c.Topics.Retention = "", nil, "", "", "", "", 0
	text, err := json.MarshalIndent(stored, "", " ")
	must(t, errors.Join(err,
		os.WriteFile(filepath.Join(dir, "sample.json"), text, 0o600),
		os.Rename(s.policyFile(), filepath.Join(dir, "policy.yaml")),
		os.Rename(enforcer.data, filepath.Join(dir, "enforcer")),
		c.Write(filepath.Join(dir, "config.yaml"))))
	// A released sample is never written again.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	must(t, err)
	archive := zip.NewWriter(file)
	must(t, errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), file.Close()))
}

func leaveTraces(t *testing.T, s *system, server *storetest.RedisStore) {
	now := time.Now().In(noon())
	lastMonth := time.Date(now.Year(), now.Month()-1, 10, 9, 0, 0, 0, now.Location()).Format(time.RFC3339)
	for i, billed := range []string{"(13.2)", "(28.2)"} {
		file := filepath.Join(t.TempDir(), "usage.csv")
		must(t, os.WriteFile(file, fmt.Appendf(nil, "id,time,tenant,units\n%d,%s,globex,150\n", i, lastMonth), 0o600))
		s.run("import", file).expect(0)
		s.awaitRows("SELECT toFloat64(sum(amount)) FROM charges WHERE tenant = 'globex'", billed)
	}
	s.run("adjust", "acme", "--id", "top-up", "--limit", "daily", "--grant", "5", "--reason", "goodwill", "--actor", "support").expect(0)
	s.run("tenant", "set", "initech", "--plan", "daily").expect(0)
	s.writePolicy(strings.Replace(standardPolicy(t), "quota: 50/lifetime", "quota: 51/lifetime", 1))
	s.awaitRows("SELECT count() FROM releases", "(2)")

	send(t, 20, 1, &request{Tenant: "acme"}, s.dev)
	server.Stop()
	send(t, 3, 1, &request{Tenant: "acme"}, s.dev)
	server.Start()
	s.dev.awaitHealthy()
	for _, kind := range []string{"apps", "bucket", "sliding", "fixed", "keyed", "shadow", "pool", "budget"} {
		r := &request{Tenant: "anyone", App: "app", Attributes: map[string]string{"case": kind, "round": "1"}}
		r.Reserve, r.Usage = kind == "budget", map[string]int64{"tokens": 100}
		if kind == "keyed" {
			r.IdempotencyKey = "once"
		}
		if a := send(t, 6, 1, r, s.dev)[0]; r.Reserve {
			_, err := s.dev.client.Settle(t.Context(), &quotaledgerv1.SettleRequest{Ticket: a.Ticket, Usage: map[string]int64{"tokens": 40}})
			must(t, err)
		}
	}
}

func dumpTopics(s *system) (stored []storedRecord) {
	client, _ := s.readTopic("releases")
	ends, err := kadm.NewClient(client).ListEndOffsets(s.t.Context())
	must(s.t, err)
	for topic, partitions := range ends {
		var length int64
		for _, end := range partitions {
			length += end.Offset
		}
		if name, ours := strings.CutPrefix(topic, s.kafka.Prefix+"."); ours && length > 0 {
			_, records := s.readTopic(name)
			for _, r := range records {
				stored = append(stored, storedRecord{name, r.Key, r.Value, r.Headers})
			}
		}
	}
	return stored
}

func dumpTables(s *system, database string) (stored []storedTable) {
	var tables []struct {
		Name   string `ch:"name"`
		Create string `ch:"create_table_query"`
		Engine string `ch:"engine"`
	}
	// Tables come first, so that loading them sets off no materialized view.
	must(s.t, s.ledger.Select(s.t.Context(), &tables,
		"SELECT name, create_table_query, engine FROM system.tables WHERE database = currentDatabase() ORDER BY engine LIKE '%View', name"))
	for _, table := range tables {
		next := storedTable{Name: table.Name, Create: strings.ReplaceAll(table.Create, database, "$DATABASE")}
		if !strings.HasSuffix(table.Engine, "View") {
			must(s.t, s.ledger.QueryRow(s.t.Context(), "SELECT arrayStringConcat(groupArray(formatRow('JSONEachRow', *))) FROM "+table.Name).Scan(&next.Rows))
		}
		stored = append(stored, next)
	}
	return stored
}

func dumpKeys(t *testing.T, address string) (stored []storedKey) {
	ctx, client := t.Context(), redis.NewClient(&redis.Options{Addr: address})
	defer client.Close()
	for _, key := range client.Keys(ctx, "*").Val() {
		switch kind := client.Type(ctx, key).Val(); kind {
		case "string":
			stored = append(stored, storedKey{"SET", key, client.Get(ctx, key).Val()})
		case "list":
			stored = append(stored, append(storedKey{"RPUSH", key}, client.LRange(ctx, key, 0, -1).Val()...))
		case "hash":
			for field, value := range client.HGetAll(ctx, key).Val() {
				stored = append(stored, storedKey{"HSET", key, field, value})
			}
		case "zset":
			for _, z := range client.ZRangeWithScores(ctx, key, 0, -1).Val() {
				stored = append(stored, storedKey{"ZADD", key, fmt.Sprintf("%.0f", z.Score), fmt.Sprint(z.Member)})
			}
		default:
			t.Fatalf("%s is a %s, which a sample cannot hold yet", key, kind)
		}
	}
	return stored
}
