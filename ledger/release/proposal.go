package release

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	maxNoteBytes = 4 << 10
	minTTL       = time.Second
)

// Draft is a change that an author wants to make.
type Draft struct {
	// Name is the policy's file, for messages.
	Name     string
	Document []byte
	// Reason is required.
	Reason, Impact string
	// Effective is 0 for the moment of publication.
	Effective policy.Instant
	// TTL defaults to that of the previous release, or to defaultTTL.
	TTL time.Duration
	// Restores is, for a rollback, the version that Document came from.
	Restores uint32
	Trial    *ledgerv1.Trial
}

// Proposal is a signed draft on its way to the log. It holds all that a reviewer needs, and can be kept in a file.
type Proposal struct {
	Draft
	Version  uint32
	Checksum Checksum
	// TryAs is a trial that the publisher chooses, where the Draft has none. Nobody signs it.
	TryAs *ledgerv1.Trial

	base             []byte
	proposed         policy.Instant
	rollbackTo       uint32
	author, approver *ledgerv1.Signature
	parsed           *policy.Policy
	// keptPlans is nil until KeepPlans is called.
	keptPlans []string
}

// Policy parses the proposal's policy, once: that takes seconds for a large one.
func (p *Proposal) Policy() (_ *policy.Policy, err error) {
	if p.parsed == nil {
		p.parsed, err = policy.Parse(p.Name, p.Document)
	}
	return p.parsed, err
}

// Propose checks a draft's policy, and signs it as the release after base, which is nil for the first.
func Propose(base *Release, draft Draft, author Key, now policy.Instant) (*Proposal, error) {
	p := &Proposal{Draft: draft, Version: 1, proposed: now}
	if base != nil {
		p.Version, p.base, p.rollbackTo = base.Version+1, base.Checksum[:], base.liveVersion()
		p.TTL = cmp.Or(p.TTL, base.TTL)
		// A release that overtakes a waiting one goes back to what was in force. Readers fix a rollback's own pointer.
		if p.Restores == 0 {
			p.rollbackTo = base.liveBefore(p.Effective, now)
		}
	}
	p.TTL = cmp.Or(p.TTL, defaultTTL)
	p.Document = normalize(p.Document)
	p.Checksum = ChecksumOf(p.Document)
	if err := p.check(); err != nil {
		return nil, err
	}
	if err := checkSuccession(base, p.Trial, p.Effective, now); err != nil {
		return nil, err
	}
	if _, err := p.Policy(); err != nil {
		return nil, err
	}
	p.author = author.sign(Author, p.signed())
	return p, nil
}

func (p *Proposal) check() error {
	switch {
	case strings.TrimSpace(p.Reason) == "":
		return errors.New("a release needs a reason")
	case p.TTL < minTTL:
		return fmt.Errorf("a TTL of %s is too short: the least is %s", p.TTL, minTTL)
	case p.Effective < 0 || p.Effective >= policy.Forever:
		return fmt.Errorf("a release cannot take effect at %s", p.Effective)
	case len(p.Document) > maxDocumentBytes:
		return fmt.Errorf("%s is over the limit of %d MiB: move its tenants to tenant records", p.Name, maxDocumentBytes>>20)
	}
	return cmp.Or(checkNote(p.Reason), checkNote(p.Impact), checkTrial(p.Trial))
}

func checkNote(text string) error {
	if len(text) > maxNoteBytes || !utf8.ValidString(text) {
		return fmt.Errorf("a release's reason and impact must each be UTF-8 text of at most %d bytes", maxNoteBytes)
	}
	return nil
}

// signed returns the bytes that the signatures cover. They follow from the fields alone, so a
// reviewer who has read the file has read what is signed.
func (p *Proposal) signed() []byte {
	encoded, _ := (&ledgerv1.Proposal{ // Encoding into memory never fails.
		Version: p.Version, Checksum: p.Checksum[:], BaseChecksum: p.base, Reason: p.Reason, Impact: p.Impact,
		ProposedUs: int64(p.proposed), EffectiveUs: int64(p.Effective), TtlUs: p.TTL.Microseconds(),
		RollbackTo: p.rollbackTo, Restores: p.Restores, Trial: p.Trial,
	}).MarshalVT()
	return encoded
}

// publication returns the proposal in the form that the log holds, without the policy, which setBody adds.
func (p *Proposal) publication(now policy.Instant) *ledgerv1.Publication {
	return &ledgerv1.Publication{Proposal: p.signed(), Author: p.author, Approver: p.approver, PublishedUs: int64(now), Trial: p.TryAs}
}

// Approve adds a second person's signature, and returns the author. It needs no log.
func (p *Proposal) Approve(trust Trust, approver Key, now policy.Instant) (Signer, error) {
	if err := trust.Validate(); err != nil {
		return Signer{}, err
	}
	author, err := trust.verify(p.author, Author, p.signed(), now)
	if err != nil {
		return author, err
	}
	if approver.id() == author.KeyID {
		return author, fmt.Errorf("this key of %s signed the proposal: another person must approve it", author.Name)
	}
	key, err := trust.Signer(approver, Approver, now)
	if err != nil {
		return author, err
	}
	if key.Name == author.Name {
		return author, fmt.Errorf("%s wrote the proposal: another person must approve it", author.Name)
	}
	p.approver = approver.sign(Approver, p.signed())
	return author, nil
}

// A proposal's file is a header in JSON, a line of three dashes, and the policy as it was written.
const separator = "\n---\n"

type header struct {
	Format       uint32              `json:"format"`
	Version      uint32              `json:"version"`
	Reason       string              `json:"reason"`
	Impact       string              `json:"impact"`
	Proposed     policy.Instant      `json:"proposed"`
	Effective    policy.Instant      `json:"effective,omitempty"`
	TTL          string              `json:"ttl"`
	RollbackTo   uint32              `json:"rollback_to,omitempty"`
	Restores     uint32              `json:"restores,omitempty"`
	Trial        *ledgerv1.Trial     `json:"trial,omitempty"`
	Checksum     string              `json:"checksum"`
	BaseChecksum string              `json:"base_checksum,omitempty"`
	Author       *ledgerv1.Signature `json:"author"`
	Approver     *ledgerv1.Signature `json:"approver,omitempty"`
}

// Encode returns the proposal as a text file.
func (p *Proposal) Encode() ([]byte, error) {
	text, err := json.MarshalIndent(header{
		Format: format, Version: p.Version, Reason: p.Reason, Impact: p.Impact, Proposed: p.proposed, Effective: p.Effective,
		TTL: p.TTL.String(), RollbackTo: p.rollbackTo, Restores: p.Restores, Trial: p.Trial,
		Checksum: p.Checksum.String(), BaseChecksum: hex.EncodeToString(p.base), Author: p.author, Approver: p.approver,
	}, "", "  ")
	if err != nil {
		return nil, fmt.Errorf("encode the proposal: %w", err)
	}
	return append(append(text, separator...), p.Document...), nil
}

// ErrNotProposal marks a file that has no proposal's header.
var ErrNotProposal = errors.New("is not a proposal: make one from a policy with `quotaledger policy propose`")

// DecodeProposal reads what Encode wrote. name is the file, for messages.
func DecodeProposal(name string, text []byte) (*Proposal, error) {
	top, document, found := bytes.Cut(normalize(text), []byte(separator))
	var h header
	if err := json.Unmarshal(top, &h); err != nil || !found || h.Format == 0 {
		return nil, fmt.Errorf("%s %w", name, ErrNotProposal)
	}
	if err := checkFormat(h.Format); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	ttl, ttlErr := time.ParseDuration(h.TTL)
	base, baseErr := hex.DecodeString(h.BaseChecksum)
	p := &Proposal{
		Draft: Draft{
			Name: name, Document: document, Reason: h.Reason, Impact: h.Impact,
			Effective: h.Effective, TTL: ttl, Restores: h.Restores, Trial: h.Trial,
		},
		Version: h.Version, Checksum: ChecksumOf(document),
		base: base, proposed: h.Proposed, rollbackTo: h.RollbackTo, author: h.Author, approver: h.Approver,
	}
	if ttlErr != nil || baseErr != nil || p.Checksum.String() != h.Checksum {
		return nil, fmt.Errorf("%s was changed after it was signed: change the policy itself, and propose it again", name)
	}
	if err := p.check(); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return p, nil
}
