//go:build real

package counter_test

import (
	"net"
	"strings"
	"testing"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	"quotaledger/test/servers"
)

func startRedis(t testing.TB, secrets *servers.Secrets, settings ...string) *servers.Redis {
	t.Helper()
	server, err := servers.StartRedis(t.TempDir(), secrets, settings...)
	check(t, err)
	t.Cleanup(server.Kill)
	return server
}

func TestCluster(t *testing.T) {
	nodes, err := servers.StartRedisCluster(t.TempDir())
	check(t, err)
	t.Cleanup(nodes.Kill)
	url := "redis+cluster://" + strings.Join(nodes.Addrs(), ",")
	tenants := []string{"", "acme", "{x}", "}", "globex", "initech"}
	race(t, url, tenants...)

	r := open(t, url)
	due, err := r.Due(t.Context(), counter.Due{ActiveBefore: policy.Forever, Limit: 100})
	check(t, err)
	want(t, "due", len(due), len(tenants))
	settlement := counter.Settlement{Ticket: "t", Tenant: "acme"}
	var seals []counter.Repair
	for _, s := range due {
		settlement.Changes = append(settlement.Changes, counter.Change{Claim: quota(s.Tenant, 50, 0), Units: -10, Epoch: s.Epoch})
		seals = append(seals, counter.Repair{Kind: counter.Seal, Read: s})
	}
	for try := range 2 {
		first, err := r.Settle(t.Context(), settlement)
		check(t, err)
		want(t, "settled", first, try == 0)
	}
	done, err := r.Repair(t.Context(), seals)
	check(t, err)
	for _, d := range done {
		want(t, "base", d.After.Base, 40)
	}
	scanned := 0
	check(t, r.Scan(t.Context(), func(found []ledger.AccountWindow) error { scanned += len(found); return nil }))
	want(t, "scanned", scanned, len(tenants))

	for _, proven := range []bool{true, false} {
		pulse, err := r.Renew(t.Context(), counter.Renewal{Live: "s"})
		check(t, err)
		want(t, "proven", pulse.Proven, proven)
		check(t, nodes[1].Do("FLUSHALL").Err())
	}
	markers, err := r.BeginProof(t.Context(), "token")
	check(t, err)
	lost := 0
	for _, m := range markers {
		if !m.Proven {
			lost++
		}
	}
	if lost == 0 || lost == counter.Buckets {
		t.Errorf("flushing one server of three lost %d buckets", lost)
	}
}

func TestTheFirstTakeAfterASentinelFailoverIsUnproven(t *testing.T) {
	group, err := servers.StartSentinel(t.TempDir())
	check(t, err)
	t.Cleanup(group.Kill)
	r := openProven(t, "redis+sentinel://"+group.Watcher.Addr()+"/"+servers.SentinelMaster)
	want(t, "unproven before", take(t, r, quota("acme", 5, 1)).Unproven, false)
	check(t, r.Client().Do(t.Context(), "WAIT", 1, 3000).Err())
	check(t, group.Failover())
	want(t, "unproven after", firstAnswer(t, r, quota("acme", 5, 1)).Unproven, true)
}

// The server keeps its run id, its data and its connections: only the replication id tells.
func TestTheFirstTakeAfterFailingOverAndBackIsUnproven(t *testing.T) {
	server, other := startRedis(t, nil), startRedis(t, nil)
	other.Pause()
	r := openProven(t, server.URL())
	take(t, r, quota("acme", 5, 1))
	host, port, err := net.SplitHostPort(other.Addr())
	check(t, err)
	check(t, server.Do("REPLICAOF", host, port).Err())
	if _, err := r.Take(t.Context(), counter.Take{Claims: []counter.Claim{quota("acme", 5, 9)}}); err == nil {
		t.Error("a replica answered a take")
	}
	check(t, server.Do("REPLICAOF", "NO", "ONE").Err())
	want(t, "unproven", firstAnswer(t, r, quota("acme", 5, 1)).Unproven, true)
}

func TestTheFirstTakeAfterARestartFromASnapshotIsUnproven(t *testing.T) {
	server := startRedis(t, nil)
	r := openProven(t, server.URL())
	take(t, r, quota("acme", 5, 1))
	check(t, server.Do("SAVE").Err())
	server.Kill()
	check(t, server.Start())
	want(t, "unproven", firstAnswer(t, r, quota("acme", 5, 1)).Unproven, true)
	read, err := r.Read(t.Context(), []ledger.AccountWindow{quota("acme", 5, 1).AccountWindow})
	check(t, err)
	want(t, "used in the snapshot", read[0].Used(), 1)
}

func TestTLSPasswordAndEviction(t *testing.T) {
	secrets, err := servers.NewSecrets(t.TempDir())
	check(t, err)
	server := startRedis(t, secrets)
	if _, err := counter.Open(t.Context(), counter.Config{URL: server.URL()}); err == nil {
		t.Error("an unknown certificate was trusted")
	}
	wrongPassword := strings.Replace(server.URL(), "@", "x@", 1)
	if _, err := counter.Open(t.Context(), counter.Config{URL: wrongPassword, TLS: secrets.ClientTLS}); err == nil {
		t.Error("a wrong password was accepted")
	}
	r, err := counter.Open(t.Context(), counter.Config{URL: server.URL(), TLS: secrets.ClientTLS})
	check(t, err)
	defer r.Close()
	for _, rule := range []string{"noeviction", "volatile-lru"} {
		check(t, server.Do("CONFIG", "SET", "maxmemory-policy", rule).Err())
		warning, err := r.Eviction(t.Context())
		check(t, err)
		want(t, "a warning for "+rule, strings.Contains(warning, rule), rule != "noeviction")
	}
}
