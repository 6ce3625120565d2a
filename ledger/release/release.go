// Package release carries policies and tenant records through Kafka, signed.
//
// Every reader applies the same rules to the same records in the same order, so
// all agree on which of two concurrent publications won, and none needs to trust Kafka's writers.
// A Follower keeps a policy.History current, and keeps what it accepted on disk.
package release

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// format is the format number of the records and files that this build writes, and the newest that it reads.
const format = 1

// maxDocumentBytes bounds a policy's text.
const maxDocumentBytes = policy.MaxBytes

// defaultTTL is how long an enforcer may go without word from the log before its release is stale.
const defaultTTL = time.Hour

// Checksum is the SHA-256 of a policy's text.
type Checksum [sha256.Size]byte

// ChecksumOf ignores a byte order mark and carriage returns before line feeds, which editors and git add.
func ChecksumOf(document []byte) Checksum { return sha256.Sum256(normalize(document)) }

// String returns the checksum in hexadecimal.
func (c Checksum) String() string { return hex.EncodeToString(c[:]) }

func normalize(text []byte) []byte {
	for {
		shorter := bytes.ReplaceAll(bytes.TrimPrefix(text, []byte("\ufeff")), []byte("\r\n"), []byte("\n"))
		if len(shorter) == len(text) {
			return shorter
		}
		text = shorter
	}
}

// Release is one version of the policy that the log holds and trusted keys signed.
type Release struct {
	Version  uint32
	Checksum Checksum
	Document []byte

	Author Signer
	// Approver is empty for a rollback to the previous release's RollbackTo, which was approved with that release.
	Approver       Signer
	Reason, Impact string

	Published, Effective policy.Instant
	TTL                  time.Duration
	// RollbackTo is the version that a rollback of this release would bring back.
	RollbackTo uint32
	// Restores is the version whose policy this release brought back, or 0.
	Restores uint32
	// Trial is nil for a release that governs every tenant.
	Trial *ledgerv1.Trial
	// Verdict is set on a release that ended a trial by itself. Its author and approver are the trial's.
	Verdict Verdict

	// Bytes is the release's size in the log.
	Bytes int
	// Delta says that the log holds it as changes to the previous release, and not whole.
	Delta bool

	publication *ledgerv1.Publication
	logged      policy.Instant
	// starts leads from the latest live release, up to this one, back to the first.
	starts *start
}

// start is when a live release takes effect.
type start struct {
	version   uint32
	effective policy.Instant
	// scheduled says that it was published ahead of that time.
	scheduled bool
	previous  *start
}

// liveBefore returns the live version, up to r, that is in force now or, for a later instant, just before that.
func (r *Release) liveBefore(at, now policy.Instant) uint32 {
	for s := r.starts; s != nil; s = s.previous {
		if !s.scheduled || s.effective <= now || s.effective < at {
			return s.version
		}
	}
	return r.liveVersion()
}

// Compile parses the release's policy.
func (r *Release) Compile() (policy.Release, error) {
	compiled, err := policy.Parse(fmt.Sprintf("release %d", r.Version), r.Document)
	if err == nil {
		compiled = compiled.KeepingPlans(r.publication.GetKeptPlans())
	}
	return policy.Release{Version: r.Version, Effective: r.Effective, Policy: compiled}, err
}

// Stage is whom a release governs.
type Stage string

// The stages.
const (
	// Live governs every tenant, a Canary some of them, and a Shadow none.
	Live   Stage = "live"
	Canary Stage = "canary"
	Shadow Stage = "shadow"
)

// Stage returns whom the release governs.
func (r *Release) Stage() Stage {
	switch {
	case r.Trial == nil:
		return Live
	case r.Trial.GetCanaryBasisPoints() == 0:
		return Shadow
	}
	return Canary
}
