package adjustments

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/status"

	"quotaledger/billing"
	"quotaledger/internal/access"
	"quotaledger/internal/explain"
	"quotaledger/internal/inforce"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/recorder"
	"quotaledger/ledger/release"
	"quotaledger/ledger/release/projection"
	"quotaledger/policy"
	"quotaledger/reconcile/importer"
	v1 "quotaledger/schemas/quotaledger/v1"
	"quotaledger/test/ledgertest"
	"quotaledger/test/storetest"
)

const document = `
private: [phone]
meters:
  cost: {currency: USD, sum: [{meter: tokens, price: 1}]}
plans:
  pro:
    currency: USD
    fee: 100
    negotiable: {discount: 50%}
    limits:
      calls: {quota: 100/month, overage: {max: 100000, price: 0.50}}
      spend: {quota: 0/lifetime, meter: cost}
      texts: {quota: 10/month, meter: texts, per: [phone]}
`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// world is a recorded ledger in which acme has been on its plan since March 2026.
type world struct {
	t        *testing.T
	ann, bob context.Context
	topics   *kafka.Log
	log      *release.Log
	keys     release.Throwaway
	store    *clickhouse.Store
}

func newWorld(t *testing.T, config kafka.Config) *world {
	ctx := t.Context()
	w := &world{t: t, ann: access.WithActor(ctx, "ann"), bob: access.WithActor(ctx, "bob"), keys: must(release.ThrowawayKeys(t.TempDir())), store: ledgertest.Store(t)}
	w.topics = must(kafka.Open(ctx, config))
	t.Cleanup(w.topics.Close)
	w.log = must(release.NewLog(w.topics, w.keys.Trust))
	_, _, err := w.keys.PublishIfChanged(ctx, w.log, "policy.yaml", []byte(document))
	must(0, err)
	march := policy.InstantOf(time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC))
	must(0, w.log.PublishTenants(ctx, "", w.keys.Tenants, policy.InstantOf(time.Now()), policy.TenantRecord{Tenant: "acme", Plan: "pro", At: march}))
	r := must(recorder.New(ctx, recorder.Config{
		Kafka: w.topics.Config(), Store: w.store, Handlers: projection.Handlers(w.log, w.store), Linger: time.Millisecond, Log: slog.New(slog.DiscardHandler),
	}))
	var recording sync.WaitGroup
	recording.Go(func() { _ = r.Serve(ctx) })
	t.Cleanup(func() { recording.Wait(); r.Close() })
	return w
}

func sharedKafka(t *testing.T) kafka.Config {
	broker := storetest.Kafka(t)
	return kafka.Config{Brokers: broker.Brokers, Prefix: broker.Prefix, Partitions: 1}
}

// service stands for one process.
func (w *world) service(above map[string]string) *Service {
	history := policy.NewHistory(policy.PrivateKey{ID: "k", Secret: []byte("a secret for private attributes")})
	follower := must(w.log.Follow(history, release.FollowerOptions{}))
	w.t.Cleanup(follower.Close)
	must(0, follower.CatchUp(w.ann))
	return &Service{
		Biller: must(billing.New(billing.Config{Store: w.store, Kafka: w.topics.Config(), History: history, CatchUp: follower.CatchUp})),
		Store:  w.store, History: history, Follower: follower, Log: w.topics, Releases: w.log, Region: "default",
		Key: func() (release.Key, error) { return w.keys.Tenants, nil }, Approvals: must(NewApprovals(above, time.Hour)),
	}
}

// use imports calls of March 2026.
func (w *world) use(s *Service, id string, calls int) {
	im := importer.Importer{History: s.History, Ledger: w.store, Log: w.topics, Region: "default", Now: time.Now}
	file := fmt.Sprintf("id,time,tenant,meter,units\n%s,2026-03-10T09:00:00Z,acme,requests,%d\n", id, calls)
	must(im.Import(w.ann, strings.NewReader(file), "usage.csv", importer.Options{Actor: "ann"}))
}

// sql returns a query's rows, once the ledger has all that the log has.
func (w *world) sql(s *Service, query string) string {
	for len(must(s.awaitRecorders(w.ann))) > 0 {
		w.t.Log("waiting for the recorder")
	}
	rows := must(w.store.Query(w.ann, query))
	var lines []string
	for row, ok := rows.Next(); ok; row, ok = rows.Next() {
		lines = append(lines, strings.TrimSpace(fmt.Sprintln(row...)))
	}
	must(0, rows.Close())
	return strings.Join(lines, "; ")
}

func (w *world) want(got, want string) {
	w.t.Helper()
	if got != want {
		w.t.Errorf("\n got %s\nwant %s", got, want)
	}
}

// told is the field or the code of an error, or else an answer's status and what it does to bills.
func told(answer interface {
	GetStatus() string
	GetOutcome() *v1.Outcome
}, err error,
) string {
	if fault := fieldFault(err); fault != nil {
		return fault.Field
	} else if _, coded := status.FromError(err); !coded {
		return "unavailable: " + err.Error()
	} else if err != nil {
		return status.Code(err).String()
	}
	text := answer.GetStatus()
	if answer.GetOutcome().GetRepeat() {
		return text + " again"
	}
	for _, e := range answer.GetOutcome().GetEffects() {
		text += fmt.Sprintf(" %s>%s", e.GetBefore(), e.GetAfter())
	}
	return text
}

func credit(id, amount string) *v1.AdjustRequest {
	return &v1.AdjustRequest{Id: id, Reason: "why", Tenant: "acme", Amount: amount}
}

func voidOf(id string, ids ...string) *v1.VoidRequest {
	return &v1.VoidRequest{Id: id, Reason: "why", Tenant: "acme", Ids: ids}
}

func discountOf(id, percent string) *v1.DiscountRequest {
	return &v1.DiscountRequest{Id: id, Reason: "why", Tenant: "acme", Discount: percent}
}

func approval(id string) *v1.ApproveRequest {
	return &v1.ApproveRequest{Id: id, Tenant: "acme", Reason: "agreed"}
}

func TestAnIDIsOneWriteAcrossKindsAndProcesses(t *testing.T) {
	t.Parallel()
	w := newWorld(t, sharedKafka(t))
	s, other := w.service(nil), w.service(nil)
	var enforced []string
	s.InForce = func(_ context.Context, write inforce.Write) string {
		enforced = append(enforced, fmt.Sprint(write.Backdated))
		return ""
	}
	w.use(s, "row", 300)

	topUp := &v1.AdjustRequest{Id: "top-up", Reason: "why", Tenant: "acme", Limit: "texts", Subject: map[string]string{"phone": "555"}, Grant: "5"}
	grant := &v1.AdjustRequest{Id: "order", Reason: "why", Tenant: "acme", Limit: "calls", Grant: "50", At: "2026-03-01", ExpiresAt: "never", Paid: "20"}
	restatement := &v1.RestateRequest{Id: "again", Reason: "why", Tenant: "acme", From: "2026-03-01"}
	w.want(told(s.Adjust(w.ann, topUp)), "recorded")
	w.want(told(other.Adjust(w.bob, topUp)), "recorded again")
	w.want(told(s.Adjust(w.ann, grant)), "recorded 200.00>195.00")
	w.want(told(other.Adjust(w.bob, grant)), "recorded again")
	w.want(told(s.Void(w.ann, voidOf("refund", "order"))), "recorded 195.00>200.00")
	w.want(told(s.Void(w.ann, voidOf("test", "row"))), "recorded 200.00>100.00")
	w.want(told(s.Restate(w.ann, restatement)), "recorded")
	w.want(told(other.Restate(w.bob, restatement)), "recorded again")
	w.want(fmt.Sprint(enforced), "[false true true true true]")

	// The repeat of a void leaves alone the corrected row that has taken the id.
	w.use(s, "row", 120)
	w.want(told(other.Void(w.bob, voidOf("test", "row"))), "recorded again")
	march := discountOf("deal", "10%")
	march.At, march.ExpiresAt = "2026-03-01", "2026-04-01"
	w.want(told(s.GiveDiscount(w.ann, march)), "recorded 110.00>99.00")
	w.want(told(other.GiveDiscount(w.bob, march)), "recorded again")

	for _, id := range []string{"top-up", "order", "test", "again", "deal"} {
		w.want(told(other.Adjust(w.bob, credit(id, "-1"))), "AlreadyExists")
	}
	grant.Id = "deal"
	w.want(told(other.Adjust(w.bob, grant)), "AlreadyExists")
	w.want(told(other.Void(w.bob, voidOf("top-up", "order"))), "AlreadyExists")
	w.want(told(other.Void(w.bob, voidOf("test", "order"))), "AlreadyExists")
	w.want(told(other.GiveDiscount(w.bob, discountOf("order", "5%"))), "AlreadyExists")
	w.want(told(other.GiveDiscount(w.bob, discountOf("deal", "5%"))), "AlreadyExists")

	// Of two discounts with one id at the same time, one counts.
	var raced [2]string
	var racers sync.WaitGroup
	for i, process := range []*Service{s, other} {
		racers.Go(func() {
			_, err := process.GiveDiscount(w.ann, discountOf("race", fmt.Sprint(i+1, "%")))
			raced[i] = status.Code(err).String()
		})
	}
	racers.Wait()
	w.want(fmt.Sprint(slices.Sorted(slices.Values(raced[:]))), "[AlreadyExists OK]")
	w.want(w.sql(s, `SELECT count() FROM tenants WHERE discount_id = 'race'`), "1")
	w.want(w.sql(s, `SELECT id, kind, status, actor FROM writes ORDER BY asked_at`),
		"refund void recorded ann; test void recorded ann; again restatement recorded ann; deal discount recorded ann; race discount recorded ann")

	var list []string
	for page := (&v1.ListRequest{Tenant: "acme", PageSize: 2}); ; {
		answer := must(s.ListAdjustments(w.ann, page))
		for _, a := range answer.GetAdjustments() {
			list = append(list, fmt.Sprintf("%s %s %s %s %.2s", a.GetId(), a.GetKind(), a.GetGrant(), a.GetPaid(), a.GetSubject()["phone"]))
		}
		if page.After = answer.GetNext(); page.GetAfter() == "" {
			break
		}
	}
	w.want(strings.Join(list, "; "), "order lasting grant 50 20.00 ; order voided grant -50 -20.00 ; top-up grant 5  k:")
	for id, want := range map[string]string{"order": "voided grant", "top-up": "5 units to texts", "deal": "a discount of 10%", "test": `the rows "row"`, "row": "usage.csv"} {
		if lines := fmt.Sprint(must(explain.Named(w.ann, w.store, "acme", id, true)).Lines()); !strings.Contains(lines, want) || !strings.Contains(lines, `by "ann"`) {
			t.Errorf("explain %s lacks %q or its actor: %s", id, want, lines)
		}
	}

	for from, warned := range map[string]bool{"2026-03-01": true, "2026-03-01T00:00:00+09:00": false} {
		done := must(s.Restate(w.ann, &v1.RestateRequest{Id: "prices", Reason: "why", All: true, From: from, Release: 1, DryRun: true}))
		if strings.Contains(fmt.Sprint(done.GetOutcome().GetWarnings()), "UTC for all tenants") != warned {
			t.Errorf("from %s: %q", from, done.GetOutcome().GetWarnings())
		}
	}

	// A write with no tenant is found with or without one.
	must(s.Restate(w.ann, &v1.RestateRequest{Id: "everyone", Reason: "why", All: true}))
	w.want(w.sql(s, `SELECT status FROM writes WHERE id = 'everyone'`), "recorded")
	for _, tenant := range []string{"", "acme"} {
		w.want(must(explain.Named(w.ann, w.store, tenant, "everyone", true)).Lines()[0].Text, `"everyone", of the kind restatement, is recorded: a restatement of all tenants`)
	}

	early := discountOf("early", "5%")
	early.At, early.DryRun = "2026-03-01", true
	short := must(s.GiveDiscount(w.ann, early))
	if !strings.HasSuffix(short.GetDescription(), `when "race" takes its place`) || !strings.Contains(fmt.Sprint(short.GetOutcome().GetWarnings()), "lasts only until") {
		t.Errorf("a discount that is cut short: %v", short)
	}
	actor, reason := other.Follower.Author(other.History.Records("acme")[1])
	w.want(actor+": "+reason, "ann: why")
}

func TestAGiftAboveTheAmountWaitsForASecondPerson(t *testing.T) {
	t.Parallel()
	w := newWorld(t, sharedKafka(t))
	above := map[string]string{"USD": "50", "units": "100"}
	s, other := w.service(above), w.service(above)
	w.use(s, "row", 300)

	type adjust = v1.AdjustRequest
	phone := map[string]string{"phone": "555"}
	for _, c := range []struct {
		request *adjust
		worth   string
	}{
		{&adjust{Amount: "-50"}, ""},
		{&adjust{Amount: "-50.01"}, "50.01 USD"},
		{&adjust{Limit: "spend", Grant: "9000", Paid: "9000", ExpiresAt: "never"}, ""},
		{&adjust{Limit: "spend", Grant: "9060", Paid: "9000", ExpiresAt: "never", At: "2100-01-01"}, "60.00 USD"},
		{&adjust{Limit: "calls", Grant: "500", ExpiresAt: "never", At: "2026-03-01"}, "250.00 USD"},
		{&adjust{Limit: "calls", Grant: "102"}, "51.00 USD"},
		{&adjust{Limit: "calls", Grant: "9000", At: "2026-04-10"}, ""},
		{&adjust{Limit: "calls", Usage: "-200", At: "2026-03-10T10:00:00Z"}, "100.00 USD"},
		{&adjust{Limit: "texts", Subject: phone, Grant: "101"}, "101 units"},
	} {
		c.request.Id, c.request.Reason, c.request.Tenant, c.request.DryRun = "try", "why", "acme", true
		answer := must(s.Adjust(w.ann, c.request))
		if waits := answer.GetStatus() == pending; waits != (c.worth != "") || !strings.Contains(fmt.Sprint(answer.GetNotes()), c.worth) {
			t.Errorf("%v is %s, and should give away %q: %s", c.request, answer.GetStatus(), c.worth, answer.GetNotes())
		}
	}

	reset := func(limit string, room int64) string {
		return s.Approvals.ExceededByReset(s.History, policy.Control{Kind: policy.Reset, Tenant: "acme", Limit: limit, Units: room, At: s.now()})
	}
	w.want(reset("texts", 101), "101 units")
	w.want(reset("texts", 100), "")
	w.want(reset("calls", 9000), "") // That room is billed as overage.

	w.want(told(s.Adjust(w.ann, credit("sorry", "-60"))), "pending 100.00>40.00")
	w.want(told(other.Adjust(w.bob, credit("sorry", "-60"))), "pending again")
	w.want(told(other.Adjust(w.ann, credit("sorry", "-6"))), "AlreadyExists")
	w.want(told(s.Void(w.ann, voidOf("test", "row"))), "pending 200.00>100.00")
	// A year of 5% off a fee of 100 is more than 50, although no bill so far shows it.
	w.want(told(s.GiveDiscount(w.ann, discountOf("deal", "5%")))[:7], "pending")
	w.want(told(s.Adjust(w.ann, &adjust{Id: "texts", Reason: "why", Tenant: "acme", Limit: "texts", Subject: phone, Grant: "500"})), "pending")
	if record := s.Follower.Write("acme", "texts"); strings.Contains(string(record.GetRequest()), "\x03555") {
		t.Errorf("a private value is on the topic: %v", record)
	}
	w.want(w.sql(s, `SELECT (SELECT count() FROM adjustments) + (SELECT count() FROM entries WHERE kind = 'void') + (SELECT countIf(discount_id != '') FROM tenants)`), "0")

	w.want(told(s.Approve(w.ann, approval("sorry"))), "PermissionDenied")
	w.want(told(s.Approve(w.bob, approval("unknown"))), "NotFound")
	dry := approval("sorry")
	dry.DryRun = true
	w.want(told(other.Approve(w.bob, dry)), "pending 100.00>40.00")
	var racers sync.WaitGroup
	for _, process := range []*Service{s, other} {
		racers.Go(func() { w.want(told(process.Approve(w.bob, approval("sorry")))[:8], "recorded") })
	}
	racers.Wait()
	w.want(told(s.Adjust(w.ann, credit("sorry", "-60"))), "recorded again")
	w.want(w.sql(s, `SELECT id, toString(amount), actor FROM adjustments`), "sorry -60 ann, approved by bob")

	// An approval that is cut short once it is on record is finished by a repeat of either call.
	cut := &attempt{service: other, write: write{tenant: "acme", id: "test"}, record: other.Follower.Write("acme", "test"), approver: "bob", approverReason: "agreed"}
	must(0, cut.decide(w.bob, begun))
	w.want(told(s.Void(w.ann, voidOf("test", "row"))), "recorded 200.00>100.00")
	w.want(told(s.Approve(w.bob, approval("test"))), "recorded again")
	w.want(fmt.Sprint(must(s.Approve(access.WithActor(w.bob, "cy"), approval("test"))).GetOutcome().GetWarnings()),
		`[bob has approved "test" already, and that decision stands]`)
	lines := fmt.Sprint(must(explain.Named(w.ann, w.store, "acme", "sorry", true)).Lines())
	if strings.Count(lines, "{Write") != 1 || !strings.Contains(lines, "as the entry") {
		t.Errorf("an approved credit is explained as %s", lines)
	}

	reject := approval("deal")
	reject.Reject = true
	w.want(told(other.Approve(w.bob, reject)), "rejected")
	w.want(told(s.Approve(w.bob, approval("deal"))), "Aborted")
	w.want(told(s.GiveDiscount(w.ann, discountOf("deal", "5%"))), "Aborted")

	// A new process reads the same from the log as the view has.
	late := w.service(above)
	var list []string
	for _, a := range must(late.ListApprovals(w.bob, &v1.ListRequest{})).GetApprovals() {
		list = append(list, strings.TrimSpace(fmt.Sprintln(a.GetId(), a.GetStatus(), a.GetActor(), a.GetApprover())))
	}
	w.want(strings.Join(list, "; "), "sorry recorded ann bob; test recorded ann bob; deal rejected ann bob; texts pending ann")
	w.want(w.sql(s, `SELECT id, status, actor, approver FROM approvals ORDER BY asked_at`), strings.Join(list, "; "))
	late.Now = func() time.Time { return time.Now().Add(time.Hour) }
	w.want(told(late.Approve(w.bob, approval("texts"))), "Aborted")
	w.want(told(s.Approve(w.bob, approval("texts"))), "recorded")
}

func TestACreditNamesItsPeriodAndWarnsOfATotalBelowZero(t *testing.T) {
	t.Parallel()
	w := newWorld(t, sharedKafka(t))
	s := w.service(map[string]string{"USD": "80"})
	tokyo := policy.TenantRecord{Tenant: "kite", Plan: "pro", Timezone: "Asia/Tokyo", At: policy.InstantOf(time.Date(2026, 2, 28, 15, 0, 0, 0, time.UTC))}
	must(0, w.log.PublishTenants(w.ann, "", w.keys.Tenants, s.now(), tokyo))
	const april = "the period from 1 Apr 2026 to 30 Apr 2026"
	belowZero := func(total string) string {
		return fmt.Sprintf(` [this leaves tenant "kite" with a total below 0, of %s USD, for %s]`, total, april)
	}
	adjust := func(id, amount string, dryRun bool) string {
		w.sql(s, `SELECT 1`)
		answer, err := s.Adjust(w.ann, &v1.AdjustRequest{Id: id, Reason: "why", Tenant: "kite", Amount: amount, At: "2026-04-01", DryRun: dryRun})
		ofLag := func(warning string) bool { return strings.Contains(warning, "recorder") }
		return fmt.Sprint(told(answer, err), " ", slices.DeleteFunc(answer.GetOutcome().GetWarnings(), ofLag))
	}
	w.want(adjust("second", "-80", true), "recorded 100.00>20.00 []")
	w.want(adjust("first", "-80", false), "recorded 100.00>20.00 []")
	w.want(adjust("all", "-20", true), "recorded 20.00>0.00 []")
	w.want(adjust("second", "-80", false), "recorded 20.00>-60.00"+belowZero("-60.00"))
	w.want(adjust("debit", "10", true), "recorded -60.00>-50.00 []")
	w.want(adjust("large", "-5000", false), "pending -60.00>-5060.00"+belowZero("-5060.00"))
	w.want(must(s.ListApprovals(w.bob, &v1.ListRequest{})).GetApprovals()[0].GetDescription(), "a credit of 5000.00 USD, for "+april)
}

func TestPeopleWithTheLongestNamesCanApprove(t *testing.T) {
	t.Parallel()
	w := newWorld(t, sharedKafka(t))
	s := w.service(map[string]string{"USD": "1"})
	ann, bob := access.WithActor(w.ann, strings.Repeat("a", 256)), access.WithActor(w.bob, strings.Repeat("b", 256))
	w.want(told(s.Adjust(ann, credit("sorry", "-60"))), "pending 100.00>40.00")
	w.want(told(s.Approve(bob, approval("sorry"))), "recorded 100.00>40.00")
	w.want(told(s.Adjust(ann, &v1.AdjustRequest{Id: "gift", Reason: "why", Tenant: "acme", Limit: "spend", Grant: "5", ExpiresAt: "never"})), "pending")
	w.want(told(s.Approve(bob, approval("gift"))), "recorded")
}

func TestEveryRefusalHasAFieldOrAStatusUntilKafkaIsDown(t *testing.T) {
	t.Parallel()
	broker := storetest.PrivateKafka(t)
	w := newWorld(t, kafka.Config{Brokers: broker.Brokers, Prefix: broker.Prefix, Partitions: 1})
	s := w.service(nil)
	type adjust = v1.AdjustRequest
	for want, requests := range map[string][]*adjust{
		"tenant":     {{Tenant: "acne", Amount: "1"}, {Tenant: "acne", Limit: "calls", Grant: "1"}},
		"grant":      {{}, {Limit: "calls", Grant: "1.5"}, {Limit: "calls", Grant: "0"}, {Limit: "calls", Grant: "9223372036854775807"}},
		"amount":     {{Amount: "0"}, {Amount: "1 EUR"}, {Amount: "0.001"}, {Amount: "1000000000000000000"}},
		"limit":      {{Limit: "cals", Usage: "1"}, {Limit: "calls", Amount: "1"}},
		"subject":    {{Limit: "texts", Usage: "1"}, {Limit: "calls", Usage: "1", Subject: map[string]string{"app": "x"}}},
		"at":         {{Amount: "1", At: "2100-01-01"}, {Amount: "1", At: "soon"}},
		"expires_at": {{Limit: "calls", Grant: "1", ExpiresAt: "2020-01-01"}},
		"paid":       {{Limit: "calls", Grant: "1", Paid: "1"}, {Limit: "calls", Grant: "1", Paid: "-1", ExpiresAt: "never"}},
		"Aborted":    {{Limit: "calls", Usage: "-1"}},
	} {
		for _, r := range requests {
			if r.Id, r.Reason = "x", "why"; r.GetTenant() == "" {
				r.Tenant = "acme"
			}
			w.want(told(s.Adjust(w.ann, r)), want)
		}
	}
	w.want(told(s.Void(w.ann, voidOf("", "row"))), "id")
	w.want(told(s.Void(w.ann, voidOf("x"))), "ids")
	w.want(told(s.Void(w.ann, voidOf("x", "row"))), "NotFound")
	w.want(told(s.Void(w.ann, &v1.VoidRequest{Id: "x", Reason: "why", Imports: []string{"typo"}})), "NotFound")
	w.want(told(s.GiveDiscount(w.ann, discountOf("x", "60%"))), "discount")
	type restate = v1.RestateRequest
	for want, r := range map[string]*restate{
		"from": {Tenant: "acme", From: "2100-01-01"}, "to": {All: true, From: "2026-03-02", To: "2026-03-01"},
		"release": {Tenant: "acme", From: "2026-03-01", Release: 9}, "NotFound": {Tenant: "acne", From: "2026-03-01"},
	} {
		r.Id, r.Reason = "x", "why"
		w.want(told(s.Restate(w.ann, r)), want)
	}

	// None of those has taken the id, and nor does a write that Kafka misses.
	broker.Stop()
	if got := told(s.Adjust(w.ann, credit("x", "-1"))); !strings.HasPrefix(got, "unavailable: cannot read the tenant records from Kafka") {
		t.Errorf("with Kafka down: %s", got)
	}
	broker.Start()
	for deadline := time.Now().Add(2 * time.Minute); ; {
		got := told(s.Adjust(w.ann, credit("x", "-1")))
		if !strings.HasPrefix(got, "unavailable") || time.Now().After(deadline) {
			w.want(got[:8], "recorded")
			break
		}
	}
}
