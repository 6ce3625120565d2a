package counter_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	"quotaledger/test/storetest"
)

func open(t testing.TB, url string) *counter.Redis {
	t.Helper()
	r, err := counter.Open(t.Context(), counter.Config{URL: url})
	check(t, err)
	t.Cleanup(func() { check(t, r.Close()) })
	return r
}

func openProven(t testing.TB, url string) *counter.Redis {
	t.Helper()
	r := open(t, url)
	check(t, counter.Assume(t.Context(), r))
	return r
}

// race sends 1,000 parallel takes for each tenant's quota of 50 through three clients.
func race(t *testing.T, url string, tenants ...string) {
	t.Helper()
	clients := []*counter.Redis{openProven(t, url), open(t, url), open(t, url)}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	admitted := make([]atomic.Int64, len(tenants))
	var racers sync.WaitGroup
	for i := range 1000 {
		for n, tenant := range tenants {
			racers.Go(func() {
				o, err := clients[i%3].Take(ctx, counter.Take{Claims: []counter.Claim{rate(counter.Bucket, tenant, 900, 1000*time.Hour), quota(tenant, 50, 1)}})
				if err != nil {
					t.Error(err)
				} else if o.Allowed {
					admitted[n].Add(1)
				}
			})
		}
	}
	racers.Wait()
	for n, tenant := range tenants {
		want(t, "allowed", admitted[n].Load(), 50)
		want(t, "used of the rate", take(t, clients[0], rate(counter.Bucket, tenant, 900, 1000*time.Hour)).Results[0].Used, 51)
	}
}

func TestRacingTakesAdmitExactlyTheCap(t *testing.T) { race(t, storetest.Redis(t).URL, "acme") }

// firstAnswer skips the takes that fail while a connection is made again.
func firstAnswer(t *testing.T, r *counter.Redis, claims ...counter.Claim) counter.Outcome {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		o, err := r.Take(t.Context(), counter.Take{Claims: claims})
		if err == nil || time.Now().After(deadline) {
			check(t, err)
			return o
		}
	}
}

func TestTheFirstTakeAfterALossIsUnproven(t *testing.T) {
	server := storetest.Redis(t)
	r := open(t, server.URL)
	for name, lose := range map[string]func(){"restart": server.Restart, "flush": func() { r.Client().FlushAll(t.Context()) }} {
		check(t, counter.Assume(t.Context(), r))
		want(t, "unproven before a "+name, take(t, r, quota("acme", 5, 1)).Unproven, false)
		lose()
		o := firstAnswer(t, r, quota("acme", 5, 1), rate(counter.Bucket, "acme", 5, time.Hour))
		if !o.Unproven || !o.Allowed || o.Results[0].Taken != 0 || o.Results[1].Taken != 1 {
			t.Errorf("after a %s: %+v", name, o)
		}
		pulse, err := r.Renew(t.Context(), counter.Renewal{Live: "s"})
		check(t, err)
		want(t, "proven by a renewal", pulse.Proven, false)
	}
}

func TestAFullQueueAsksForAProof(t *testing.T) {
	r := openProven(t, storetest.Redis(t).URL)
	r.UseQueueLimit("3")
	for i := range 5 {
		c := quota("acme", 5, 1)
		c.Subject = fmt.Sprint(i)
		want(t, "unproven", take(t, r, c).Unproven, i == 4)
	}
}

func TestNamesStayApartAndComeBackWhole(t *testing.T) {
	r := openProven(t, storetest.Redis(t).URL)
	names := []string{"", "a", "1:a", "a1:", "{a}", "}{", "a b\r\n", "é\x00*", "0:"}
	accounts := map[ledger.AccountWindow]bool{}
	var takes []counter.Take
	for _, tenant := range names {
		for _, limit := range names[:4] {
			for i, subject := range names {
				c := quota(tenant, 1, 1)
				c.Limit, c.Subject, c.Shadow, c.Window.Start = limit, subject, i == 3, policy.Instant(i%3)*500_000
				accounts[c.AccountWindow], takes = true, append(takes, counter.Take{Claims: []counter.Claim{c}})
			}
		}
	}
	for i, answer := range r.TakeEach(t.Context(), takes) {
		check(t, answer.Err)
		want(t, takes[i].Claims[0].String(), answer.Allowed, true)
	}
	check(t, r.Scan(t.Context(), func(found []ledger.AccountWindow) error {
		for _, a := range found {
			delete(accounts, a)
		}
		return nil
	}))
	want(t, "accounts that a scan missed", len(accounts), 0)
}

func TestEveryKeyOfATenantExpires(t *testing.T) {
	r := openProven(t, storetest.Redis(t).URL)
	daily := quota("acme", 5, 1)
	daily.Window.End = policy.InstantOf(time.Now().Add(time.Hour))
	claims := []counter.Claim{daily}
	for kind := counter.Bucket; kind <= counter.Slots; kind++ {
		claims = append(claims, rate(kind, "acme", 5, 1000*time.Hour))
	}
	for _, key := range []string{"a", "b"} {
		_, err := r.Take(t.Context(), counter.Take{Claims: claims, Key: key})
		check(t, err)
	}
	_, err := r.Settle(t.Context(), counter.Settlement{Ticket: "t"})
	check(t, err)
	_, err = r.Renew(t.Context(), counter.Renewal{Live: "s"})
	check(t, err)
	expiring := 0
	for _, key := range r.Client().Keys(t.Context(), "*").Val() {
		if r.Client().PTTL(t.Context(), key).Val() > 0 {
			expiring++
		} else if !strings.HasSuffix(key, "}m") && !strings.HasSuffix(key, "}a") && !strings.Contains(key, "{r}#") {
			t.Errorf("%s never expires, and is not a marker, a queue or the server's identity or count of writes", key)
		}
	}
	want(t, "keys with an expiry", expiring, len(claims)+2+1+3)
}

// The states of a link.
const (
	passing int32 = iota
	swallowing
	cutting
)

// link forwards connections to a server, and can lose its replies.
func link(t *testing.T, to string) (url string, state *atomic.Int32) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	state = new(atomic.Int32)
	forward := func(near net.Conn) {
		defer near.Close()
		far, err := new(net.Dialer).DialContext(t.Context(), "tcp", to)
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(far, near)
			_ = far.Close()
		}()
		for reply := make([]byte, 1<<16); ; {
			n, err := far.Read(reply)
			if err != nil || state.CompareAndSwap(cutting, passing) {
				return
			}
			if state.Load() == passing {
				_, _ = near.Write(reply[:n])
			}
		}
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go forward(near)
		}
	}()
	return "redis://" + listener.Addr().String(), state
}

func TestALostReplyIsNotRetriedAndTheDeadlineHolds(t *testing.T) {
	url, state := link(t, storetest.Redis(t).Addr)
	r := openProven(t, url)
	one := counter.Take{Claims: []counter.Claim{quota("acme", 9, 1)}}
	take(t, r, one.Claims...)

	state.Store(cutting)
	if _, err := r.Take(t.Context(), one); err == nil {
		t.Error("a take with no reply succeeded")
	}
	want(t, "used", firstAnswer(t, r, quota("acme", 9, 0)).Results[0].Used, 2)

	state.Store(swallowing)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := r.Take(ctx, one); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the caller's deadline", err)
	}
}

func TestOpenNamesTheServerButNeverThePassword(t *testing.T) {
	server := storetest.Redis(t)
	server.Stop()
	for url, message := range map[string]string{
		"redis://:hunter2@" + server.Addr:                          "cannot reach Redis at " + server.Addr,
		"redis+cluster://:hunter2@" + server.Addr:                  "cannot reach Redis at " + server.Addr,
		"redis+sentinel://:hunter2@" + server.Addr + "/main":       "cannot reach Redis at " + server.Addr,
		"redis+sentinel://:hunter2@" + server.Addr:                 "is not valid",
		"redis://:hunter2@" + server.Addr + "," + server.Addr:      "is not valid",
		"redis://:hunter2/x@" + server.Addr:                        "is not valid",
		"redis://:hunter2@" + server.Addr + "?max_retries=hunter2": "is not valid",
		"http://:hunter2@" + server.Addr:                           "is not valid",
		server.Addr:                                                "is not valid",
	} {
		_, err := counter.Open(t.Context(), counter.Config{URL: url})
		if err == nil || !strings.Contains(err.Error(), message) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", url, err, message)
		}
	}
}

func TestDueSealsInSeveralScriptsAndStopsAtItsLimit(t *testing.T) {
	r := openProven(t, storetest.Redis(t).URL)
	takes := make([]counter.Take, 300)
	for i := range takes {
		takes[i].Claims = []counter.Claim{quota(fmt.Sprint("tenant ", i%5), 9, 2)}
		takes[i].Claims[0].Subject = fmt.Sprint(i)
	}
	for _, answer := range r.TakeEach(t.Context(), takes) {
		check(t, answer.Err)
	}
	sealed := 0
	for _, expected := range []int{280, 300} {
		_, err := r.Due(t.Context(), counter.Due{ActiveBefore: policy.Forever, Limit: 280, Sealed: &sealed})
		check(t, err)
		want(t, "seals", sealed, expected)
	}
	states, err := r.Due(t.Context(), counter.Due{ActiveBefore: policy.Forever, SealedBefore: policy.Forever, Limit: 1000})
	check(t, err)
	want(t, "due", len(states), len(takes))
	for _, s := range states {
		if s.Stage != counter.Sealed || s.Base != 2 || s.Live != 0 {
			t.Fatalf("got %+v, want it sealed with a base of 2", s)
		}
	}
}

func TestSettlementsThatShareAScriptApplyEachTicketOnce(t *testing.T) {
	r := openProven(t, storetest.Redis(t).URL)
	c := quota("acme", 100, 50)
	changes := []counter.Change{{Claim: c, Units: -3, Epoch: take(t, r, c).Results[0].Epoch}}
	var applied atomic.Int64
	var callers sync.WaitGroup
	for i := range 30 {
		callers.Go(func() {
			first, err := r.Settle(t.Context(), counter.Settlement{Ticket: fmt.Sprint(i % 10), Tenant: "acme", Changes: changes})
			if first {
				applied.Add(1)
			}
			_, takeErr := r.Take(t.Context(), counter.Take{Claims: []counter.Claim{quota("acme", 100, 1)}})
			if err := errors.Join(err, takeErr); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	want(t, "tickets applied", applied.Load(), 10)
	want(t, "used", take(t, r, quota("acme", 100, 0)).Results[0].Used, 50-10*3+30)
}
