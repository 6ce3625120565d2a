// Package billingsim runs the product's biller, rating, statements and restatements through months of a
// virtual clock, and holds their closes and adjustments equal to the bills of a naive model. One seed
// decides the policy, every event, and the order in which processes take their steps.
package billingsim

import (
	"context"
	"fmt"
	"hash/fnv"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	"quotaledger/test/billingsim/memory"
	"quotaledger/test/billingsim/model"
)

const (
	second = policy.Instant(time.Second / time.Microsecond)
	hour   = 3600 * second
	day    = 24 * hour

	grace  = time.Hour
	region = "default"
	// eventsPerSeed is how many times a seed picks something to happen.
	eventsPerSeed = 120
)

// origin is the earliest time of any usage or record. A leap day and changes of the clocks follow it.
var origin = policy.InstantOf(time.Date(2023, 12, 1, 0, 0, 0, 0, time.UTC))

// Options change how a seed runs.
type Options struct {
	// Trace, if set, gets every event.
	Trace io.Writer
	// ClickHouse, if set, is an empty, migrated store to use in place of memory. The seed is then shorter,
	// and its processes stop only at writes.
	ClickHouse *clickhouse.Store
}

// Failure is a rule that a seed broke.
type Failure struct {
	Seed         uint64
	Rule, Detail string
}

func (f *Failure) Error() string {
	return fmt.Sprintf("seed %d breaks %q: %s\nreplay it with: make sim-billing SEED=%d", f.Seed, f.Rule, f.Detail, f.Seed)
}

// world is one seed's state. Only one of its goroutines runs at a time.
type world struct {
	Options
	ctx    context.Context
	seed   uint64
	rng    *rand.Rand
	report Report
	// began is when the first release took effect.
	began, now, watermark policy.Instant

	// policy and tenants are the model's facts. They are written as things happen, and never read from the product.
	policy  *model.Policy
	tenants []*tenant
	// shapes has the shape that each quota usually has in this seed, and reshaping is the chance that a plan gives it another.
	shapes    map[string]model.Shape
	reshaping float64
	// worth is about the most that a unit costs on the money meter, in billionths. It is 0 in a seed without that meter.
	worth int64
	// rolling is the chance that a quota rolls over.
	rolling float64
	// granting is set in a seed with lasting grants.
	granting bool
	// long is set in a seed with quarters and years.
	long bool

	// written holds the releases, records, price corrections, grants and controls, in the order of the log. latest has them all.
	written []func(*policy.History) error
	latest  follower
	// unstored holds the inserts of those that no recorder has made yet.
	unstored []func()
	// streams are those with entries that no recorder has stored yet.
	streams []*stream
	tables  *memory.Ledger

	enforcers []*enforcer
	calls     []*call
	rows      []*row

	billers [2]*process
	// running are the processes that are in the middle of a close or a command.
	running []*process
	// turns counts the turns taken. Only the latest may emit.
	turns int
	// step counts the events, and the times that a process was let run.
	step int
	// writes counts the entries and the events that were written.
	writes int
	// comparedAt is writes plus the length of written, as of the last comparison with the model.
	comparedAt int
	// emitted has the id of each event.
	emitted map[string]bool
}

// tenant is the model's facts about one.
type tenant struct {
	model.Tenant
	name string
	// inUse is set once a writer of its records must take it to have usage or a close.
	inUse bool
}

// Run runs one seed. Its error is a *Failure.
func Run(ctx context.Context, seed uint64, options Options) (report Report, err error) {
	w := &world{Options: options, ctx: ctx, seed: seed, rng: rand.New(rand.NewPCG(seed, 0)), emitted: map[string]bool{}}
	w.report.Happened = map[string]int{}
	defer func() {
		if broken := recover(); broken != nil {
			err = w.failureOf(broken)
		}
		for _, p := range w.running {
			p.stop()
		}
		report = w.report
	}()
	w.begin()
	for _, do := range w.chooseEvents() {
		w.tick()
		w.control()
		do()
	}
	w.end()
	return report, nil
}

// chooseEvents lists what will happen. Each seed leaves some kinds out and doubles others. On ClickHouse, where
// a close takes a thousand times as long, it has a few of each kind.
func (w *world) chooseEvents() (events []func()) {
	var actions []func()
	for _, a := range []struct {
		weight int
		// always keeps it in every seed.
		always bool
		do     func()
	}{
		{10, true, w.passTime},
		{22, true, w.call},
		{3, false, w.retry},
		{3, false, w.settle},
		{3, false, w.importFile},
		{8, true, w.record},
		{3, false, w.follow},
		{5, false, w.changePlan},
		{1, false, w.visitPlan},
		{1, false, w.changeCalendar},
		{1, false, w.changeStatus},
		{2, false, w.giveDiscount},
		{2, false, w.release},
		{5, false, w.adjust},
		{4, true, w.grant},
		{1, false, w.voidGrant},
		{2, false, w.restate},
		{2, false, w.void},
		{7, true, w.wakeBiller},
		{10, true, w.resume},
		{3, false, w.stall},
		{3, false, w.crash},
		{3, true, w.compareAll},
	} {
		if w.ClickHouse != nil {
			a.weight = (a.weight + 3) / 4
		} else if !a.always {
			a.weight *= pick(w, 0, 1, 1, 1, 2)
		}
		for range a.weight {
			actions = append(actions, a.do)
		}
	}
	if w.ClickHouse != nil {
		w.rng.Shuffle(len(actions), func(i, j int) { actions[i], actions[j] = actions[j], actions[i] })
		return append([]func(){w.call, w.importFile, w.passTime}, actions...)
	}
	for range eventsPerSeed {
		events = append(events, pick(w, actions...))
	}
	return events
}

func (w *world) begin() {
	w.began = w.between(origin+40*day, origin+90*day)
	w.now, w.watermark = w.began, w.began
	w.tables = memory.New()
	w.latest = newFollower()
	w.firstRelease()
	for _, t := range w.tenants {
		if len(t.Records) == 0 && (w.policy.DefaultPlan == "" || w.chance(0.6)) {
			r := policy.TenantRecord{Plan: w.anyPlan(), At: w.between(w.now-20*day, w.now)}
			if w.chance(0.5) {
				r.Timezone, r.BillingDay = w.anyCalendar()
			}
			w.setTenant(t, r)
		}
	}
	for range 3 {
		w.enforcers = append(w.enforcers, w.newEnforcer())
	}
}

// end lets the last periods close, and compares them. Looking at everything afresh must then find nothing to do.
func (w *world) end() {
	w.tick()
	if w.now += w.between(10*day, 40*day); w.long {
		w.now += pick(w, 0, 90*day, 370*day)
	}
	w.compareAll()
	w.checkNothingIsLeft()
}

// tick gives each event a time of its own.
func (w *world) tick() {
	w.now += second
	w.step++
}

func (w *world) passTime() {
	w.now += w.between(0, pick(w, hour, 8*hour, 2*day, 9*day, 25*day))
	if w.chance(0.2) {
		// Just before a boundary, within the grace time, or just after that.
		end := policy.Instant(w.books(pick(w, w.tenants...)).MonthAt(model.Time(w.now)).End)
		w.now = max(w.now, end+pick(w, -2*second, -second, hour/2, hour))
	}
	if w.chance(0.9) {
		w.raiseWatermark()
	}
	w.trace("time passes")
}

// span holds every fact, and the end of every window that has begun.
func (w *world) span() model.Span {
	if w.long {
		return model.Span{Start: model.Time(origin - 400*day), End: model.Time(w.now + 430*day)}
	}
	return model.Span{Start: model.Time(origin), End: model.Time(w.now + 70*day)}
}

func (w *world) books(t *tenant) *model.Books { return t.Work(w.span()) }

func (w *world) tenant(name string) *tenant {
	for _, t := range w.tenants {
		if t.name == name {
			return t
		}
	}
	w.fail("Only tenants are billed", "there is no tenant %q", name)
	return nil
}

func pick[T any](w *world, choices ...T) T { return choices[w.rng.IntN(len(choices))] }

func (w *world) chance(p float64) bool { return w.rng.Float64() < p }

// upTo returns a number from 1 to most.
func (w *world) upTo(most int64) int64 { return 1 + w.rng.Int64N(most) }

// between returns a whole second.
func (w *world) between(from, to policy.Instant) policy.Instant {
	return from + policy.Instant(w.rng.Int64N(int64((to-from)/second)+1))*second
}

// past returns a time up to now, which is often one at which something changes for the tenant.
func (w *world) past(t *tenant) policy.Instant {
	at := w.between(max(origin, w.now-pick(w, hour, day, 8*day, 40*day, 100*day)), w.now)
	switch w.rng.IntN(8) {
	case 0:
		at = policy.Instant(w.books(t).MonthAt(model.Time(at)).Start)
	case 1:
		at = policy.Instant(w.books(t).TermsAt(model.Time(at)).Start)
	case 2:
		if len(t.Usage) > 0 {
			at = policy.Instant(pick(w, t.Usage...).At) + pick(w, -hour, 0, second, hour)
		}
	}
	return max(origin, min(at, w.now))
}

// happened counts an event of one of the Kinds.
func (w *world) happened(kind string) { w.report.Happened[kind]++ }

func (w *world) trace(format string, args ...any) {
	digest := fnv.New64a()
	_, _ = fmt.Fprint(digest, w.report.Digest, int64(w.now), format)
	w.report.Digest = digest.Sum64()
	if w.Trace != nil {
		_, _ = fmt.Fprintf(w.Trace, "%s  %s\n", w.now, fmt.Sprintf(format, args...))
	}
}

func (w *world) fail(rule, format string, args ...any) {
	panic(&Failure{w.seed, rule, fmt.Sprintf(format, args...)})
}

// failureOf takes what recover returned, on the goroutine that panicked.
func (w *world) failureOf(recovered any) *Failure {
	if failure, is := recovered.(*Failure); is {
		return failure
	}
	return &Failure{w.seed, "Nothing panics", fmt.Sprintf("%v\n%s", recovered, debug.Stack())}
}

func (w *world) must(err error) {
	if err != nil {
		w.fail("Nothing fails without a cause", "%v", err)
	}
}
