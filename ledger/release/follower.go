package release

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"quotaledger/ledger/kafka"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// FollowerOptions configure a Follower.
type FollowerOptions struct {
	// Dir keeps what was accepted, for a start while Kafka is down. It is for one process alone.
	// Without it nothing is kept.
	Dir    string
	Logger *slog.Logger
}

// Follower feeds a policy.History from the releases and tenants topics. Whatever is repeated, older,
// corrupt or wrongly signed it ignores, and says so; the History keeps the last good release.
type Follower struct {
	log     *Log
	history *policy.History
	options FollowerOptions
	folder  *folder

	releases, tenants *feed
	// known holds the checksum of each release that the History was given, by version.
	known map[uint32]Checksum
	// newest is the highest version in known.
	newest uint32
	// seen names the tenant batches taken so far. Each start reads the topic from its beginning, and passes over these.
	seen    map[[16]byte]struct{}
	writes  writes
	authors authors

	mu sync.Mutex
	// caughtUpAt is when the History last had all that the log had. It never goes back.
	caughtUpAt time.Time
	ttls       map[uint32]time.Duration
	// incomplete says why the History lacks, for good, something that the log has.
	incomplete error
	latest     *Release
	rollbacks  int

	stale   atomic.Bool
	ignored atomic.Uint64
}

// Follow returns a follower whose History already has what options.Dir held. It does not reach
// Kafka: CatchUp and Run do. The caller must Close it.
func (l *Log) Follow(history *policy.History, options FollowerOptions) (*Follower, error) {
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	f := &Follower{
		log: l, history: history, options: options,
		known: map[uint32]Checksum{}, seen: map[[16]byte]struct{}{}, ttls: map[uint32]time.Duration{},
	}
	w := l.newWalker()
	w.accepted, w.ignored = f.fromLog, func(i Ignored) { f.ignore(kafka.Releases, i.Offset, i.Cause) }
	f.releases = w.feed
	f.tenants = newFeed(l.kafka, kafka.Tenants, f.takeTenants, f.saveTenants)
	if options.Dir != "" {
		if err := f.load(); err != nil {
			f.Close()
			return nil, fmt.Errorf("read the saved releases in %s: %w", options.Dir, err)
		}
	}
	f.updateStale(time.Now())
	return f, nil
}

func (f *Follower) load() (err error) {
	if f.folder, err = openFolder(f.options.Dir); err != nil {
		return err
	}
	f.caughtUpAt = f.folder.loadCaughtUpAt()
	paths, err := f.folder.releaseFiles()
	if err != nil {
		return err
	}
	saved := newChain(f.log.trust)
	for _, path := range paths {
		r, err := loadRelease(path, saved)
		if err == nil {
			err = f.take(r)
		}
		if err != nil {
			f.ignored.Add(1)
			f.options.Logger.Error("ignoring a saved release", "file", path, "cause", err)
		}
	}
	err = f.folder.loadTenants(func(stored *ledgerv1.StoredTenantBatch) {
		// The signature was checked before it was saved; only whether its key still counts can have changed.
		signed := stored.GetSigned()
		_, err := f.log.trust.signer(signed.GetSignature().GetKeyId(), Tenants, policy.Instant(stored.GetLoggedUs()))
		batch, undecodable := decodeBatch(signed.GetBatch())
		if err = cmp.Or(err, checkFormat(signed.GetFormat()), undecodable); err == nil {
			err = f.addRecords(signed, batch)
		}
		if err != nil {
			f.ignored.Add(1)
			f.options.Logger.Warn("ignoring saved tenant records", "cause", err)
		}
	})
	if err != nil {
		f.ignored.Add(1)
		f.options.Logger.Error("the end of the saved tenant records is lost, until Kafka gives them again", "folder", f.options.Dir, "cause", err)
	}
	return nil
}

// compile returns a release's parsed policy. A release that ends a trial repeats the live policy or the
// trial's, and reuses it unparsed, so that a bad canary of a large policy stops at once. Those two are
// the only policies that the History holds whole.
func (f *Follower) compile(r *Release) (policy.Release, error) {
	for _, whole := range []*policy.Release{f.history.Latest(), f.history.Release(f.newest)} {
		if whole != nil && f.known[whole.Version] == r.Checksum {
			return policy.Release{Version: r.Version, Effective: r.Effective, Policy: whole.Policy.KeepingPlans(r.publication.GetKeptPlans())}, nil
		}
	}
	return r.Compile()
}

// take puts a release with a higher version in force.
func (f *Follower) take(r *Release) error {
	compiled, err := f.compile(r)
	if err != nil {
		return err
	}
	f.mu.Lock()
	f.ttls[r.Version] = r.TTL
	f.mu.Unlock()
	if r.Trial == nil {
		err = f.history.AddReleaseKeepingCalendars(compiled, mayHaveUsage(r.publication))
	} else {
		err = f.history.AddTrial(compiled, r.Trial.GetCanaryBasisPoints())
	}
	if err != nil {
		return err
	}
	f.mu.Lock()
	f.latest = r
	if r.isRollback() {
		f.rollbacks++
	}
	f.mu.Unlock()
	f.known[r.Version], f.newest = r.Checksum, r.Version
	return nil
}

func (f *Follower) fromLog(r *Release) {
	checksum, known := f.known[r.Version]
	switch {
	case known && checksum == r.Checksum:
		return
	case known:
		f.markIncomplete(fmt.Errorf("version %d in Kafka is not the one saved in %s: if the log was replaced on purpose, delete that folder and restart", r.Version, f.options.Dir))
		return
	case r.Version < f.newest:
		f.markIncomplete(fmt.Errorf("version %d was missing from %s and is saved again: restart this process before it bills or imports", r.Version, f.options.Dir))
	default:
		if err := f.take(r); err != nil {
			f.markIncomplete(fmt.Errorf("this build cannot use version %d, and keeps the release before it: %w", r.Version, err))
			return
		}
		f.options.Logger.Info("release accepted", "version", r.Version, "stage", r.Stage(), "effective", r.Effective, "author", r.Author.Name, "reason", r.Reason)
	}
	if f.folder != nil {
		if err := f.folder.saveRelease(r); err != nil {
			f.options.Logger.Error("cannot save a release; a start without Kafka would use an older one", "version", r.Version, "error", err)
		}
	}
}

func (f *Follower) takeTenants(value []byte, logged policy.Instant, offset int64) {
	signed, err := decodeSigned(value)
	if err != nil {
		f.ignore(kafka.Tenants, offset, err)
		return
	}
	if _, seen := f.seen[batchName(signed)]; seen {
		return
	}
	batch, err := f.log.trust.openBatch(signed, logged)
	if err == nil {
		err = f.addRecords(signed, batch)
	}
	if err != nil {
		f.ignore(kafka.Tenants, offset, err)
	} else if f.folder != nil {
		f.folder.addTenants(signed, logged)
	}
}

func batchName(signed *ledgerv1.SignedTenantBatch) [16]byte {
	sum := sha256.Sum256(signed.GetBatch())
	return [16]byte(sum[:16])
}

func (f *Follower) addRecords(signed *ledgerv1.SignedTenantBatch, batch TenantBatch) error {
	f.authors.add(batch)
	for _, record := range batch.Records {
		if err := f.history.AddSignedRecord(record, batch.Signed); err != nil {
			return err
		}
	}
	for _, correction := range batch.Corrections {
		if err := f.history.AddCorrection(correction); err != nil {
			return err
		}
	}
	for _, g := range batch.Grants {
		// Every reader refuses the same grant, so the batch counts as taken.
		if err := f.history.AddGrant(g); err != nil {
			f.ignored.Add(1)
			f.options.Logger.Warn("ignoring a grant", "tenant", g.Tenant, "id", g.ID, "cause", err)
		}
	}
	for _, c := range batch.Controls {
		if err := f.history.AddControl(c); err != nil {
			return err
		}
	}
	if batch.Write != nil {
		f.writes.add(batch.Write)
	}
	f.seen[batchName(signed)] = struct{}{}
	return nil
}

func (f *Follower) saveTenants() {
	if f.folder == nil {
		return
	}
	if err := f.folder.flushTenants(); err != nil {
		f.options.Logger.Error("cannot save tenant records; a start without Kafka would lack them", "error", err)
	}
}

func (f *Follower) ignore(topic kafka.Topic, offset int64, cause error) {
	if errors.Is(cause, ErrNewerFormat) {
		f.markIncomplete(fmt.Errorf("record %d of the %s topic: %w", offset, topic, cause))
		return
	}
	f.ignored.Add(1)
	f.options.Logger.Warn("ignoring a record", "topic", topic, "offset", offset, "cause", cause)
}

// markIncomplete notes that the History differs from what other readers of the log hold.
func (f *Follower) markIncomplete(cause error) {
	f.ignored.Add(1)
	f.options.Logger.Error("this process does not have all of the log", "cause", cause)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.incomplete = cmp.Or(f.incomplete, cause)
}

// Latest returns the release with the highest version, which may be a trial, or nil.
func (f *Follower) Latest() *Release {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.latest
}

// Rollbacks counts the releases that went back, from the start of the log.
func (f *Follower) Rollbacks() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.rollbacks
}

// Close frees the connections and the folder, after Run has returned.
func (f *Follower) Close() {
	f.releases.close()
	f.tenants.close()
	if f.folder != nil && f.folder.tenants != nil {
		_ = f.folder.tenants.Close() // Every write was synced.
	}
}

// CatchUp returns nil once the History has everything that the log had at the call. It works with or without Run.
func (f *Follower) CatchUp(ctx context.Context) error {
	if err := f.catchUp(ctx); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.incomplete
}

// Run follows the log until ctx ends, through any outage of Kafka.
func (f *Follower) Run(ctx context.Context) error {
	var workers sync.WaitGroup
	workers.Go(func() { f.releases.follow(ctx) })
	workers.Go(func() { f.tenants.follow(ctx) })
	workers.Go(func() { f.keepCatchingUp(ctx) })
	// Staleness is checked apart from keepCatchingUp, because one catch-up can hang for longer than a TTL.
	for pause(ctx, 250*time.Millisecond) {
		f.updateStale(time.Now())
	}
	workers.Wait()
	return nil
}
