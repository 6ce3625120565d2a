package release

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"quotaledger/ledger/kafka"
	"quotaledger/policy"
)

// FollowerOptions configure a Follower.
type FollowerOptions struct {
	// Dir keeps what was accepted, for a start while Kafka is down, and so that a restart reads only the tenant
	// records that are new. It is for one process alone. Without it nothing is kept.
	Dir    string
	Logger *slog.Logger
	// Confirm holds back the snapshot in Dir until Kafka has been asked, or CatchUpOrUseSaved has given up, so that
	// records keep the topic's order after a change of keys. Otherwise the History has the snapshot at once.
	Confirm bool
	// NoSavedReleases is for a process that does not start without Kafka, and keeps only tenant records in Dir.
	// With Confirm, its History starts with exactly what the topic has. Any other also has what the topic has lost.
	NoSavedReleases bool
	// NoAuthors saves the memory that Author needs, which then finds nobody.
	NoAuthors bool
}

// Follower feeds a policy.History from the releases and tenants topics. Whatever is repeated, older,
// corrupt or wrongly signed it ignores, and says so; the History keeps the last good release.
type Follower struct {
	log     *Log
	history *policy.History
	options FollowerOptions
	// keys change only while the tenants feed is held. replacedTrust is what the log had from SetTrust when they last did.
	keys          tenantKeys
	replacedTrust *Trust
	signatures    signatures
	// rereading is nil unless tenant records are being read again for a new key.
	rereading *rereading
	// folder and snapshot are nil if the options keep no releases, or no tenant records.
	folder   *folder
	snapshot *snapshot

	releases *walker
	tenants  *feed
	// known holds the checksum of each release that the History was given, by version.
	known map[uint32]Checksum
	// newest is the highest version in known.
	newest uint32
	// refused has the hash of each batch whose grant was refused, so that a repeat is refused even after room was made.
	refused map[[sha256.Size]byte]bool
	writes  writes
	authors authors

	mu sync.Mutex
	// caughtUpAt is when the History last had all that the log had. It never goes back.
	caughtUpAt time.Time
	ttls       map[uint32]time.Duration
	// incomplete says why the History lacks, for good, something that the log has.
	incomplete error
	// voided says why something that the History has does not count under the present keys.
	voided    error
	latest    *Release
	rollbacks int

	stale   atomic.Bool
	ignored atomic.Uint64
}

// Follow returns a follower whose History already has what options.Dir held, unless options.Confirm is set.
// It does not reach Kafka: CatchUp and Run do. The caller must Close it.
func (l *Log) Follow(history *policy.History, options FollowerOptions) (*Follower, error) {
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	f := &Follower{
		log: l, history: history, options: options, replacedTrust: l.replacedTrust(), keys: l.Trust().tenantKeys(),
		signatures: signatures{lastAccepted: map[keyUse]policy.Instant{}, firstRefused: map[keyUse]policy.Instant{}},
		known:      map[uint32]Checksum{}, refused: map[[sha256.Size]byte]bool{}, ttls: map[uint32]time.Duration{},
	}
	w := l.newWalker()
	w.accepted, w.ignored = f.fromLog, func(i Ignored) { f.ignore(kafka.Releases, i.Offset, i.Cause) }
	f.releases = w
	f.tenants = newFeed(l.kafka, kafka.Tenants, f.startTenants, f.takeTenants)
	if options.Dir != "" {
		if err := f.load(); err != nil {
			f.Close()
			return nil, fmt.Errorf("read the saved releases in %s: %w", options.Dir, err)
		}
	}
	f.updateStale(time.Now())
	return f, nil
}

func (f *Follower) load() error {
	if err := os.MkdirAll(f.options.Dir, 0o700); err != nil {
		return err
	}
	if f.snapshot = newSnapshot(f.options.Dir, f.keys); !f.options.NoSavedReleases {
		f.loadLost()
	}
	if !f.options.Confirm {
		f.loadTenants()
	}
	if f.options.NoSavedReleases {
		return nil
	}
	f.folder = &folder{f.options.Dir}
	f.caughtUpAt = f.folder.loadCaughtUpAt()
	paths, err := f.folder.releaseFiles()
	if err != nil {
		return err
	}
	saved := newChain(f.keys.trust)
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
	// A verdict is not signed, and an approved rollback has no approver.
	if at := max(r.logged, r.Published); r.publication.GetAuthor() != nil {
		if f.signatures.accept(r.Author.KeyID, Author, at); r.publication.GetApprover() != nil {
			f.signatures.accept(r.Approver.KeyID, Approver, at)
		}
	}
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

func (f *Follower) ignore(topic kafka.Topic, offset int64, cause error) {
	if errors.Is(cause, ErrNewerFormat) {
		f.markIncomplete(fmt.Errorf("record %d of the %s topic: %w", offset, topic, cause))
		return
	}
	f.ignored.Add(1)
	f.noteRefusal(cause)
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
	if f.snapshot != nil {
		f.snapshot.close()
	}
}

// CatchUp returns nil once the History has everything that the log had at the call. It works with or without Run.
func (f *Follower) CatchUp(ctx context.Context) error {
	if err := f.catchUp(ctx, catchUpTimeout); err != nil {
		return err
	}
	return f.Incomplete()
}

// CatchUpOrUseSaved is for a process that must start even without Kafka, and is called before Run. It reads the log for
// as long as that takes, unless Kafka fails or is silent for wait. Then it returns why, and the History has the saved tenant records.
func (f *Follower) CatchUpOrUseSaved(ctx context.Context, wait time.Duration) error {
	err := f.catchUp(ctx, wait)
	if err != nil && f.snapshot != nil {
		f.loadTenants()
	}
	return err
}

// Run follows the log until ctx ends, through any outage of Kafka.
func (f *Follower) Run(ctx context.Context) error {
	var workers sync.WaitGroup
	workers.Go(func() { f.followTopics(ctx) })
	workers.Go(func() { f.keepCatchingUp(ctx) })
	// Staleness is checked apart from keepCatchingUp, because one catch-up can hang for longer than a TTL.
	for pause(ctx, 250*time.Millisecond) {
		f.updateStale(time.Now())
	}
	workers.Wait()
	return nil
}
