package e2e

import (
	"archive/zip"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/access"
	"quotaledger/internal/config"
	"quotaledger/internal/node"
	"quotaledger/internal/signouts"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/kafka"
	"quotaledger/policy"
	"quotaledger/test/ledgertest"
	"quotaledger/test/storetest"
)

var newSample = flag.String("sample", "", "first add testdata/stored/NAME.zip, a sample of all that this build stores")

// sample is all that one release stored. Beside it in its archive are policy.yaml, config.yaml, and
// the folder of an enforcer that died with entries unshipped.
type sample struct {
	Records []storedRecord
	Tables  []storedTable
	Keys    []storedKey
	// Answers are the rows of each query, as that release read them. A rebuild does not give TableAnswers.
	Answers, TableAnswers map[string][]string
	// Used is each quota counter, and Shares each report of demand with its account's share.
	Used, Shares []string
	// Unshipped are the decisions that only the journal holds.
	Unshipped []string
}

type storedRecord struct {
	Topic      string
	Key, Value []byte
	Headers    []kgo.RecordHeader
	// Partition and Offset are 0 throughout stored/1.zip.
	Partition int32
	Offset    int64
}

// storedTable is a table and its rows as JSON, or a view.
type storedTable struct{ Name, Create, Rows string }

// storedKey is the command that writes a key.
type storedKey struct {
	Command, Key string
	Words        [][]byte
}

func TestWhatEachReleaseStoredStillOpens(t *testing.T) {
	t.Parallel()
	if *newSample != "" {
		storeSample(t, filepath.Join("testdata/stored", *newSample+".zip"))
	}
	paths, err := filepath.Glob("testdata/stored/*.zip")
	if err != nil || len(paths) == 0 {
		t.Fatalf("there are no samples: %v", err)
	}
	for _, path := range paths {
		stored, dir := unpackSample(t, path)
		name := filepath.Base(path)
		t.Run(name+" policy", func(t *testing.T) { run(t, nil, "policy", "check", filepath.Join(dir, "policy.yaml")).expect(0) })
		t.Run(name+" tables", stored.openTables)
		t.Run(name+" Redis", stored.openKeys)
		t.Run(name+" records and journal", func(t *testing.T) { stored.openLog(t, dir) })
	}
}

func unpackSample(t *testing.T, path string) (stored sample, dir string) {
	archive, err := zip.OpenReader(path)
	must(t, err)
	dir = t.TempDir()
	must(t, os.CopyFS(dir, archive))
	must(t, archive.Close())
	text, err := os.ReadFile(filepath.Join(dir, "sample.json"))
	must(t, err)
	must(t, json.Unmarshal(text, &stored))
	return stored, dir
}

func (s *system) expectAnswers(answers map[string][]string) {
	s.t.Helper()
	for _, query := range slices.Sorted(maps.Keys(answers)) {
		if diff := cmp.Diff(answers[query], s.rows(query)); diff != "" {
			s.t.Errorf("%s (-then +now):\n%s", query, diff)
		}
	}
}

// loadTables gives the system a new database with the sample's tables, not yet migrated.
func (stored sample) loadTables(s *system) {
	t, database := s.t, storetest.ClickHouse(s.t)
	s.clickHouse = database.URL
	s.openLedger(database.URL)
	// A view may rest on one that comes later in the list.
	for left := stored.Tables; len(left) > 0; {
		var failure error
		before := len(left)
		left = slices.DeleteFunc(slices.Clone(left), func(table storedTable) bool {
			if err := s.ledger.Exec(t.Context(), strings.ReplaceAll(table.Create, "$DATABASE", database.Database)); err != nil {
				failure = err
				return false
			}
			if table.Rows != "" {
				must(t, s.ledger.Exec(t.Context(), "INSERT INTO "+table.Name+" SETTINGS async_insert = 0 FORMAT JSONEachRow "+table.Rows))
			}
			return true
		})
		if len(left) == before {
			t.Fatal(failure)
		}
	}
}

func (stored sample) openTables(t *testing.T) {
	s := &system{t: t}
	stored.loadTables(s)
	reach := &node.Stores{Config: config.Config{ClickHouse: s.clickHouse}}
	defer reach.Close()
	store, err := reach.ClickHouse(t.Context())
	must(t, err)
	must(t, store.Migrate(t.Context()))
	s.expectAnswers(stored.Answers)
	s.expectAnswers(stored.TableAnswers)
	s.expectHistories(store)
	must(t, tables.Of(store).CopyByTenant(t.Context(), 0))
	s.expectHistories(store)
}

// expectHistories holds each tenant's usage history to its statement.
// In a sample, one quota counts all the usage of these tenants.
func (s *system) expectHistories(store *clickhouse.Store) {
	s.t.Helper()
	for _, tenant := range []string{"acme", "busy", "globex"} {
		s.expectRows("SELECT concat('requests=', toString(sum(used))) FROM statements WHERE tenant = '"+tenant+"'", "('"+ledgertest.Usage(s.t, store, tenant)+"')")
	}
}

func (stored sample) openKeys(t *testing.T) {
	server := storetest.Redis(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer client.Close()
	for _, key := range stored.Keys {
		command := []any{key.Command, key.Key}
		for _, word := range key.Words {
			command = append(command, word)
		}
		must(t, client.Do(t.Context(), command...).Err())
	}
	equal(t, "counters", fmt.Sprint(usedIn(t, server.URL)), fmt.Sprint(stored.Used))
	equal(t, "shares", fmt.Sprint(sharesIn(t, server.URL)), fmt.Sprint(stored.Shares))
}

// sharesIn reads the demand for lifetime quotas, which never expire, and the region's share of each.
func sharesIn(t *testing.T, url string) (shares []string) {
	t.Helper()
	ctx := t.Context()
	counters, err := counter.Open(ctx, counter.Config{URL: url})
	must(t, err)
	defer counters.Close()
	// The markers may name another server.
	begun, err := counters.BeginProof(ctx, "sample")
	must(t, err)
	_, err = counters.FinishProof(ctx, begun)
	must(t, err)
	reported, err := counters.Demands(ctx, counter.Cursor{})
	must(t, err)
	moved := false
	for _, d := range reported.Demands {
		if d.Claim.Window.End == policy.Forever {
			// No version is older than this one, so it changes nothing.
			d.Claim.Share = policy.Whole / 2
			held, err := counters.Put(ctx, []counter.Put{{Claim: d.Claim, Opening: true, Share: d.Claim.Share, Lowest: policy.Whole}}, policy.Forever)
			must(t, err)
			moved = moved || held[0].Share > d.Claim.Share
			shares = append(shares, fmt.Sprintf("%s %s: asked %d, has %d of %d", d.Claim.Tenant, d.Claim.Limit, d.Asked, held[0].Share.Of(held[0].Whole), held[0].Whole))
		}
	}
	if !moved {
		t.Fatalf("no share has moved: %q", shares)
	}
	return shares
}

// usedIn reads every quota counter, the queues and the registry of streams.
func usedIn(t *testing.T, url string) (used []string) {
	t.Helper()
	counters, err := counter.Open(t.Context(), counter.Config{URL: url})
	must(t, err)
	defer counters.Close()
	must(t, counters.Scan(t.Context(), func(accounts []ledger.AccountWindow) error {
		states, err := counters.Read(t.Context(), accounts)
		for _, s := range states {
			used = append(used, fmt.Sprintf("%s %s %q: %d of %d more", s.Tenant, s.Limit, s.Subject, s.Used(), s.Granted))
		}
		return err
	}))
	_, err = counters.Due(t.Context(), counter.Due{Limit: 100})
	must(t, err)
	_, err = counters.Registry(t.Context())
	must(t, err)
	slices.Sort(used)
	return used
}

func (stored sample) openLog(t *testing.T, dir string) {
	broker := storetest.Kafka(t)
	c := config.Default()
	must(t, c.Load(filepath.Join(dir, "config.yaml")))
	c.Redis, c.Kafka, c.Topics.Prefix, c.ClickHouse = storetest.Redis(t).URL, broker.Brokers, broker.Prefix, storetest.ClickHouse(t).URL
	must(t, c.Write(filepath.Join(dir, "config.yaml")))
	s := &system{t: t, dir: dir, dev: &process{data: dir}}
	s.openLedger(c.ClickHouse)

	reach := &node.Stores{Config: c}
	defer reach.Close()
	log, err := reach.Kafka(t.Context())
	must(t, err)
	client, err := log.Config().NewClient()
	must(t, err)
	defer client.Close()
	must(t, errors.Join(log.CreateTopic(t.Context(), kafka.Events), log.CreateTopic(t.Context(), kafka.SignOuts)))
	var records []*kgo.Record
	signOuts := 0
	for _, r := range stored.Records {
		if r.Topic == string(kafka.SignOuts) {
			signOuts++
		}
		records = append(records, &kgo.Record{Topic: broker.Prefix + "." + r.Topic, Key: r.Key, Value: r.Value, Headers: r.Headers})
	}
	must(t, client.ProduceSync(t.Context(), records...).FirstErr())
	must(t, signouts.New(log).ReadNew(t.Context(), func(access.SignOut) { signOuts-- }))
	equal(t, "the sign-outs that were not read", signOuts, 0)
	s.run("rebuild").expect(0)
	s.expectAnswers(stored.Answers)
	store, err := reach.ClickHouse(t.Context())
	must(t, err)
	s.expectHistories(store)
	ledgertest.CopyByTenant(t, store)
	s.expectHistories(store)
	const setAside = "SELECT count() FROM set_aside"
	unreadable := s.rows(setAside)[0]

	enforcer := s.newProcess("enforcer", "serve", "--role", "enforcer,recorder", "--config", s.config())
	enforcer.Ready = nil // It would wait for a reconciler.
	enforcer.start()
	s.awaitRows("SELECT decision_id FROM decisions WHERE enforcer = 'enforcer' ORDER BY seq", "('"+strings.Join(stored.Unshipped, "') ('")+"')")
	s.expectRows(setAside, unreadable)
	for _, complaint := range []string{"level=ERROR", "damaged"} {
		if strings.Contains(enforcer.output(), complaint) {
			t.Errorf("the enforcer complains of its folder: %s", complaint)
		}
	}
}
