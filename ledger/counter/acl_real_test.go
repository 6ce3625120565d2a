//go:build real

package counter_test

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	"quotaledger/test/servers"
)

// user starts the URL of the manual's user.
const user = "quotaledger:PASSWORD@"

// setUser gives the manual's user these rules and no others.
func setUser(t *testing.T, rules []string, on ...*servers.Redis) {
	t.Helper()
	command := []any{"ACL", "SETUSER", "quotaledger", "reset"}
	for _, rule := range rules {
		command = append(command, rule)
	}
	for _, server := range on {
		check(t, server.Do(command...).Err())
	}
}

func without(rules []string, dropped ...string) []string {
	return slices.DeleteFunc(slices.Clone(rules), func(rule string) bool { return slices.Contains(dropped, rule) })
}

// notDangerous has no INFO. Redis 6 counts all of CLUSTER as dangerous too.
var notDangerous = []string{"on", ">PASSWORD", "~*", "+@all", "-@dangerous", "+cluster|slots"}

// useEverything calls every method of Redis, and fails if it finds one that it does not know.
func useEverything(t *testing.T, r *counter.Redis) {
	t.Helper()
	ctx, claim := t.Context(), quota("acme", 1000, 1)
	called := []string{"Address", "Close", "Client", "TakeEach", "UseQueueLimit", "UseTestClock"}
	call := func(method string, args ...any) {
		t.Helper()
		called = append(called, method)
		in := []reflect.Value{reflect.ValueOf(ctx)}
		for _, arg := range args {
			in = append(in, reflect.ValueOf(arg))
		}
		out := reflect.ValueOf(r).MethodByName(method).Call(in)
		if err := out[len(out)-1].Interface(); err != nil {
			t.Errorf("%s: %v", method, err)
		}
	}
	for _, method := range []string{"Check", "Time", "Eviction", "Fullness", "Proven", "Registry", "DebtsThrough"} {
		call(method)
	}
	call("Unprove")
	check(t, counter.Assume(ctx, r))
	call("BeginProof", "token")
	call("FinishProof", &counter.Markers{{Token: "token"}})
	claims := []counter.Claim{claim}
	for kind := counter.Bucket; kind <= counter.Slots; kind++ {
		claims = append(claims, rate(kind, "acme", 5, time.Hour))
	}
	call("Take", counter.Take{Claims: claims, Key: "key", Slot: 1})
	var changes []counter.Change
	for _, c := range claims {
		changes = append(changes, counter.Change{Claim: c, Units: 1, Slot: 1})
	}
	call("GiveBack", changes)
	call("Settle", counter.Settlement{Ticket: "t", Tenant: "acme", Changes: changes})
	call("Renew", counter.Renewal{Enforcer: "e", Live: "new", Shipped: []string{"old"}})
	call("Wake")
	call("OfferRest", time.Second)
	call("Due", counter.Due{ActiveBefore: policy.Forever, Limit: 100, Sealed: new(int)})
	call("Read", []ledger.AccountWindow{claim.AccountWindow})
	call("Scan", func([]ledger.AccountWindow) error { return nil })
	call("Due", counter.Due{ActiveBefore: policy.Forever, Limit: 100})
	call("Repair", []counter.Repair{{Kind: counter.Raise, Read: counter.State{AccountWindow: quota("globex", 5, 1).AccountWindow}, Total: 3}})
	claim.Split, claim.Share = true, policy.Whole/2
	call("Put", []counter.Put{{Claim: claim, Version: 1, Share: policy.Whole / 4, Lowest: policy.Whole}}, policy.Forever)
	call("Restored", int64(1))
	call("Report", []counter.Demand{{Claim: claim, Asked: 1}})
	call("Demands", counter.Cursor{})
	call("Lead", "job", "me", time.Second)
	call("Leader", "job")
	debt := ledger.Debt{Units: 1}
	debt.Account, debt.WindowStart = claim.Account, future
	call("PutDebts", policy.Instant(0), future, []ledger.Debt{debt})
	call("PositionsRestoredIn", counter.AllBuckets())
	call("Join", counter.Member{Job: "job", Name: "me", Now: future, Life: time.Second, Renew: true})
	// A take on credit moves the account's position on, and a repair then writes it.
	history := creditHistory(t, "{quota: 0/day}")
	check(t, history.AddGrant(grant("pack", 100, future, policy.Forever)))
	onCredit := claimAt(history, future, 1)
	call("Take", counter.Take{Claims: []counter.Claim{onCredit}})
	call("ReadPositions", []ledger.Account{onCredit.Account})
	stored, err := r.ReadPositions(ctx, []ledger.Account{onCredit.Account})
	check(t, err)
	call("PutPositions", []counter.PositionPut{{Read: stored[0], Next: stored[0].Position, Seal: true}})
	want(t, "unproven", take(t, r, quota("acme", 1000, 1)).Unproven, false)

	for method := range reflect.TypeOf(r).Methods() {
		takesContext := method.Type.NumIn() > 1 && method.Type.In(1) == reflect.TypeFor[context.Context]()
		if takesContext && !slices.Contains(called, method.Name) {
			t.Errorf("call %s here, so that the manual's ACL is known to allow it", method.Name)
		}
	}
}

func TestEverythingWorksUnderTheManualsACL(t *testing.T) {
	t.Parallel()
	for name, start := range topologies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, all := start(t)
			url = strings.Replace(url, "://", "://"+user, 1)
			setUser(t, manualACL(t), all...)
			useEverything(t, open(t, url))
			for _, server := range all {
				// The client hides some refusals, so ask the server for them.
				want(t, "refusals", fmt.Sprint(server.Do("ACL", "LOG").Val()), "[]")
			}
			for _, rules := range [][]string{without(manualACL(t), "+info"), notDangerous} {
				setUser(t, rules, all...)
				useEverything(t, open(t, url))
			}
		})
	}
}

func TestCheckNamesAllThatAnACLLacks(t *testing.T) {
	t.Parallel()
	server, least := startRedis(t, nil), without(manualACL(t), optionalRules...)
	checkUnder := func(rules []string) error {
		setUser(t, rules, server)
		r, err := counter.New(counter.Config{URL: "redis://" + user + server.Addr()})
		check(t, err)
		defer r.Close()
		return r.Check(t.Context())
	}
	check(t, checkUnder(least))
	for _, rule := range least {
		if rule[0] == '+' || rule[0] == '~' {
			wantError(t, checkUnder(without(least, rule)), "lacks "+rule+";")
		}
	}
	wantError(t, checkUnder(without(least, "+zadd", "+evalsha", "+hset")), "lacks +evalsha +hset +zadd;")
}

func TestCheckNamesACommandThatIsRenamedAway(t *testing.T) {
	t.Parallel()
	wantError(t, open(t, startRedis(t, nil, `rename-command SCAN ""`).URL()).Check(t.Context()), "lacks +scan;")
}

// topologies start each kind of Redis, and return its URL and the servers that hold keys.
var topologies = map[string]func(*testing.T) (string, servers.RedisGroup){
	"one server": func(t *testing.T) (string, servers.RedisGroup) {
		server := startRedis(t, nil)
		return server.URL() + "/3", servers.RedisGroup{server}
	},
	"Sentinel": func(t *testing.T) (string, servers.RedisGroup) {
		group, err := servers.StartSentinel(t.TempDir())
		check(t, err)
		t.Cleanup(group.Kill)
		return "redis+sentinel://" + group.Watcher.Addr() + "/" + servers.SentinelMaster, servers.RedisGroup{group.Master, group.Replica}
	},
	"Cluster": startCluster,
}

func startCluster(t *testing.T) (string, servers.RedisGroup) {
	t.Helper()
	nodes, err := servers.StartRedisCluster(t.TempDir())
	check(t, err)
	t.Cleanup(nodes.Kill)
	return "redis+cluster://" + strings.Join(nodes.Addrs(), ","), nodes
}
