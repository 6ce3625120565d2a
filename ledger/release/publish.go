package release

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/ledger/kafka"
	"quotaledger/policy"
)

// Log reads and writes releases and tenant records, as one list of trusted keys sees them.
type Log struct {
	kafka *kafka.Log
	// trust is the list that the log was made with. replaced holds the latest from SetTrust, which then counts instead.
	trust    Trust
	replaced *atomic.Pointer[Trust]
	// askOfUsage is nil unless AskingOfUsage made the log. It is a pointer so that Log stays comparable.
	askOfUsage *func(context.Context) func(tenant string) bool
}

// NewLog checks the trusted keys. It does no I/O.
func NewLog(log *kafka.Log, trust Trust) (*Log, error) {
	if err := trust.Validate(); err != nil {
		return nil, err
	}
	return &Log{kafka: log, trust: trust, replaced: new(atomic.Pointer[Trust])}, nil
}

// Ignored is a record that counts for nothing, and why.
type Ignored struct {
	Offset int64
	Logged policy.Instant
	Cause  error
}

// walker runs the releases topic through a chain.
type walker struct {
	*feed
	*chain
	accepted func(*Release)
	ignored  func(Ignored)
}

func (l *Log) newWalker() *walker {
	w := &walker{chain: newChain(l.Trust()), accepted: func(*Release) {}, ignored: func(Ignored) {}}
	w.feed = newFeed(l.kafka, kafka.Releases, func(context.Context, string) (int64, error) {
		w.chain = newChain(l.Trust())
		return 0, nil
	}, w.take)
	return w
}

func (w *walker) take(records []*kgo.Record, _ *kgo.Record) {
	for _, record := range records {
		logged := policy.InstantOf(record.Timestamp)
		if r, err := w.add(record.Value, logged); err != nil {
			w.ignored(Ignored{Offset: record.Offset, Logged: logged, Cause: err})
		} else if r != nil {
			w.accepted(r)
		}
	}
}

// Walk visits every release in the log, oldest first, and every record that is ignored. Either
// function may be nil. It returns the latest release, or nil if there is none.
func (l *Log) Walk(ctx context.Context, accepted func(*Release), ignored func(Ignored)) (*Release, error) {
	w := l.newWalker()
	defer w.close()
	if accepted != nil {
		w.accepted = accepted
	}
	if ignored != nil {
		w.ignored = ignored
	}
	if _, err := w.catchUp(ctx, catchUpTimeout); err != nil {
		return nil, err
	}
	return w.latest, nil
}

// Latest returns the release with the highest version, or nil.
func (l *Log) Latest(ctx context.Context) (*Release, error) { return l.Walk(ctx, nil, nil) }

// Publish appends a proposal to the log, and reads the log back to see that it won. If another
// release got there first the error is an ErrConflict. Publishing the same proposal again changes
// nothing; it is an ErrConflict too if the proposal was published as another trial, or as none.
func (l *Log) Publish(ctx context.Context, p *Proposal, now policy.Instant) (*Release, error) {
	r, err := l.publish(ctx, p, now)
	if err == nil && !proto.Equal(r.Trial, cmp.Or(p.Trial, p.TryAs)) {
		return nil, fmt.Errorf("the proposal was published in another way, as the %s version %d, and is published only once: %w", r.Stage(), r.Version, ErrConflict)
	}
	return r, err
}

func (l *Log) publish(ctx context.Context, p *Proposal, now policy.Instant) (_ *Release, err error) {
	publication := p.publication(now)
	var won *Release
	var refusal error
	w := l.newWalker()
	defer w.close()
	w.accepted = func(r *Release) {
		if bytes.Equal(r.publication.GetProposal(), publication.GetProposal()) {
			won = r
		}
	}
	if _, err := w.catchUp(ctx, catchUpTimeout); err != nil || won != nil {
		return won, err
	}

	var base []byte
	var version uint32
	if w.latest != nil {
		base, version = w.latest.Document, w.latest.Version
	}
	if p.Version > version+1 {
		return nil, fmt.Errorf("the proposal is for version %d, but this log is at version %d: %w", p.Version, version, ErrConflict)
	}
	publication.KeepsCalendars, publication.UnusedTenants = true, l.unusedTenants(ctx, p, w.latest)
	if publication.KeptPlans, err = l.plansToKeep(ctx, p, now); err != nil {
		return nil, err
	}
	if err := setBody(publication, p.Version, base, p.Document); err != nil {
		return nil, err
	}
	if _, err := w.judge(publication, now); err != nil {
		return nil, err
	}
	records, err := split(publication)
	if err != nil {
		return nil, err
	}

	w.ignored = func(i Ignored) { refusal = i.Cause }
	if err = l.kafka.Write(ctx, kafka.Releases, "", records); err == nil {
		_, err = w.catchUp(ctx, catchUpTimeout)
	}
	switch {
	case won != nil:
		return won, nil
	case err != nil:
		return nil, fmt.Errorf("version %d may or may not be published; publishing it again is safe: %w", p.Version, err)
	case w.latest != nil && w.latest.Version >= p.Version:
		_, err = w.judge(publication, now)
		return nil, err
	case refusal != nil:
		return nil, refusal
	}
	return nil, fmt.Errorf("version %d was lost among more than %d publications at once: publish it again", p.Version, maxPartial)
}

// ProposeRollback signs a release that brings back the policy of an earlier version; 0 stands for what was
// in force before the latest release. Only that release's rollback pointer is approved already.
func (l *Log) ProposeRollback(ctx context.Context, version uint32, reason string, author Key, now policy.Instant) (p *Proposal, approved bool, err error) {
	latest, err := l.Latest(ctx)
	if err != nil {
		return nil, false, err
	}
	if latest == nil || version == 0 && latest.RollbackTo == 0 {
		return nil, false, errors.New("there is no earlier release to roll back to")
	}
	if version == 0 {
		version = latest.rollbackTarget(now)
	}
	if version == latest.Version {
		return nil, false, fmt.Errorf("version %d is the latest release already", version)
	}
	target, err := l.Find(ctx, version)
	if err != nil {
		return nil, false, err
	}
	if target.waitsAt(now) {
		return nil, false, fmt.Errorf("version %d was never in force, and a rollback would bring it in before %s: propose its policy again, or name another with --to",
			version, target.Effective)
	}
	if latest.Trial == nil && latest.Restores == version {
		return nil, false, fmt.Errorf("version %d has brought back the policy of version %d already: name an earlier one with --to", latest.Version, version)
	}
	p, err = Propose(latest, Draft{
		Name: fmt.Sprintf("release %d", version), Document: target.Document, Restores: version,
		Reason: reason, Impact: fmt.Sprintf("brings back the policy of version %d", version),
	}, author, now)
	return p, version == latest.RollbackTo, err
}

// rollbackTarget is the last version that has been in force before r. The rollback pointer was signed earlier, so it may
// name a release that still waits, or one that a scheduled release replaced while r waited for its approval.
func (r *Release) rollbackTarget(now policy.Instant) uint32 {
	if r.Restores != 0 || r.Trial != nil {
		return r.RollbackTo
	}
	for s := r.starts.previous; s != nil; s = s.previous {
		if !s.scheduled || s.effective <= now && s.effective < r.Effective {
			return s.version
		}
	}
	return r.RollbackTo
}

// Find returns the release of a version.
func (l *Log) Find(ctx context.Context, version uint32) (*Release, error) {
	var found *Release
	_, err := l.Walk(ctx, func(r *Release) {
		if r.Version == version {
			found = r
		}
	}, nil)
	if err == nil && found == nil {
		err = fmt.Errorf("the log has no version %d: `quotaledger policy log` lists those that it has", version)
	}
	return found, err
}
