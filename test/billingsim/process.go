package billingsim

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/billing"
	"quotaledger/billing/books"
	"quotaledger/internal/balances"
	"quotaledger/internal/billingstore"
	"quotaledger/internal/restate"
	"quotaledger/ledger/event"
	"quotaledger/ledger/kafka"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

var (
	errCrashed = errors.New("the process crashed")
	errFenced  = errors.New("another biller took the turn")
)

// process is a biller or a command. It is a coroutine that stops before each call to a store, and after each
// write. There it may wait while anything else happens, or crash.
type process struct {
	*world
	*billing.Biller
	follower follower
	name     string
	credit   balances.Ledger

	next  func() (string, bool)
	stop  func()
	yield func(string) bool
	// at is the call at which it waits.
	at      string
	crashed bool
	// lastStep is the world's step when it last ran. disturbed is set once its work has waited for something else.
	lastStep  int
	disturbed bool
	// turnTaken is when it last took the turn.
	turnTaken policy.Instant
	// wrote, if set, is told of each entry that it writes.
	wrote func(*ledgerv1.Entry)
}

func (w *world) newProcess(name string) *process {
	p := &process{world: w, follower: newFollower(), name: name}
	w.catchUp(&p.follower)
	pageSize := 1000
	if w.ClickHouse == nil {
		pageSize = pick(w, 2, 7, pageSize)
	}
	var err error
	p.Biller, err = billing.New(billing.Config{
		Store: w.ClickHouse, History: p.follower.History, Grace: grace, PageSize: pageSize,
		Now: func() time.Time { return w.now.Time() }, Log: slog.New(slog.DiscardHandler),
		CatchUp: func(context.Context) error {
			err := p.pause("CatchUp")
			w.catchUp(&p.follower)
			return err
		},
	})
	w.must(err)
	billingstore.Replace(p.Biller, p.stores)
	return p
}

func (p *process) stores(s billingstore.Stores) billingstore.Stores {
	if p.ClickHouse == nil {
		s = p.tables.Stores(p.pause)
	}
	s.Books, p.credit = savingBooks{s.Books, p}, s.Credit
	s.Now = func(context.Context) (policy.Instant, error) { return p.now, nil }
	s.NewLog = func() restate.Log { return &entryLog{process: p} }
	s.OpenAdjusting = func(_ context.Context, _ *kafka.Log, tenant, _ string) (billingstore.Adjusting, error) {
		return &adjusting{process: p, tenant: tenant, seen: map[*ledgerv1.Entry]bool{}}, nil
	}
	s.TakeTurn = func(context.Context) (billingstore.Turn, error) {
		if err := p.pause("TakeTurn"); err != nil {
			return nil, err
		}
		p.turns, p.turnTaken = p.turns+1, p.now
		return turn{p, p.turns}, nil
	}
	return s
}

func (p *process) pause(at string) error {
	if p.crashed || !p.yield(at) {
		p.crashed = true
		return errCrashed
	}
	return nil
}

// start readies some work. It is an error for that to fail, unless by a crash or by another biller's turn.
func (p *process) start(work func() error) *process {
	p.at, p.lastStep, p.disturbed, p.running = "", p.step, false, append(p.running, p)
	p.next, p.stop = iter.Pull(func(yield func(string) bool) {
		defer func() {
			// Pull would pass the panic on without its stack.
			if broken := recover(); broken != nil {
				panic(p.failureOf(broken))
			}
		}()
		p.yield = yield
		switch err := work(); {
		case p.crashed:
		case errors.Is(err, errFenced):
			p.happened("biller fenced by another")
			p.trace("%s is fenced", p.name)
		default:
			p.must(err)
		}
	})
	return p
}

// run lets it make some calls, and reports whether it has more to do.
func (p *process) run(calls int) (more bool) {
	p.disturbed = p.disturbed || p.step != p.lastStep
	p.step++
	for more = true; more && calls > 0; calls-- {
		p.at, more = p.next()
	}
	if p.lastStep = p.step; more {
		p.trace("%s waits at %s", p.name, p.at)
	} else {
		p.trace("%s is done", p.name)
		p.forget()
	}
	return more
}

// manyCalls is more than any close or command makes.
const manyCalls = 1 << 20

func (p *process) finish() {
	if p.run(manyCalls) {
		p.fail("Everything ends", "%s has made %d calls", p.name, manyCalls)
	}
}

func (p *process) forget() {
	p.running = slices.DeleteFunc(p.running, func(other *process) bool { return other == p })
}

// proceed lets it run to its end, or for a while.
func (p *process) proceed() {
	if p.ClickHouse != nil {
		p.run(pick(p.world, manyCalls, int(p.upTo(4))))
		return
	}
	p.run(pick(p.world, manyCalls, int(p.upTo(8)), int(p.upTo(40))))
}

func (w *world) resume() {
	if len(w.running) > 0 {
		pick(w, w.running...).proceed()
	}
}

// crash kills a process, mostly at its next write.
func (w *world) crash() {
	if len(w.running) == 0 {
		w.wakeBiller()
	}
	if len(w.running) == 0 {
		return
	}
	if p := pick(w, w.running...); p.runTo(pick(w, p.at, "Append", "Close", "Emit", "Emitted", "SaveProgress")) {
		p.kill()
	}
}

// stall leaves a biller waiting just before it acts on what it has read.
func (w *world) stall() {
	if p := w.startClose(w.rng.IntN(len(w.billers))); p != nil {
		p.runTo(pick(w, "Append", "Close", "ChangedWindows", "Changes", "TakeTurn", "TakeTurn"))
	}
}

// runTo lets it run until it waits at a call, and reports false if it ends instead.
func (p *process) runTo(call string) bool {
	for p.at != call {
		if !p.run(1) {
			return false
		}
	}
	return true
}

func (p *process) kill() {
	p.trace("%s crashes at %s", p.name, p.at)
	if kind, atWrite := crashes[p.at]; atWrite {
		p.happened(kind)
	}
	p.stop()
	p.forget()
}

// crashes names the kind of a crash at each write.
var crashes = map[string]string{
	"Append": "crash between two entries", "Close": "crash with entries unrecorded", "Published": "crash after a price correction",
	"Emit": "crash before events", "Emitted": "crash after events", "SaveProgress": "crash before progress is saved",
}

func (w *world) wakeBiller() {
	if p := w.startClose(w.rng.IntN(len(w.billers))); p != nil {
		p.proceed()
	}
}

// startClose returns nil if that biller is busy. One that has crashed is started anew.
func (w *world) startClose(n int) *process {
	if w.billers[n] == nil || w.billers[n].crashed {
		w.billers[n] = w.newProcess(fmt.Sprint("biller ", n+1))
	}
	p := w.billers[n]
	if slices.Contains(w.running, p) {
		return nil
	}
	if slices.Contains(w.running, w.billers[1-n]) {
		w.happened("two billers at once")
	}
	w.trace("%s wakes", p.name)
	return p.start(func() error {
		_, err := p.Close(w.ctx)
		return err
	})
}

type savingBooks struct {
	billingstore.Books
	process *process
}

func (b savingBooks) SaveProgress(ctx context.Context, progress books.Progress) error {
	if err := b.process.pause("SaveProgress"); err != nil {
		return err
	}
	return b.Books.SaveProgress(ctx, progress)
}

// entryLog is a restate.Log. What a crash leaves in it is recorded at any later time.
type entryLog struct {
	*process
	stream *stream
}

func (l *entryLog) Append(_ context.Context, e *ledgerv1.Entry) error {
	if err := l.pause("Append"); err != nil {
		return err
	}
	if l.stream == nil {
		l.stream = l.openStream(&ledgerv1.Marker{StreamKind: ledgerv1.StreamKind_STREAM_KIND_ADJUSTMENT})
	}
	l.append(l.stream, e)
	l.trace("%s writes %s", l.name, shown{e})
	if e.GetAdjustment().GetRestates() {
		l.happened("restatement")
	}
	if l.wrote != nil {
		l.wrote(e)
	}
	return nil
}

func (l *entryLog) Close(context.Context) error {
	if l.stream == nil {
		return nil
	}
	if err := l.pause("Close"); err != nil {
		return err
	}
	l.mark(l.stream, ledgerv1.MarkerKind_MARKER_KIND_CLOSE)
	l.store(l.stream, len(l.stream.pending))
	return nil
}

// adjusting is a billingstore.Adjusting.
type adjusting struct {
	*process
	tenant string
	seen   map[*ledgerv1.Entry]bool
}

func (a *adjusting) Unrecorded(context.Context) (found []*ledgerv1.Entry, err error) {
	for _, s := range a.streams {
		for _, d := range s.pending {
			if d.GetTenant() == a.tenant && d.GetAdjustment() != nil && !a.seen[d.Entry] {
				found, a.seen[d.Entry] = append(found, d.Entry), true
			}
		}
	}
	return found, nil
}

func (a *adjusting) Append(ctx context.Context, _ string, entries ...*ledgerv1.Entry) error {
	log := &entryLog{process: a.process}
	for _, e := range entries {
		if err := log.Append(ctx, e); err != nil {
			return err
		}
	}
	if log.stream != nil {
		a.mark(log.stream, ledgerv1.MarkerKind_MARKER_KIND_CLOSE)
	}
	return nil
}

func (*adjusting) Close() {}

// turn is a billingstore.Turn.
type turn struct {
	*process
	number int
}

func (t turn) Emit(ctx context.Context, events []event.Event) error {
	if err := t.pause("Emit"); err != nil {
		return err
	}
	if t.number != t.turns {
		return errFenced
	}
	var records []*kgo.Record
	for _, e := range events {
		t.checkEvent(e)
		t.tables.Events = append(t.tables.Events, e)
		t.writes++
		if t.ClickHouse != nil {
			value, err := e.Encode()
			t.must(err)
			records = append(records, &kgo.Record{Offset: int64(len(t.tables.Events)), Value: value})
		}
	}
	if t.ClickHouse != nil {
		t.must(books.New(t.ClickHouse).Record(ctx, records))
	}
	return t.pause("Emitted")
}

func (turn) Close() {}
