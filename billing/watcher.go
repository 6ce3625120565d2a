package billing

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"quotaledger/billing/books"
	"quotaledger/billing/internal/turn"
	"quotaledger/internal/alert"
	"quotaledger/internal/balances"
	"quotaledger/internal/credit"
	"quotaledger/internal/loop"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

const (
	// watchEvery is how often the watcher looks, and idleWatchEvery how often it asks for inserts while there are none.
	watchEvery     = time.Second
	idleWatchEvery = 2 * time.Second
	// mostSkipped bounds the looks in a row that it leaves out because nothing was inserted. Another biller's
	// revisions, and what a recorder of the first release stores, do not count as inserts.
	mostSkipped = 4
	// watchPage is how many accounts it reads at once, and how many that are merely due it reads in one look.
	watchPage = 1000
	// otherBillerWait is how long it leaves alerts to another biller that has just emitted. That one may be in a long close,
	// which taking the turn would interrupt, and its own watcher raises them meanwhile.
	otherBillerWait = 1500 * time.Millisecond
	// justEnded is how long after its end a window's alerts still do not wait for its close.
	justEnded = time.Minute
	// knownTopUps bounds the windows whose top-ups are remembered.
	knownTopUps = 10_000
)

// watcher does between closes what cannot wait for the schedule: it raises alerts, announces grants, and keeps the
// credit that the views show up to date. It makes no query until a release has alerts or an account has credit.
type watcher struct {
	*Biller
	books *books.Books
	// savesOnly keeps it from emitting anything.
	savesOnly bool

	// looking lets one look run at a time, and guards the fields below.
	looking sync.Mutex
	// last is how far the previous look read.
	last books.Progress
	// limits has the names of the limits with alerts or credit, alerting those with alerts, and version the last release that they cover.
	limits, alerting map[string]bool
	version          uint32
	// swept is false until every account with credit is in saved, and again after whatever may change them all.
	swept  bool
	saved  savedBalances
	topUps map[ledger.AccountWindow][]alert.TopUp
	// offsets are the ends of the billing topic when the watcher last read them, and commits the biller's own count then.
	offsets map[int32]int64
	commits uint64
	// calm says that the latest look succeeded and found nothing new.
	calm bool
	// inserts is the ledger's count of them at some time before that look, and skipped counts the looks left out since.
	inserts int64
	skipped int
}

func newWatcher(b *Biller, kept *books.Books) *watcher {
	return &watcher{
		Biller: b, books: kept, limits: map[string]bool{}, alerting: map[string]bool{},
		saved: newSavedBalances(), topUps: map[ledger.AccountWindow][]alert.TopUp{},
	}
}

func (w *watcher) run(ctx context.Context) {
	log, idle := w.config.Log, false
	loop.Job{
		Pass: func(ctx context.Context) (err error) {
			defer func() {
				if err != nil {
					w.balanceFailures.Add(1)
				}
			}()
			if idle, err = w.skips(ctx); idle || err != nil {
				return err
			}
			emitted := Emitted{}
			_, err = w.look(ctx, emitted, otherBillerWait)
			w.logEmitted(emitted)
			return err
		},
		Pause: func(took time.Duration) time.Duration {
			if idle {
				return idleWatchEvery - took
			}
			// Under load it pauses as long as it worked, and so leaves ClickHouse to the recorder half of the time.
			return min(watchEvery, max(watchEvery-took, took))
		},
		Failing: func(err error) {
			log.Error("billing: cannot raise alerts or update balances; will try again", "error", err)
		},
		Recovered: func() { log.Info("billing: alerts and balances are up to date again") },
	}.Run(ctx)
}

// SaveBalances works out the credit that the views `grants` and `statements` show, as a running biller does. It emits nothing.
func (b *Biller) SaveBalances(ctx context.Context) error {
	w := newWatcher(b, books.New(b.config.Store))
	w.savesOnly = true
	return w.finish(ctx, nil)
}

// finish looks until nothing is due, for a close that no running biller may follow.
func (w *watcher) finish(ctx context.Context, emitted Emitted) (err error) {
	for more := w != nil; more && err == nil; {
		more, err = w.look(ctx, emitted, 0)
	}
	return err
}

// skips reports that a look would find nothing. It costs ClickHouse a fraction of what one does.
func (w *watcher) skips(ctx context.Context) (bool, error) {
	w.looking.Lock()
	defer w.looking.Unlock()
	if w.noteReleases(); !w.calm || !w.swept || w.saved.anyDue(w.now()) || w.commits != w.turns.commits.Load() {
		return false, nil
	}
	inserts, err := w.books.Inserts(ctx)
	if err != nil {
		return false, err
	}
	if w.skipped++; inserts == w.inserts && w.skipped <= mostSkipped {
		return true, nil
	}
	w.inserts, w.skipped = inserts, 0
	return false, nil
}

// look deals with what has changed since the last one, and reports whether more accounts are due. After an error, the next starts where this one did.
func (w *watcher) look(ctx context.Context, emitted Emitted, wait time.Duration) (more bool, err error) {
	w.looking.Lock()
	defer w.looking.Unlock()
	w.calm = false
	if w.noteReleases(); len(w.limits) == 0 && !w.config.History.HasCredit() {
		return false, nil
	}
	since, until, err := w.books.Resume(ctx, w.last)
	if err != nil {
		return false, err
	}
	// At a start, or after ClickHouse was restored, the alerts of earlier usage are the close's to raise.
	if since.Inserted == 0 {
		since, w.swept = until, false
	}
	news, err := w.books.News(ctx, since.Inserted, slices.Collect(maps.Keys(w.limits)))
	if err != nil {
		return false, err
	}
	if len(news.Windows)+len(news.Tenants) > 0 || !w.swept || w.saved.anyDue(w.now()) {
		if more, err = w.act(ctx, news, emitted, wait); errors.Is(err, turn.ErrLost) {
			return false, nil // The biller that took over has the same alerts due, and the next look makes sure.
		} else if err != nil {
			return false, err
		}
	}
	if w.last = until; w.offsets == nil || w.commits != w.turns.commits.Load() {
		_, err = w.anotherEmitted(ctx)
	}
	w.calm = err == nil && len(news.Windows)+len(news.Tenants) == 0
	return more, err
}

func (w *watcher) noteReleases() {
	history := w.config.History
	for latest := history.Latest(); latest != nil; w.version++ {
		release := history.Release(w.version + 1)
		if release == nil && w.version >= latest.Version {
			return
		}
		if w.swept = false; release == nil {
			continue
		}
		for _, l := range release.Policy.AllLimits() {
			if hasAlerts(l) {
				w.alerting[l.Name] = true
			}
			if hasAlerts(l) || l.RolloverWindows > 0 {
				w.limits[l.Name] = true
			}
		}
	}
}

// act brings up to date the accounts that have news, and a page of those that are due.
func (w *watcher) act(ctx context.Context, news books.News, emitted Emitted, wait time.Duration) (more bool, err error) {
	p := &pass{Biller: w.Biller, emitted: emitted}
	if p.watermark, err = w.ledger.CompleteUpTo(ctx); err != nil {
		return false, err
	}
	if p.began, err = w.believedNow(ctx, p.watermark); err != nil {
		return false, err
	}
	changed, err := w.accountsOf(ctx, news.Tenants)
	if err != nil {
		return false, err
	}
	windows := map[ledger.Account][]policy.Window{}
	for _, of := range news.Windows {
		windows[of.Account] = append(windows[of.Account], of.Window)
	}
	for _, account := range slices.Concat(changed, w.saved.due(p.began, watchPage)) {
		windows[account] = append(windows[account], policy.Window{})
	}
	for page := range slices.Chunk(slices.SortedFunc(maps.Keys(windows), balances.Compare), watchPage) {
		if err := w.refresh(ctx, p, page, windows, wait); err != nil {
			return false, err
		}
	}
	return w.saved.anyDue(p.began), nil
}

// accountsOf returns the accounts with credit of tenants whose history has changed. If those are many, or
// a sweep is owed, it makes them due instead, so that they hold up no alert.
func (w *watcher) accountsOf(ctx context.Context, tenants []string) (accounts []ledger.Account, err error) {
	history := w.config.History
	if len(tenants) > 0 {
		if err := w.config.CatchUp(ctx); err != nil {
			return nil, err
		}
	}
	if !history.HasCredit() || w.swept && len(tenants) == 0 {
		w.swept = true
		return nil, nil
	}
	if !w.swept {
		tenants = nil
	}
	// An account that has lost its credit still has rows to replace.
	if accounts, err = w.books.SavedBalances(ctx, tenants); err != nil {
		return nil, err
	}
	if !w.swept {
		tenants = slices.Concat(history.Tenants(), history.Grantees())
	}
	for page := range slices.Chunk(tenants, 10*watchPage) {
		found, err := balances.Reader{History: history, Ledger: w.credit}.Accounts(ctx, page, policy.Forever)
		if err != nil {
			return nil, err
		}
		accounts = append(accounts, found...)
	}
	if w.swept && len(accounts) <= watchPage {
		return accounts, nil
	}
	w.saved.makeDue(accounts)
	w.swept = true
	return nil, nil
}

// refresh raises the alerts of some accounts' changed windows, and saves their balances.
func (w *watcher) refresh(ctx context.Context, p *pass, accounts []ledger.Account, changed map[ledger.Account][]policy.Window, wait time.Duration) error {
	history := w.config.History
	var withCredit []ledger.Account
	var alerting []ledger.AccountWindow
	var changes []event.Data
	for _, a := range accounts {
		windows := changed[a]
		if slices.Contains(windows, policy.Window{}) {
			changes = append(changes, grantChanges(history, a)...)
		}
		if credit.Applies(history, a) || w.saved.has(a) || slices.Contains(windows, policy.Window{}) {
			withCredit, w.limits[a.Limit] = append(withCredit, a), true
		}
		// A change to its credit, or to what an earlier window borrowed, changes what remains now.
		if current, found := history.Quota(a.Tenant, a.Limit, p.began); found {
			windows = append(windows, current.Window)
		}
		for i, window := range windows {
			if w.alerting[a.Limit] && window.End > p.began.Add(-justEnded) && !slices.Contains(windows[:i], window) {
				alerting = append(alerting, ledger.AccountWindow{Account: a, Window: window})
			}
		}
	}
	drawn, err := balances.Reader{History: history, Ledger: w.credit}.Read(ctx, withCredit, p.began)
	if err != nil {
		return err
	}
	// Whoever gets an alert may look at once, so the views go first.
	// A ledger with no watermark may be half rebuilt, and its first close raises what is due.
	if err := w.saved.save(ctx, w.books, history, drawn, p.began); err != nil || w.savesOnly || p.watermark == 0 {
		return err
	}
	if len(w.topUps) > knownTopUps {
		clear(w.topUps)
	}
	earned, err := p.earnedAlerts(ctx, alerting, drawn, nil, w.topUps)
	if err == nil {
		err = w.raise(ctx, p, append(changes, earned...), wait)
	}
	if err != nil {
		w.saved.makeDue(withCredit)
	}
	return err
}

// raise emits those of the alerts that no biller has. If another has just emitted, it first waits for that one to do so.
func (w *watcher) raise(ctx context.Context, p *pass, earned []event.Data, wait time.Duration) error {
	due, err := w.unraised(ctx, earned)
	if err != nil || len(due) == 0 {
		return err
	}
	if another, err := w.anotherEmitted(ctx); err != nil {
		return err
	} else if another && wait > 0 {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait):
		}
		if due, err = w.unraised(ctx, earned); err != nil || len(due) == 0 {
			return err
		}
	}
	defer p.endTurn()
	if err := p.takeTurn(ctx); err != nil {
		return err
	}
	return p.emitAlerts(ctx, earned)
}

// anotherEmitted reports whether the billing topic has grown since it was last asked, with no help from this biller.
func (w *watcher) anotherEmitted(ctx context.Context) (bool, error) {
	commits := w.turns.commits.Load()
	offsets, err := w.books.NextOffsets(ctx)
	if err != nil {
		return false, err
	}
	another := w.offsets != nil && commits == w.commits && !maps.Equal(offsets, w.offsets)
	w.offsets, w.commits = offsets, commits
	return another, nil
}
