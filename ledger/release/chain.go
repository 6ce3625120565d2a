package release

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// clockSlack is how far a publisher's clock may be behind the author's, or ahead of the broker's.
const clockSlack = 5 * time.Minute

// ErrConflict means that another release was published first.
var ErrConflict = errors.New("propose the change again, on top of the latest release")

// ErrDuplicate marks a release that was published twice.
var ErrDuplicate = errors.New("it repeats the latest release")

// chain holds the rules by which records of the releases topic become releases. It does no I/O.
type chain struct {
	trust  Trust
	chunks assembler
	// latest is the last release accepted, or nil. Only a higher version can follow it.
	latest *Release
	// checksums holds the checksum of every release accepted, by version.
	checksums map[uint32]Checksum
	// due holds, by version, the effective time of each release that was published ahead of it.
	due map[uint32]policy.Instant
	// refused is the policy text of the last release since latest whose signatures were not accepted. A
	// delta may build on it, since the result must still match a signed checksum.
	refused []byte
}

func newChain(trust Trust) *chain {
	return &chain{trust: trust, checksums: map[uint32]Checksum{}, due: map[uint32]policy.Instant{}}
}

// add takes the topic's next record. It returns the release that this completes, or nil, or why it is ignored.
func (c *chain) add(record []byte, logged policy.Instant) (*Release, error) {
	whole, err := c.chunks.add(record)
	if whole == nil {
		return nil, err
	}
	publication := new(ledgerv1.Publication)
	if err := publication.UnmarshalVT(whole); err != nil {
		return nil, fmt.Errorf("the release is corrupt: %w", err)
	}
	if err != nil {
		return nil, c.judgeNewer(publication, logged, err)
	}
	return c.accept(publication, logged)
}

// judgeNewer returns the error for a publication in a newer format. That error stops readers, so it
// takes an author's signature, on something else than a release that the chain has passed.
func (c *chain) judgeNewer(p *ledgerv1.Publication, logged policy.Instant, newer error) error {
	if _, err := c.trust.verify(p.GetAuthor(), Author, p.GetProposal(), logged); err != nil {
		return fmt.Errorf("it claims a newer format, but %w", err)
	}
	var proposal ledgerv1.Proposal
	if proposal.UnmarshalVT(p.GetProposal()) == nil {
		if _, passed := c.checksums[proposal.GetVersion()]; passed {
			return fmt.Errorf("version %d was published before: %w", proposal.GetVersion(), ErrConflict)
		}
	}
	return newer
}

func (c *chain) accept(p *ledgerv1.Publication, logged policy.Instant) (*Release, error) {
	r, err := c.judge(p, logged)
	if err != nil {
		return nil, err
	}
	if c.latest != nil {
		r.starts = c.latest.starts
	}
	if r.Trial == nil {
		r.starts = &start{r.Version, r.Effective, r.waitsAt(r.Published), r.starts}
	}
	c.latest, c.checksums[r.Version], c.refused = r, r.Checksum, nil
	if r.waitsAt(r.Published) {
		c.due[r.Version] = r.Effective
	}
	return r, nil
}

// judge returns the release that a publication would be, were it next in the log.
func (c *chain) judge(p *ledgerv1.Publication, logged policy.Instant) (*Release, error) {
	var proposal ledgerv1.Proposal
	if err := proposal.UnmarshalVT(p.GetProposal()); err != nil || proposal.GetVersion() == 0 || len(proposal.GetChecksum()) != sha256.Size {
		return nil, errors.New("the release is corrupt: it has no version or checksum")
	}
	r := &Release{
		Version: proposal.GetVersion(), Checksum: Checksum(proposal.GetChecksum()),
		Reason: proposal.GetReason(), Impact: proposal.GetImpact(),
		Published:  policy.Instant(p.GetPublishedUs()),
		Effective:  policy.Instant(max(proposal.GetEffectiveUs(), p.GetPublishedUs())),
		TTL:        time.Duration(proposal.GetTtlUs()) * time.Microsecond,
		RollbackTo: proposal.GetRollbackTo(), Restores: proposal.GetRestores(), Trial: cmp.Or(proposal.GetTrial(), p.GetTrial()),
		Bytes: p.SizeVT(), Delta: p.GetDelta() != nil, publication: p, logged: logged,
	}
	err := c.checkOrder(r, &proposal)
	if err == nil {
		err = checkTrial(r.Trial)
	}
	if err == nil {
		r.Document, err = c.document(p, &proposal)
	}
	if err == nil {
		check := c.checkSignatures
		if p.GetAuthor() == nil && p.GetApprover() == nil {
			check = c.checkVerdict
		}
		if err = check(r, &proposal); err != nil {
			c.refused = r.Document
		}
	}
	if err != nil {
		return nil, fmt.Errorf("version %d: %w", r.Version, err)
	}
	return r, nil
}

func (c *chain) checkOrder(r *Release, proposal *ledgerv1.Proposal) error {
	switch {
	case c.latest == nil:
		return checkSuccession(nil, r.Trial, r.Effective, r.Published)
	case bytes.Equal(r.publication.GetProposal(), c.latest.publication.GetProposal()):
		return ErrDuplicate
	case r.Version <= c.latest.Version:
		return fmt.Errorf("version %d by %s was published first: %w", c.latest.Version, c.latest.Author.Name, ErrConflict)
	case r.Version == c.latest.Version+1 && !bytes.Equal(proposal.GetBaseChecksum(), c.latest.Checksum[:]):
		return fmt.Errorf("it was proposed on top of another version %d than this log's: %w", c.latest.Version, ErrConflict)
	case r.Trial != nil && r.RollbackTo != c.latest.liveVersion():
		return fmt.Errorf("it is a trial beside version %d, which is not this reader's live release", r.RollbackTo)
	}
	return checkSuccession(c.latest, r.Trial, r.Effective, r.Published)
}

func (c *chain) document(p *ledgerv1.Publication, proposal *ledgerv1.Proposal) (document []byte, err error) {
	if p.GetDelta() == nil {
		document, err = decompress(p.GetSnapshot())
	} else {
		base := c.refused
		if c.latest != nil && bytes.Equal(proposal.GetBaseChecksum(), c.latest.Checksum[:]) {
			base = c.latest.Document
		} else if sum := sha256.Sum256(base); !bytes.Equal(proposal.GetBaseChecksum(), sum[:]) {
			return nil, errors.New("it is a delta from a release that this reader lacks")
		}
		if document, err = decompress(p.GetDelta()); err == nil {
			document, err = patch(base, document)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("its policy is corrupt: %w", err)
	}
	if sum := sha256.Sum256(document); !bytes.Equal(sum[:], proposal.GetChecksum()) {
		return nil, errors.New("its policy does not match the checksum that was signed")
	}
	return document, nil
}

func (c *chain) checkSignatures(r *Release, proposal *ledgerv1.Proposal) (err error) {
	p, at := r.publication, max(r.logged, r.Published)
	if r.Author, err = c.trust.verify(p.GetAuthor(), Author, p.GetProposal(), at); err != nil {
		return err
	}
	// Nobody signs the time of publication, so it must lie between two times that can be trusted: the
	// proposal's, which is signed, and the broker's.
	if r.Published < policy.Instant(proposal.GetProposedUs()).Add(-clockSlack) || r.Published > r.logged.Add(clockSlack) {
		return fmt.Errorf("it says it was published at %s, before it was proposed or after the log took it: check the clocks", r.Published)
	}
	if r.Restores != 0 && c.checksums[r.Restores] != r.Checksum && p.GetApprover() == nil {
		return fmt.Errorf("it is not the policy of version %d, which it claims to restore", r.Restores)
	}
	if p.GetApprover() == nil {
		if c.isApprovedRollback(r) {
			return nil
		}
		return errors.New("nobody has approved it: run `quotaledger policy approve` with another person's key")
	}
	if r.Approver, err = c.trust.verify(p.GetApprover(), Approver, p.GetProposal(), at); err != nil {
		return err
	}
	if r.Approver.Name == r.Author.Name {
		return fmt.Errorf("%s is both its author and its approver: another person must approve it", r.Author.Name)
	}
	return nil
}

// isApprovedRollback reports whether a release needs no approver, because it only does what was
// approved with the latest release: go back at once to the version in its RollbackTo. The rollback's
// own RollbackTo must name the live version that it replaces, so that one key alone can never go
// further back. Nor may it bring a policy in before the effective time that was approved for it.
func (c *chain) isApprovedRollback(r *Release) bool {
	return c.latest != nil && r.Version == c.latest.Version+1 && r.Restores != 0 && r.Restores == c.latest.RollbackTo &&
		r.RollbackTo == c.latest.liveVersion() && r.Effective == r.Published && r.TTL == c.latest.TTL && r.Trial == nil &&
		c.due[r.Restores] <= r.Published
}

// waitsAt reports whether the release's effective time is still to come. The first release never
// waits, since it also governs all earlier time.
func (r *Release) waitsAt(at policy.Instant) bool {
	return r.Version > 1 && r.Effective > max(at, r.Published)
}

// liveVersion returns the version that governs every tenant once r is published.
func (r *Release) liveVersion() uint32 {
	if r.Trial != nil {
		return r.RollbackTo
	}
	return r.Version
}
