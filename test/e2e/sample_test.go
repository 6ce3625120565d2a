package e2e

import (
	"archive/zip"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/billing/sink"
	"quotaledger/internal/node"
	"quotaledger/internal/tables"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
	"quotaledger/test/storetest"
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
	"SELECT time, tenant, limit_name, percent, allowance, used, event_id FROM thresholds",
	"SELECT sink, message_id, event_id, type, tenant, state, attempts, updated_at, detail FROM deliveries",
	"SELECT time, tenant, limit_name, lender, borrower, units, of_units, kind, reason FROM moves",
	"SELECT time, tenant, limit_name, region, units, opening_units, of_units FROM shares",
	"SELECT region, retired_at, actor, reason FROM retired_regions",
	"SELECT started_at, finished_at, region, buckets, counters FROM proofs",
	"SELECT time, region, stream, last_seq, actor, reason FROM abandonments",
	"SELECT time, kind, actor, tenant, detail, reason FROM actions",
	"SELECT value FROM set_aside",
	"SELECT started_at, ended_at, region, enforcers, admitted FROM outages",
}

// trialQuery reads what only the tables have: a rebuild loses the trials that have ended.
const trialQuery = "SELECT version, calls, newly_denied, worst_tenants FROM trials ORDER BY ALL"

// samplePolicy adds regions, an alert and a price of tokens to the standard one.
func samplePolicy(t *testing.T, regions, price string) string {
	return "regions: " + regions + "\n" + withPrepaidPlan(strings.Replace(standardPolicy(t), "{quota: 100/day}", "{quota: 100/day, alerts: [10]}", 1), price)
}

// storeSample runs a system through everything that leaves a trace, and archives what it stored.
func storeSample(t *testing.T, path string) {
	broker, server, database := storetest.PrivateKafka(t), storetest.Redis(t), storetest.ClickHouse(t)
	// The first message is delivered, and the second disables the sink.
	var messages atomic.Int32
	erp := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if messages.Add(1) > 1 {
			w.WriteHeader(http.StatusGone)
		}
	}))
	defer erp.Close()
	const hook = "QUOTALEDGER_BILLING_WEBHOOKS_0_"
	abroad := storetest.Redis(t)
	s := newSystem(t, stores{kafka: &broker.KafkaStore, redis: server.URL, clickHouse: database.URL, env: []string{
		"QUOTALEDGER_TOPICS_RETENTION=1h", "QUOTALEDGER_RECORDER_ABANDON_AFTER=5s",
		fmt.Sprintf("QUOTALEDGER_REGIONS={default: {redis: %q}, eu: {redis: %q}}", server.URL, abroad.URL),
		hook + "NAME=erp", hook + "URL=" + erp.URL, hook + "SECRETS=whsec_" + strings.Repeat("test", 8),
	}})
	s.writePolicy(samplePolicy(t, "[default, eu, ap]", "0.01"))
	s.dev.start()
	eu := s.newProcess("eu", "serve", "--role", "recorder,reconciler", "--config", s.config())
	eu.Env = append(eu.Env, "QUOTALEDGER_REGION=eu", "QUOTALEDGER_REDIS="+abroad.URL)
	eu.start()
	s.dev.awaitHealthy()
	leaveTraces(t, s, server)
	leaveChanges(s)
	leaveUnheardStream(s)
	leaveShareSnapshot(s)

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
	// These go last, since Redis keeps slots and reports of demand only for a while.
	eventually(t, "a share has moved", func() bool {
		send(t, 10, 1, &request{Tenant: "anyone", Attributes: map[string]string{"case": "race"}}, s.dev)
		return len(s.rows("SELECT 1 FROM moves WHERE limit_name = 'fifty'")) > 0
	})
	s.dev.check(t, &request{Tenant: "anyone", Attributes: map[string]string{"case": "slots"}})
	s.verify()
	eu.stop()
	s.dev.stop()
	s.run("rebuild").expect(0)
	reach := &node.Stores{Config: s.writtenConfig()}
	defer reach.Close()
	store, err := reach.ClickHouse(t.Context())
	must(t, err)
	_, err = store.Fold(t.Context(), 0)
	must(t, err)
	// A real loss would keep the sample's log from giving the same answers.
	must(t, tables.Of(store).InsertLostRecords(t.Context(), tables.LostRecords{Source: "an earlier topic", Topic: "entries", Next: 1}))

	var emptyTopics, emptyTables []string
	stored.Records, emptyTopics = dumpTopics(s)
	stored.Tables, emptyTables = dumpTables(s, database.Database)
	if len(emptyTopics)+len(emptyTables) > 0 {
		t.Fatalf("the sample has nothing in the topics %q and the tables %q", emptyTopics, emptyTables)
	}
	stored.Keys = dumpKeys(t, server.Addr)
	stored.Used, stored.Answers = usedIn(t, server.URL), map[string][]string{}
	stored.Shares, stored.TableAnswers = sharesIn(t, server.URL), map[string][]string{trialQuery: s.rows(trialQuery)}
	for _, query := range slices.Concat(sampleQueries, changeQueries) {
		query += " ORDER BY ALL"
		if stored.Answers[query] = s.rows(query); len(stored.Answers[query]) == 0 {
			t.Fatalf("the sample has nothing for %s", query)
		}
	}

	dir := t.TempDir()
	must(t, os.Rename(enforcer.data, filepath.Join(dir, "enforcer")))
	stored.pack(s, dir, path)
}

// pack archives the sample with the system's policy and config, and whatever dir already holds.
func (stored sample) pack(s *system, dir, path string) {
	t, c := s.t, s.writtenConfig()
	c.Redis, c.Kafka, c.ClickHouse, c.Keys.Author, c.Keys.Approver, c.Keys.Tenants, c.Topics.Retention = "", nil, "", "", "", "", 0
	c.Regions, c.Billing.Sinks = nil, sink.Config{}
	text, err := json.MarshalIndent(stored, "", " ")
	must(t, errors.Join(err,
		os.WriteFile(filepath.Join(dir, "sample.json"), text, 0o600),
		os.Rename(s.policyFile(), filepath.Join(dir, "policy.yaml")),
		c.Write(filepath.Join(dir, "config.yaml"))))
	// A released sample is never written again.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	must(t, err)
	archive := zip.NewWriter(file)
	must(t, errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), file.Close()))
}

func leaveTraces(t *testing.T, s *system, server *storetest.RedisStore) {
	lastMonth := monthsAgo(1).Format(time.RFC3339)
	for i, billed := range []string{"(13.2)", "(28.2)"} {
		file := filepath.Join(t.TempDir(), "usage.csv")
		must(t, os.WriteFile(file, fmt.Appendf(nil, "id,time,tenant,units\n%d,%s,globex,150\n", i, lastMonth), 0o600))
		s.run("import", file).expect(0)
		s.awaitRows("SELECT toFloat64(sum(amount)) FROM charges WHERE tenant = 'globex'", billed)
	}
	s.run("adjust", "acme", "--id", "top-up", "--limit", "daily", "--grant", "5", "--reason", "goodwill", "--actor", "support").expect(0)
	s.run("tenant", "set", "initech", "--plan", "daily", "--id", "sign-up").expect(0)
	s.awaitRows("SELECT DISTINCT state FROM deliveries WHERE attempts > 0 ORDER BY state", "('delivered') ('disabled')")

	shadow := filepath.Join(s.dir, "shadow.yaml")
	must(t, os.WriteFile(shadow, []byte(strings.Replace(samplePolicy(t, "[default, eu, ap]", "0.01"), "100000000/day", "3/day", 1)), 0o600))
	s.run("policy", "publish", shadow, "--reason", "a look", "--shadow").expect(0)
	s.awaitCoverage(2)
	send(t, 5, 1, &request{Tenant: "busy"}, s.dev)
	s.awaitRows("SELECT calls FROM trials", "(5)")
	s.writePolicy(samplePolicy(t, "[default, eu]", "0.02"))
	s.awaitRows("SELECT count() FROM releases", "(3)")
	s.run("regions", "retire", "ap", "--actor", "ada", "--reason", "never opened").expect(0)

	client, _ := s.readTopic("operations")
	must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: s.kafka.Prefix + ".operations", Value: []byte("no operation")}).FirstErr())

	send(t, 20, 1, &request{Tenant: "acme"}, s.dev)
	server.Stop()
	send(t, 3, 1, &request{Tenant: "acme"}, s.dev)
	s.awaitRows("SELECT count() > 0 FROM redis_absences", "(1)")
	server.Start()
	s.dev.awaitHealthy()
	for _, kind := range []string{"apps", "bucket", "sliding", "fixed", "keyed", "shadow", "pool", "budget"} {
		r := &request{Tenant: "anyone", App: "app", Attributes: map[string]string{"case": kind, "round": "1"}}
		r.Reserve, r.Usage = kind == "budget", map[string]int64{"tokens": 100}
		if kind == "keyed" || kind == "budget" {
			r.IdempotencyKey = "once-" + kind
		}
		if a := send(t, 6, 1, r, s.dev)[0]; r.Reserve {
			_, err := s.dev.client.Settle(t.Context(), &quotaledgerv1.SettleRequest{Ticket: a.Ticket, Usage: map[string]int64{"tokens": 40}})
			must(t, err)
		}
	}
}

func dumpTopics(s *system) (stored []storedRecord, empty []string) {
	client, _ := s.readTopic("releases")
	ends, err := kadm.NewClient(client).ListEndOffsets(s.t.Context())
	must(s.t, err)
	for topic := range ends {
		if name, ours := strings.CutPrefix(topic, s.kafka.Prefix+"."); ours {
			_, records := s.readTopic(name)
			if len(records) == 0 {
				empty = append(empty, name)
			}
			for _, r := range records {
				stored = append(stored, storedRecord{name, r.Key, r.Value, r.Headers, r.Partition, r.Offset})
			}
		}
	}
	return stored, empty
}

func dumpTables(s *system, database string) (stored []storedTable, empty []string) {
	var listed []struct {
		Name   string `ch:"name"`
		Create string `ch:"create_table_query"`
		Engine string `ch:"engine"`
	}
	// Tables come first, so that loading them sets off no materialized view.
	must(s.t, s.ledger.Select(s.t.Context(), &listed,
		"SELECT name, create_table_query, engine FROM system.tables WHERE database = currentDatabase() ORDER BY engine LIKE '%View', name"))
	for _, table := range listed {
		next := storedTable{Name: table.Name, Create: strings.ReplaceAll(table.Create, database, "$DATABASE")}
		if !strings.HasSuffix(table.Engine, "View") {
			must(s.t, s.ledger.QueryRow(s.t.Context(), "SELECT arrayStringConcat(groupArray(formatRow('JSONEachRow', *))) FROM "+table.Name).Scan(&next.Rows))
			if next.Rows == "" {
				empty = append(empty, table.Name)
			}
		}
		stored = append(stored, next)
	}
	return stored, empty
}

func keyOf(command, key string, words ...string) storedKey {
	stored := storedKey{Command: command, Key: key}
	for _, word := range words {
		stored.Words = append(stored.Words, []byte(word))
	}
	return stored
}

func dumpKeys(t *testing.T, address string) (stored []storedKey) {
	ctx, client := t.Context(), redis.NewClient(&redis.Options{Addr: address})
	defer client.Close()
	for _, key := range client.Keys(ctx, "*").Val() {
		switch kind := client.Type(ctx, key).Val(); kind {
		case "string":
			stored = append(stored, keyOf("SET", key, client.Get(ctx, key).Val()))
		case "list":
			stored = append(stored, keyOf("RPUSH", key, client.LRange(ctx, key, 0, -1).Val()...))
		case "hash":
			for field, value := range client.HGetAll(ctx, key).Val() {
				stored = append(stored, keyOf("HSET", key, field, value))
			}
		case "zset":
			for _, z := range client.ZRangeWithScores(ctx, key, 0, -1).Val() {
				stored = append(stored, keyOf("ZADD", key, fmt.Sprintf("%.0f", z.Score), fmt.Sprint(z.Member)))
			}
		case "stream":
			for _, message := range client.XRange(ctx, key, "-", "+").Val() {
				words := []string{message.ID}
				for field, value := range message.Values {
					words = append(words, field, fmt.Sprint(value))
				}
				stored = append(stored, keyOf("XADD", key, words...))
			}
		default:
			t.Fatalf("%s is a %s, which a sample cannot hold yet", key, kind)
		}
	}
	return stored
}
