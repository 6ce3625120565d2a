package controls

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quotaledger/internal/access"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/release"
	"quotaledger/ledger/release/projection"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	v1 "quotaledger/schemas/quotaledger/v1"
	"quotaledger/test/ledgertest"
	"quotaledger/test/storetest"
)

const document = `
private: [phone]
meters: {cost: {currency: USD, sum: [{meter: tokens, price: 0.01}]}}
shared: {all: {rate: 9/second}}
plans:
  p:
    limits:
      burst: {rate: 10/second}
      daily: {quota: 100/day, per: [phone], adjustable: {max: 500}}
      calls: {quota: 100/month, overage: {max: 50, price: 1}, adjustable: {max: 500}}
      spend: {quota: 1.00/month, meter: cost, excess: bill, adjustable: {max: 10.00, by: tenant}}
    currency: USD
  tight: {extends: p, limits: {calls: {adjustable: {max: 350}}, burst: null}}
tenants: {acme: {plan: p}, globex: {plan: p}}
`

type values = map[string]string

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// world is a log with one release, and a clock that stands an hour back until a test moves it.
type world struct {
	t      *testing.T
	ctx    context.Context
	topics *kafka.Log
	log    *release.Log
	keys   release.Throwaway
	now    policy.Instant
}

func newWorld(t *testing.T) *world { return worldOn(t, storetest.Kafka(t)) }

func worldOn(t *testing.T, broker *storetest.KafkaStore) *world {
	w := &world{t: t, ctx: access.WithActor(t.Context(), "ann"), keys: must(release.ThrowawayKeys(t.TempDir())), now: policy.InstantOf(time.Now().Add(-time.Hour))}
	w.topics = must(kafka.Open(w.ctx, kafka.Config{Brokers: broker.Brokers, Prefix: broker.Prefix}))
	t.Cleanup(w.topics.Close)
	w.log = must(release.NewLog(w.topics, w.keys.Trust))
	now := policy.InstantOf(time.Now())
	proposal := must(release.Propose(nil, release.Draft{Document: []byte(document), Reason: "why", Effective: now}, w.keys.Author, now))
	must(proposal.Approve(w.keys.Trust, w.keys.Approver, now))
	must(w.log.Publish(w.ctx, proposal, now))
	return w
}

// service stands for one process, which keeps what it has read in dir unless that is empty.
func (w *world) service(dir string) *Service {
	history := policy.NewHistory(policy.PrivateKey{ID: "k", Secret: []byte("a secret for private attributes")})
	follower := must(w.log.Follow(history, release.FollowerOptions{Dir: dir}))
	w.t.Cleanup(follower.Close)
	return &Service{
		History: history, Follower: follower, Log: w.log,
		Key: func() (release.Key, error) { return w.keys.Tenants, nil }, Now: func() policy.Instant { return w.now },
	}
}

// outcome is the field that an error names, or else its code.
func outcome[T any](_ T, err error) string {
	if fault, ok := errors.AsType[*policy.FieldError](err); ok {
		return fault.Field
	}
	return status.Code(err).String()
}

func (w *world) want(what string, got, want any) {
	w.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		w.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestEveryWrongFieldIsNamedAndWritesNothing(t *testing.T) {
	w := newWorld(t)
	s := w.service("")
	type override = v1.OverrideRequest
	for i, c := range []struct {
		want  string
		spoil func(*override)
	}{
		{"OK", func(r *override) { r.DryRun = true }},
		{"id", func(r *override) { r.Id = " " }},
		{"reason", func(r *override) { r.Reason = "" }},
		{"tenant", func(r *override) { r.Tenant = "" }},
		{"tenant", func(r *override) { r.Tenant = "nobody" }},
		{"limit", func(r *override) { r.Limit = "dayly" }},
		{"limit", func(r *override) { r.Limit = "all" }},
		{"subject", func(r *override) { r.Subject = values{"app": "web"} }},
		{"subject", func(r *override) { r.Limit = "burst" }},
		{"value", func(r *override) { r.Value = "501" }},
		{"value", func(r *override) { r.Value = "-1" }},
		{"value", func(r *override) { r.Value = "010" }},
		{"value", func(r *override) { r.Value = "" }},
		{"value", func(r *override) { r.Limit, r.Subject, r.Value = "burst", nil, "11" }},
		{"expires_at", func(r *override) { r.ExpiresAt = "2020-01-01" }},
		{"expires_at", func(r *override) { r.ExpiresAt = "soon" }},
		{"expires_at", func(r *override) { r.ExpiresAt = "-2h" }},
		{"expires_at", func(r *override) { r.ExpiresAt = "2000000h" }},
	} {
		r := &override{Id: "o", Reason: "why", Tenant: "acme", Limit: "daily", Subject: values{"phone": "555"}, Value: "500"}
		c.spoil(r)
		w.want(fmt.Sprint("override ", i), outcome(s.SetOverride(w.ctx, r)), c.want)
	}
	nine := values{}
	for i := range 9 {
		nine[fmt.Sprint("k", i)] = "v"
	}
	for _, c := range []struct {
		want  string
		match values
	}{
		{"match", nil}, {"match", nine}, {"match", values{"": "x"}}, {"match.app", values{"app": ""}}, {"match.tenant", values{"tenant": "acme"}},
		{"match.path", values{"path": "/"}}, {"match.ip", values{"ip": strings.Repeat("1", 1025)}},
	} {
		w.want("a block", outcome(s.SetBlock(w.ctx, &v1.BlockRequest{Id: "b", Reason: "why", Match: c.match})), c.want)
	}
	reset := &v1.ResetRequest{Id: "r", Reason: "why", Tenant: "acme", Limit: "daily"}
	w.want("a reset of no account", outcome(s.ResetLimit(w.ctx, reset)), "subject")
	reset.Subject = values{"phone": "555"}
	support := access.WithCaller(w.ctx, &access.Caller{Name: "sam", Role: access.Support})
	w.want("a quota's reset by support", outcome(s.ResetLimit(support, reset)), codes.PermissionDenied)
	w.want("a quota's reset with no store to ask", outcome(s.ResetLimit(w.ctx, reset)), codes.Unknown)
	w.want("an end of nothing", outcome(s.EndBlock(w.ctx, &v1.EndRequest{Id: "b"})), codes.NotFound)
	w.want("a list for nobody", outcome(s.ListResets(w.ctx, &v1.ListRequest{Tenant: "nobody"})), "tenant")
	w.want("records", must(w.topics.End(w.ctx, kafka.Tenants)), 0)
	w.want("a rate's reset by support", outcome(s.ResetLimit(support, &v1.ResetRequest{Id: "r", Reason: "why", Tenant: "acme", Limit: "burst"})), codes.OK)
}

func TestOfProcessesThatRaceForAnIDOneWins(t *testing.T) {
	w := newWorld(t)
	outcomes := make([]string, 4)
	var racing sync.WaitGroup
	for i := range outcomes {
		s := w.service("")
		racing.Go(func() {
			outcomes[i] = outcome(s.SetBlock(w.ctx, &v1.BlockRequest{Id: "b", Reason: "why", Tenant: "acme", Match: values{"app": fmt.Sprint(i)}}))
		})
	}
	racing.Wait()
	w.want("the block", must(w.service("").ListBlocks(w.ctx, &v1.ListRequest{Tenant: "acme"})).GetBlocks()[0].GetMatch()["app"], slices.Index(outcomes, "OK"))
	slices.Sort(outcomes)
	w.want("outcomes", outcomes, "[AlreadyExists AlreadyExists AlreadyExists OK]")
}

func TestAWriteFailsWhileKafkaIsAwayAndCanBeRepeated(t *testing.T) {
	broker := storetest.PrivateKafka(t)
	w := worldOn(t, &broker.KafkaStore)
	s, block := w.service(""), &v1.BlockRequest{Id: "b", Reason: "why", Match: values{"app": "x"}}
	must(s.ListBlocks(w.ctx, &v1.ListRequest{}))
	broker.Stop()
	if _, err := s.SetBlock(w.ctx, block); err == nil || !strings.Contains(err.Error(), "Kafka") {
		t.Errorf("got %v", err)
	}
	broker.Start()
	for tries := 0; outcome(s.SetBlock(w.ctx, block)) != "OK" && tries < 20; tries++ {
		t.Log("Kafka is not back yet")
	}
	w.want("blocks", len(must(s.ListBlocks(w.ctx, &v1.ListRequest{})).GetBlocks()), 1)
}

func TestATenantHasRoomForSoManyOverrides(t *testing.T) {
	w := newWorld(t)
	s := w.service("")
	set := func(id, phone string) string {
		return outcome(s.SetOverride(w.ctx, &v1.OverrideRequest{Id: id, Reason: "why", Tenant: "acme", Limit: "daily", Subject: values{"phone": phone}, Value: "1"}))
	}
	for i := range mostInForce[policy.Override] - 1 {
		must(0, s.History.AddControl(policy.Control{
			Kind: policy.Override, Tenant: "acme", ID: fmt.Sprint(i), Limit: "daily", Subject: fmt.Sprint("phone=", i), At: 1, Expires: policy.Forever,
		}))
	}
	outcomes := make([]string, 3)
	var racing sync.WaitGroup
	for i := range outcomes {
		racing.Go(func() { outcomes[i] = set(fmt.Sprint("last-", i), fmt.Sprint(i)) })
	}
	racing.Wait()
	w.want("one that replaces another", set("again", fmt.Sprint(slices.Index(outcomes, "OK"))), "OK")
	slices.Sort(outcomes)
	w.want("for the last place", outcomes, "[OK tenant tenant]")
	must(s.EndOverride(w.ctx, &v1.EndRequest{Id: "again"}))
	w.want("after an end", set("next", "9"), "OK")
}

func TestAControlsLifeIsTheSameInAnswersInTheViewsAndOnDisk(t *testing.T) {
	w, dir := newWorld(t), t.TempDir()
	s := w.service(dir)
	override := func(tenant, id, value, expires string) (*v1.Override, error) {
		w.now++
		return s.SetOverride(w.ctx, &v1.OverrideRequest{
			Id: id, Reason: "why", Tenant: tenant, Limit: "daily", Subject: values{"phone": "555"}, Value: value, ExpiresAt: expires,
		})
	}
	soon := w.now.Add(time.Minute).String()
	first := must(override("acme", "expires", "1", soon))
	w.want("with no ledger to ask", first.GetOutcome().GetWarnings(), "[the ledger cannot say whether every enforcer is new enough to obey: no ClickHouse is configured]")
	w.now = w.now.Add(2 * time.Minute)
	for _, id := range []string{"replaced", "ends", "stays"} {
		must(override("acme", id, "2", ""))
		if id == "ends" {
			must(override("globex", id, "2", ""))
			w.want("an id of two tenants", outcome(s.EndOverride(w.ctx, &v1.EndRequest{Id: id})), "tenant")
			w.want("a dry end", must(s.EndOverride(w.ctx, &v1.EndRequest{Id: id, Tenant: "globex", DryRun: true})).GetStatus(), ended)
			for i := range 2 {
				w.want("an end is a repeat", must(s.EndOverride(w.ctx, &v1.EndRequest{Id: id, Tenant: "acme", Reason: "enough"})).GetOutcome().GetRepeat(), i == 1)
			}
		}
	}
	w.want("a repeat after expiry", must(override("acme", "expires", "1", soon)).GetOutcome().GetRepeat(), true)
	w.want("a repeat after an end", must(override("acme", "ends", "2", "never")).GetStatus(), ended)
	w.want("another value", outcome(override("acme", "ends", "3", "")), codes.AlreadyExists)
	w.want("another expiry", outcome(override("acme", "expires", "1", "")), codes.AlreadyExists)
	// The loser of a race for an id is in the log too.
	loser, _ := s.History.Control("acme", policy.Override, "stays")
	loser.Units, loser.At = 77, loser.At+1
	must(s.publish(w.ctx, loser))
	block := &v1.BlockRequest{Id: "stays", Reason: "why", Match: values{"phone": "555", "method": "get"}}
	must(s.SetBlock(w.ctx, block))
	w.want("a block's repeat", must(s.SetBlock(w.ctx, block)).GetOutcome().GetRepeat(), true)

	var listed []string
	for r := (&v1.ListRequest{Tenant: "acme", PageSize: 3}); r.After != "" || listed == nil; {
		page := must(s.ListOverrides(w.ctx, r))
		for _, o := range page.GetOverrides() {
			listed = append(listed, strings.Join([]string{o.GetId(), o.GetValue(), o.GetStatus(), o.GetActor(), o.GetEndReason()}, " "))
		}
		r.After = page.GetNext()
	}
	w.want("the list", strings.Join(listed, ";"), "stays 2 in_force ann ;ends 2 ended ann enough;replaced 2 replaced ann ;expires 1 expired ann ")

	store := ledgertest.Store(t)
	client := must(w.topics.Config().NewClient(kgo.ConsumeTopics(w.topics.Config().Topic(kafka.Tenants))))
	defer client.Close()
	var records []*kgo.Record
	for end := must(w.topics.End(w.ctx, kafka.Tenants)); int64(len(records)) < end; {
		records = append(records, client.PollFetches(w.ctx).Records()...)
	}
	for _, r := range records {
		w.want("a phone number in the log", strings.Contains(string(r.Value), "phone=555") || strings.Contains(string(r.Value), "\x03555"), false)
	}
	for range 2 {
		must(0, projection.Handlers(w.log, store)[kafka.Tenants](w.ctx, records, func(_ *kgo.Record, err error) { t.Error(err) }))
	}
	var viewed []string
	must(0, store.Conn().QueryRow(w.ctx, `SELECT groupArray(line) FROM (
		SELECT concatWithSeparator(' ', id, toString(value), status, actor, end_reason) AS line FROM overrides WHERE tenant = 'acme' ORDER BY starts_at DESC)`).Scan(&viewed))
	w.want("the view", viewed, listed)

	restarted := w.service(dir).History
	var m policy.Match
	must(0, restarted.Match(&policy.Request{Tenant: "globex", Method: "GET", Attributes: values{"phone": "555"}}, w.now, &m))
	w.want("the block, without Kafka", restarted.BlockOf(&m, w.now), "stays")
	w.want("the overrides, without Kafka", restarted.Controls("acme"), s.History.Controls("acme"))
}

func TestAControlWaitsForEveryLiveEnforcerToSayThatItObeys(t *testing.T) {
	w := newWorld(t)
	s := w.service("")
	s.Ledger = ledgertest.Store(t)
	mark := func(enforcer string, seq uint64, kind ledgerv1.MarkerKind, features ledgerv1.Feature) {
		must(0, s.Ledger.Record(w.ctx, []clickhouse.Delivery{{SentAt: w.now.Time(), Entry: &ledgerv1.Entry{
			Stream: enforcer, Enforcer: enforcer, Seq: seq, TimeUs: int64(w.now),
			Body: &ledgerv1.Entry_Marker{Marker: &ledgerv1.Marker{Kind: kind, StreamKind: ledgerv1.StreamKind_STREAM_KIND_ENFORCER, Features: uint32(features)}},
		}}}))
	}
	said := func() string {
		block, err := s.SetBlock(w.ctx, &v1.BlockRequest{Id: "b", Reason: "why", Match: values{"app": "x"}, DryRun: true})
		return fmt.Sprint(status.Code(err), " ", status.Convert(err).Message(), block.GetOutcome().GetWarnings())
	}
	const forAll = "the block names no tenant, so it is for all tenants"
	const beat = ledgerv1.MarkerKind_MARKER_KIND_HEARTBEAT
	mark("new", 1, beat, ledgerv1.Feature_FEATURE_CONTROLS)
	mark("old", 1, beat, 0)
	w.want("beside an old one", said(), `FailedPrecondition nothing was written, since these enforcers have not said that they obey blocks: "old"; upgrade them, and the recorders[]`)
	w.now = w.now.Add(silentAfter)
	w.want("once it is silent", said(), `OK [these enforcers are silent, and are too old to obey if they still serve: "old" `+forAll+"]")
	mark("old", 2, ledgerv1.MarkerKind_MARKER_KIND_CLOSE, 0)
	w.want("once it has stopped", said(), "OK ["+forAll+"]")
}

func TestWithoutTheLedgerAResetTakesAProvenCountFromRedis(t *testing.T) {
	w := newWorld(t)
	s := w.service("")
	w.now = policy.InstantOf(time.Now())
	s.Counters = must(counter.New(counter.Config{URL: storetest.Redis(t).URL}))
	defer s.Counters.Close()
	reset := &v1.ResetRequest{Id: "r", Reason: "why", Tenant: "acme", Limit: "daily", Subject: values{"phone": "555"}}
	w.want("before a proof", outcome(s.ResetLimit(w.ctx, reset)), codes.Unknown)
	must(s.Counters.FinishProof(w.ctx, must(s.Counters.BeginProof(w.ctx, "token"))))

	var m policy.Match
	must(0, s.History.Match(&policy.Request{Tenant: "acme", Attributes: reset.Subject}, w.now, &m))
	a := m.Limits[slices.IndexFunc(m.Limits, func(a policy.Applied) bool { return a.Limit.Name == "daily" })]
	claim := counter.Claim{Kind: counter.Quota, Terms: a.Terms, Need: 42}
	claim.Tenant, claim.Limit, claim.Subject, claim.Window = "acme", "daily", a.Subject, a.Window
	must(s.Counters.Take(w.ctx, counter.Take{Claims: []counter.Claim{claim}}))
	w.want("the room", must(s.ResetLimit(w.ctx, reset)).GetRoom(), "42")
	w.want("a repeat", must(s.ResetLimit(w.ctx, reset)).GetOutcome().GetRepeat(), true)
}

func (w *world) wantIn(what string, got any, want string) {
	w.t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		w.t.Errorf("%s: %v lacks %q", what, got, want)
	}
}

func TestAnswersSayWhatAControlComesTo(t *testing.T) {
	w := newWorld(t)
	s := w.service("")
	w.now = policy.InstantOf(time.Now())
	override := func(limit, value string) *v1.Override {
		w.now++
		return must(s.SetOverride(w.ctx, &v1.OverrideRequest{Id: fmt.Sprint(int64(w.now)), Reason: "why", Tenant: "acme", Limit: limit, Value: value}))
	}
	reset := func(limit, subject string) []string {
		w.now++
		c := policy.Control{Kind: policy.Reset, Tenant: "acme", ID: fmt.Sprint(int64(w.now)), Limit: limit, Subject: subject, Units: 120, At: w.now}
		d := &draft{Control: must(s.History.CheckControl(c))}
		a, _ := s.History.Quota("acme", limit, w.now)
		s.warnOfRoom(d, a)
		must(0, s.History.AddControl(d.Control))
		return d.warnings
	}
	for _, c := range []struct{ limit, value, billed string }{
		{"spend", "3.00", "2.00 USD"}, {"spend", "1.00", ""}, {"calls", "400", "250"}, {"calls", "150", ""}, {"daily", "400", ""}, {"burst", "5", ""},
	} {
		answer := must(s.SetOverride(w.ctx, &v1.OverrideRequest{Id: "o", Reason: "why", Tenant: "globex", Limit: c.limit, Value: c.value, DryRun: true}))
		before, _, _ := strings.Cut(strings.Join(answer.GetOutcome().GetWarnings(), "\n"), " beyond the plan's cap is billed as overage")
		_, billed, _ := strings.Cut(before, "up to ")
		w.want("what is billed of "+c.limit+" at "+c.value, billed, c.billed)
	}
	w.want("a plain override", override("burst", "5").GetNote(), "")
	w.want("a free reset", reset("daily", "phone=a"), "[]")
	w.wantIn("an override for each account", override("daily", "10").GetOutcome().GetWarnings(), `the cap is 130 for "phone=a" until`)
	w.wantIn("a reset under it", reset("daily", "phone=b"), `the cap is 130 for "phone=b" until`)
	w.wantIn("a priced reset", reset("calls", ""), "billed as overage; to take usage off the bill and free that much room, use `adjust --usage`")
	w.want("0 after a reset", override("calls", "0").GetNote(), "")
	w.wantIn("a reset under 0", reset("calls", ""), "admits nothing")
	w.wantIn("500 after a reset", override("calls", "500").GetOutcome().GetWarnings(), "the cap is 620 until")

	w.now++
	must(0, s.History.AddRecord(policy.TenantRecord{Tenant: "acme", Plan: "tight", At: w.now}))
	listed := must(s.ListOverrides(w.ctx, &v1.ListRequest{Tenant: "acme"})).GetOverrides()
	w.wantIn("a clipped override", listed[0].GetNote(), "it counts only as 350, since the plan allows no more; a reset's room adds to it, so the cap is 470 until")
	w.want("a replaced override", listed[1].GetNote(), "")
	w.wantIn("an override of a limit that is gone", listed[3].GetNote(), "it does nothing")

	override("spend", "0.50")
	for value, want := range map[string]string{"0": `the budget "0" is 0`, "0.25": `adds to the budget "0.25", so the cap is 0.25000012 USD`, "0.75": "adds to the override"} {
		must(s.SetBudget(w.ctx, &v1.OverrideRequest{Id: value, Reason: "why", Tenant: "acme", Limit: "spend", Value: value}))
		w.wantIn("a reset under a budget of "+value, reset("spend", ""), want)
	}

	for value, warned := range map[string]bool{"203.0.113.0/24": true, "2001:db8::/32": true, "10.0.0.1-10.0.0.9": true, "10.0.0.1, 10.0.0.2": true, "10.0.0.1": false, "a/b": false} {
		block := must(s.SetBlock(w.ctx, &v1.BlockRequest{Id: "b", Reason: "why", Match: values{"ip": value}, DryRun: true}))
		w.want(value, strings.Contains(fmt.Sprint(block.GetOutcome().GetWarnings()), "whole values"), warned)
	}

	// The clock moves between a request's check and its signing.
	s.Now = func() policy.Instant { w.now++; return w.now }
	timed := &v1.BlockRequest{Id: "b", Reason: "why", Match: values{"app": "x"}, ExpiresAt: "2h"}
	block := must(s.SetBlock(w.ctx, timed))
	w.want("a length of time", block.GetExpiresAt().AsTime().Sub(block.GetAt().AsTime()), 2*time.Hour)
	w.now = w.now.Add(time.Hour)
	w.want("its repeat", must(s.SetBlock(w.ctx, timed)).GetOutcome().GetRepeat(), true)
	timed.ExpiresAt = "1h"
	w.want("another length", outcome(s.SetBlock(w.ctx, timed)), codes.AlreadyExists)
}
