package release

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"quotaledger/policy"
)

// Trust returns the keys that count now. The list must not be changed.
func (l *Log) Trust() Trust {
	if replaced := l.replacedTrust(); replaced != nil {
		return *replaced
	}
	return l.trust
}

func (l *Log) replacedTrust() *Trust {
	if l.replaced == nil {
		return nil
	}
	return l.replaced.Load()
}

// SetTrust replaces the trusted keys of a log that NewLog made. A follower that runs then takes in what the new keys
// signed earlier. It cannot take anything back, and so is Incomplete while it holds a record that no longer counts.
func (l *Log) SetTrust(trust Trust) error {
	if err := trust.Validate(); err != nil {
		return err
	}
	if !trust.Equal(l.Trust()) {
		l.replaced.Store(&trust)
	}
	return nil
}

// Equal reports whether two lists have the same lines, in the same order.
func (t Trust) Equal(other Trust) bool {
	return slices.EqualFunc(t, other, func(a, b TrustedKey) bool { return a.String() == b.String() })
}

// maxRefusedKeys bounds what is noted of keys that do not count, since anyone who can write to Kafka can name new ones.
const maxRefusedKeys = 256

// keyUse is a key in one role.
type keyUse struct {
	id   string
	role Role
}

// signatures is what a follower has met of each key, and so tells what another list of keys would change.
type signatures struct {
	mu sync.Mutex
	// lastAccepted is when the log took the latest record that the History has of each key.
	lastAccepted map[keyUse]policy.Instant
	// firstRefused is when the log took the earliest record that was refused for its key.
	firstRefused map[keyUse]policy.Instant
}

func (s *signatures) accept(id string, role Role, at policy.Instant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if use := (keyUse{id, role}); at > s.lastAccepted[use] {
		s.lastAccepted[use] = at
	}
}

func (s *signatures) refuse(use keyUse, at policy.Instant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	noteFirst(s.firstRefused, use, at)
}

func noteFirst[Key comparable](first map[Key]policy.Instant, key Key, at policy.Instant) {
	if earlier, known := first[key]; known && at < earlier || !known && len(first) < maxRefusedKeys {
		first[key] = at
	}
}

// judge says whether a list of keys may admit tenant records that were refused, and why it voids a record that was
// accepted, if it does. It forgets the refusals that the follower will meet again.
func (s *signatures) judge(trust Trust) (admitsMore bool, voided error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	admitsMore = len(s.firstRefused) >= maxRefusedKeys
	for use, at := range s.firstRefused {
		_, err := trust.signer(use.id, use.role, at)
		admitsMore = admitsMore || err == nil && use.role == Tenants
	}
	maps.DeleteFunc(s.firstRefused, func(use keyUse, _ policy.Instant) bool { return admitsMore || use.role != Tenants })
	for use, at := range s.lastAccepted {
		if _, err := trust.signer(use.id, use.role, at); err != nil {
			voided = fmt.Errorf("%w, and this process still obeys what it signed up to %s: put its line back as it was, or restart the process so that this stops counting", err, at)
		}
	}
	return admitsMore, voided
}

// noteRefusal remembers the key, if that is why a record was refused.
func (f *Follower) noteRefusal(cause error) {
	if refused, ok := errors.AsType[*keyError](cause); ok {
		f.signatures.refuse(refused.keyUse, refused.at)
	}
}

// UntrustedKeys counts the keys whose records the follower ignores because the list lacks them in that role.
func (f *Follower) UntrustedKeys() (count int) {
	f.signatures.mu.Lock()
	defer f.signatures.mu.Unlock()
	for use := range f.signatures.firstRefused {
		if _, err := f.log.Trust().signer(use.id, use.role, 0); err != nil {
			count++
		}
	}
	return count
}

// Incomplete says why the History differs from what a new start would read, or is nil.
func (f *Follower) Incomplete() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return cmp.Or(f.incomplete, f.voided)
}

// followTopics reads both topics until ctx ends. It stops reading for a moment to change the keys.
func (f *Follower) followTopics(ctx context.Context) {
	for ctx.Err() == nil {
		reading, stop := context.WithCancel(ctx)
		var feeds sync.WaitGroup
		feeds.Go(func() { f.releases.follow(reading) })
		feeds.Go(func() { f.tenants.follow(reading) })
		for f.log.replacedTrust() == f.replacedTrust && pause(ctx, 100*time.Millisecond) {
			continue
		}
		stop()
		feeds.Wait()
		if ctx.Err() == nil {
			f.changeKeys()
		}
	}
}

// changeKeys goes on under the log's present keys. Releases are read again, since each depends on those before it.
// Tenant records are read again only if some were waiting for a key.
func (f *Follower) changeKeys() {
	defer f.tenants.hold()()
	defer f.releases.hold()()
	before := f.keys
	f.replacedTrust = f.log.replacedTrust()
	f.keys = f.replacedTrust.tenantKeys()
	admitsMore, voided := f.signatures.judge(f.keys.trust)
	if voided != nil {
		f.options.Logger.Error("this process holds records that no longer count", "cause", voided)
	}
	f.mu.Lock()
	f.voided = voided
	f.mu.Unlock()

	f.releases.chain = newChain(f.keys.trust)
	f.releases.rewind()

	at := f.tenants.position.Load()
	if f.snapshot != nil {
		f.saved(f.snapshot.changeKeys(f.keys, admitsMore, at))
	}
	if admitsMore && at.topicID != "" {
		f.options.Logger.Info("reading all tenant records again, since some were signed by a key that is now trusted")
		if f.rereading == nil {
			f.rereading = &rereading{before: before, late: map[orderedWith]any{}}
		}
		f.rereading.until = max(f.rereading.until, at.next)
		f.tenants.rewind()
	}
}

// rereading watches the order of tenant records while they are read again. A late record joins the History
// after records that follow it in the topic, which matters only if they are about the very same thing.
type rereading struct {
	// before are the keys under which the offsets below until were first read.
	before tenantKeys
	until  int64
	// late has what each late record says.
	late map[orderedWith]any
}

// orderedWith is the same for two records whose order matters, unless they say the same.
type orderedWith struct {
	kind, tenant, name, subject string
	at                          policy.Instant
}

// check returns an error if the History had a batch before a late one that should precede it.
func (r *rereading) check(b *loggedBatch) (err error) {
	batch, _ := b.content() // A batch that cannot be read is empty.
	isLate := r.before.check(b) != nil
	note := func(with orderedWith, says any) {
		with.tenant = policy.Normalize(with.tenant)
		if late, known := r.late[with]; isLate {
			r.late[with] = says
		} else if known && late != says {
			err = fmt.Errorf("a %s of tenant %q waited for its key, and was applied after a later one: restart this process to put them in order", with.kind, with.tenant)
		}
	}
	for _, record := range batch.Records {
		note(orderedWith{kind: "record", tenant: record.Tenant, at: record.At}, record)
		if record.ID != "" {
			note(orderedWith{kind: "record", tenant: record.Tenant, name: record.ID}, record)
		}
	}
	for _, c := range batch.Corrections {
		note(orderedWith{kind: "price correction", tenant: c.Tenant, at: c.Made}, c)
	}
	for _, g := range batch.Grants {
		note(orderedWith{kind: "grant", tenant: g.Tenant, name: g.Limit, subject: g.Subject}, g.ID)
	}
	for _, c := range batch.Controls {
		if c.Kind != policy.Block {
			note(orderedWith{kind: string(c.Kind), tenant: c.Tenant, name: c.Limit, subject: c.Subject}, c.ID)
		}
	}
	if w := batch.Write; w != nil {
		note(orderedWith{kind: "write", tenant: w.GetTenant(), name: w.GetId()}, fmt.Sprint(w.GetDigest(), w.GetAskedUs()))
	}
	return err
}
