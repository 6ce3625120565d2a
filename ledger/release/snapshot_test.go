package release

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"quotaledger/ledger/kafka"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/storetest"
)

// restart starts a follower as an enforcer does. The caller must close it.
func (m *team) restart(dir string) *Follower {
	m.Helper()
	return m.start(FollowerOptions{Dir: dir, Confirm: true})
}

func (m *team) start(options FollowerOptions) *Follower {
	m.Helper()
	f, err := m.log.Follow(policy.NewHistory(policy.PrivateKey{}), options)
	m.must(err)
	return f
}

// state spells out all that a follower has from the tenants topic.
func state(f *Follower) string {
	var text strings.Builder
	for _, name := range []string{"", "a", "b", "c"} {
		h := f.history
		fmt.Fprintln(&text, name, h.Records(name), h.Controls(name), h.Grants(name), h.Corrections(name), h.LastSigned(name))
		for _, r := range h.Records(name) {
			actor, reason := f.Author(r)
			fmt.Fprintln(&text, actor, reason)
		}
	}
	for _, w := range f.Writes() {
		fmt.Fprintln(&text, w.GetTenant(), w.GetId(), w.GetStatus())
	}
	fmt.Fprintln(&text, f.incomplete != nil)
	return text.String()
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomBatch(random *rand.Rand) TenantBatch {
	tenant, id, at := pick(random, "a", "b", "c"), pick(random, "x", "y", "z"), policy.Instant(1+random.IntN(5))
	b := TenantBatch{Signed: policy.Instant(1 + random.IntN(1000)), Actor: pick(random, "ann", "bo")}
	switch random.IntN(6) {
	case 0:
		b.Grants = []policy.Grant{{
			Tenant: tenant, ID: id, Limit: "daily", Meter: "requests", Currency: "USD", Units: policy.MaxMoney/2 + 1, At: at, Expires: policy.Forever, Voided: random.IntN(3) == 0,
		}}
	case 1, 2:
		b.Controls = []policy.Control{{
			Kind: pick(random, policy.Override, policy.Reset, policy.Block), Tenant: tenant, ID: id, Limit: "daily", Units: random.Int64N(9),
			At: at, Expires: policy.Forever, Ended: pick[policy.Instant](random, 0, 0, 7),
		}}
	case 3:
		b.Write = &ledgerv1.Write{Tenant: tenant, Id: id, Status: pick(random, "pending", "begun", "recorded")}
	default:
		b.Records = []policy.TenantRecord{{Tenant: tenant, At: at, Plan: pick(random, "free", "pro"), Status: pick(random, "", policy.Suspended)}}
	}
	return b
}

func TestASnapshotAndItsTailEqualAFullRead(t *testing.T) {
	for seed := range uint64(4) {
		m, dir, random := newTeam(t, storetest.Kafka(t)), t.TempDir(), rand.New(rand.NewPCG(seed, 0))
		second := NewKey()
		m.log.trust = append(m.log.trust, second.Trusted("second", Tenants))
		writer := Log{kafka: m.log.kafka, trust: slices.Clone(m.log.trust)}
		copyPath, markPath := filepath.Join(dir, "tenants"), filepath.Join(dir, "tenants.mark")
		earlier := map[string][][]byte{}
		// Each of these may find no file to change.
		edit := func(path string, change func([]byte) []byte) {
			if data, _ := os.ReadFile(path); len(data) > 0 {
				m.must(os.WriteFile(path, change(data), 0o600))
			}
		}
		putBack := func(paths ...string) {
			if count := len(earlier[copyPath]); count > 0 {
				i := random.IntN(count)
				for _, path := range paths {
					m.must(os.WriteFile(path, earlier[path][i], 0o600))
				}
			}
		}
		faults := []func(){
			func() {},
			func() { _ = os.Remove(pick(random, copyPath, markPath)) },
			func() {
				edit(pick(random, copyPath, markPath), func(data []byte) []byte { data[random.IntN(len(data))] ^= 1; return data })
			},
			func() { edit(copyPath, func(data []byte) []byte { return data[:random.IntN(len(data))] }) },
			func() {
				edit(copyPath, func(data []byte) []byte { return append(data, data[:random.IntN(len(data))]...) })
			},
			func() { putBack(markPath) },
			func() { putBack(copyPath) },
			func() { putBack(copyPath, markPath) },
			func() { m.log.trust[3].Revoked = pick(random, 0, 1, now()) },
			func() {
				m.write(kafka.Tenants, []byte("junk"), m.tenantRecord(pick[uint32](random, 1, 2), pick(random, second, NewKey()), "c"))
			},
			func() {
				// The mark is moved to the new topic, as if that had been restored under the old one's id.
				storetest.RecreateTopic(t, m.log.kafka.Config(), kafka.Tenants)
				id, err := m.log.kafka.TopicID(m.ctx, kafka.Tenants)
				m.must(err)
				edit(markPath, func(frame []byte) []byte {
					var moved mark
					m.must(json.Unmarshal(frame[frameHeader:], &moved))
					moved.Topic = id
					text, _ := json.Marshal(moved)
					return appendFrame(nil, text)
				})
			},
			func() { storetest.RecreateTopic(t, m.log.kafka.Config(), kafka.Tenants) },
		}
		for step, fault := range append([]int{0}, random.Perm(len(faults))...) {
			faults[fault]()
			for range 1 + random.IntN(12) {
				m.must(writer.PublishBatch(m.ctx, pick(random, m.signup, second), randomBatch(random)))
			}
			restarted, full := m.start(FollowerOptions{Dir: dir, Confirm: true, NoSavedReleases: true}), m.restart("")
			m.must(restarted.catchUp(m.ctx, catchUpTimeout))
			m.must(full.catchUp(m.ctx, catchUpTimeout))
			restarted.Close()
			full.Close()
			if got, want := state(restarted), state(full); got != want {
				t.Fatalf("seed %d, step %d, fault %d:\n got %s\nwant %s", seed, step, fault, got, want)
			}
			for _, path := range []string{copyPath, markPath} {
				data, err := os.ReadFile(path)
				m.must(err)
				earlier[path] = append(earlier[path], data)
			}
		}
	}
}

func TestARestartFetchesNoRecordBeforeItsSnapshotsLast(t *testing.T) {
	m, dir := newTeam(t, storetest.Kafka(t)), t.TempDir()
	want := func(dir, tenants string) {
		t.Helper()
		f := m.restart(dir)
		defer f.Close()
		if m.must(f.CatchUp(m.ctx)); fmt.Sprint(f.history.Tenants()) != tenants {
			t.Errorf("got %v, want %s", f.history.Tenants(), tenants)
		}
	}
	for _, name := range []string{"a", "b", "c"} {
		m.setTenant(name, policy.Active)
	}
	want(dir, "[a b c]")
	m.setTenant("d", policy.Active)
	want(dir, "[a b c d]")

	var before kadm.Offsets
	before.AddOffset(m.log.kafka.Config().Topic(kafka.Tenants), 0, 3, -1)
	_, err := kadm.NewClient(m.log.kafka.Client()).DeleteRecords(m.ctx, before)
	m.must(err)
	m.setTenant("e", policy.Active)
	want("", "[d e]")
	want(dir, "[a b c d e]")
}

func TestAnEnforcerKeepsTheRecordsThatKafkaHasLost(t *testing.T) {
	for _, loss := range []string{"stopped", "running", "first release", "expired", "none"} {
		t.Run(loss, func(t *testing.T) {
			m, dir := newTeam(t, storetest.Kafka(t)), t.TempDir()
			override := func(id string) {
				c := policy.Control{Kind: policy.Override, Tenant: "a", ID: id, Limit: "daily", At: 1, Expires: policy.Forever}
				m.must(m.log.PublishBatch(m.ctx, m.signup, TenantBatch{Signed: 1, Controls: []policy.Control{c}}))
			}
			m.setTenant("a", policy.Suspended)
			override("x")
			override("y")
			f := m.restart(dir)
			m.must(f.CatchUp(m.ctx))
			if loss != "running" {
				f.Close()
			}
			if loss == "first release" || loss == "none" {
				m.must(os.Remove(filepath.Join(dir, "tenants.mark")))
			}
			if loss == "expired" {
				var before kadm.Offsets
				before.AddOffset(m.log.kafka.Config().Topic(kafka.Tenants), 0, 2, -1)
				_, err := kadm.NewClient(m.log.kafka.Client()).DeleteRecords(m.ctx, before)
				m.must(err)
				m.log.trust = append(m.log.trust, NewKey().Trusted("second", Tenants))
			} else if loss != "none" {
				storetest.RecreateTopic(t, m.log.kafka.Config(), kafka.Tenants)
				override("x")
			}
			override("z")
			if loss == "running" {
				m.must(f.CatchUp(m.ctx))
				f.Close()
			}
			for start := range 2 {
				f = m.restart(dir)
				m.must(f.CatchUp(m.ctx))
				f.Close()
				order := ""
				for _, c := range f.history.Controls("a") {
					order += c.ID
				}
				if got := status(f.history, "a"); got != policy.Suspended || order != "xyz" {
					t.Errorf("start %d: the tenant is %s, with the overrides %q", start, got, order)
				}
			}
			if _, err := os.Stat(filepath.Join(dir, "tenants.lost")); (err != nil) != (loss == "none") {
				t.Errorf("the file of lost records: %v", err)
			}
		})
	}
}

func TestRecordsOfANewlyTrustedKeyTakeTheirPlaceInTheLog(t *testing.T) {
	m, dir, second := newTeam(t, storetest.Kafka(t)), t.TempDir(), NewKey()
	writer := Log{kafka: m.log.kafka, trust: append(slices.Clone(m.log.trust), second.Trusted("second", Tenants))}
	for i, key := range []Key{second, m.signup} {
		c := policy.Control{Kind: policy.Override, Tenant: "a", ID: fmt.Sprint(i), Limit: "daily", At: 1, Expires: policy.Forever}
		m.must(writer.PublishBatch(m.ctx, key, TenantBatch{Signed: 1, Controls: []policy.Control{c}}))
	}
	for _, trust := range []Trust{m.log.trust, writer.trust, writer.trust} {
		m.log.trust = trust
		restarted, full := m.restart(dir), m.restart("")
		m.must(restarted.CatchUp(m.ctx))
		m.must(full.CatchUp(m.ctx))
		restarted.Close()
		full.Close()
		if got, want := state(restarted), state(full); got != want {
			t.Errorf("got %s\nwant %s", got, want)
		}
	}
}

func TestWithoutKafkaTheOldSnapshotServesUntilANewOneIsWhole(t *testing.T) {
	broker := storetest.PrivateKafka(t)
	m, dir := newTeam(t, &broker.KafkaStore), t.TempDir()
	m.setTenant("acme", policy.Suspended)
	f := m.restart(dir)
	m.must(f.CatchUp(m.ctx))
	f.Close()

	// Another key is trusted, so the next start begins a new snapshot. It stops before it has read a record.
	m.log.trust = append(m.log.trust, NewKey().Trusted("second", Tenants))
	f = m.restart(dir)
	m.must(f.tenants.advance(m.ctx, f.tenants.position.Load()))
	f.Close()
	broker.Stop()

	f = m.restart(dir)
	defer f.Close()
	if got := status(f.history, "acme"); got != "unknown" {
		t.Errorf("before Kafka was asked, acme is %s", got)
	}
	if err := f.CatchUpOrUseSaved(m.ctx, 50*time.Millisecond); err == nil || status(f.history, "acme") != policy.Suspended {
		t.Errorf("after %v, acme is %s", err, status(f.history, "acme"))
	}
}

func TestRecordsThatCouldNotBeSavedAreReadAgain(t *testing.T) {
	m, dir := newTeam(t, storetest.Kafka(t)), t.TempDir()
	f := m.restart(dir)
	take := func(name string) {
		m.setTenant(name, policy.Active)
		m.must(f.CatchUp(m.ctx))
	}
	take("a")
	readOnly, err := os.Open(filepath.Join(dir, "tenants"))
	m.must(err)
	writable := f.snapshot.file
	f.snapshot.file = readOnly
	take("b")
	m.must(readOnly.Close())
	f.snapshot.file = writable
	take("c")
	f.Close()

	if _, history := m.follow(dir); fmt.Sprint(history.Tenants()) != "[a c]" {
		t.Errorf("without Kafka: %v", history.Tenants())
	}
	f = m.restart(dir)
	defer f.Close()
	if m.must(f.CatchUp(m.ctx)); fmt.Sprint(f.history.Tenants()) != "[a b c]" {
		t.Errorf("with Kafka: %v", f.history.Tenants())
	}
}

func TestARefusedGrantStaysRefusedWhenItIsRepeated(t *testing.T) {
	m := newTeam(t, storetest.Kafka(t))
	first := policy.Grant{Tenant: "a", ID: "first", Limit: "daily", Meter: "cost", Currency: "USD", Units: policy.MaxMoney, At: 1, Expires: policy.Forever}
	second, void := first, first
	second.ID, void.Voided = "second", true
	for _, g := range []policy.Grant{first, second, void, second} {
		m.must(m.log.PublishBatch(m.ctx, m.signup, TenantBatch{Signed: 1, Grants: []policy.Grant{g}}))
	}
	f, history := m.follow("")
	if m.must(f.CatchUp(m.ctx)); len(history.Grants("a")) != 1 {
		t.Errorf("got %v", history.Grants("a"))
	}
}

func TestAFollowerAndARecorderRefuseTheSameRecords(t *testing.T) {
	m := newTeam(t, storetest.Kafka(t))
	var values [][]byte
	for i := range 9 {
		value := m.tenantRecord(1, m.signup, fmt.Sprint(i))
		if i%3 == 1 {
			value[len(value)-5] ^= 1 // The signature is the end of a record.
		}
		if _, err := m.log.ReadTenants(value, now()); (err != nil) != (i%3 == 1) {
			t.Errorf("record %d: %v", i, err)
		}
		values = append(values, value)
	}
	m.write(kafka.Tenants, values...)
	f, history := m.follow("")
	if m.must(f.CatchUp(m.ctx)); fmt.Sprint(history.Tenants()) != "[0 2 3 5 6 8]" {
		t.Errorf("got %v", history.Tenants())
	}
}
