package release

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// folder is a follower's copy of the releases that it accepted. Its snapshot of tenant records is beside them.
//
//	0000000007.release   a StoredRelease, whole, so that damage to one costs no other
//	heard                empty; modified when the follower last had all that the log had
//
// A frame is a length, a CRC-32C and the message. A release's file is one frame.
type folder struct{ dir string }

const (
	releaseSuffix = ".release"
	frameHeader   = 8
	maxFrameBytes = 2 * maxDocumentBytes
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errDamaged = errors.New("it is damaged")
)

func appendFrame(to, payload []byte) []byte {
	to = binary.LittleEndian.AppendUint32(to, uint32(len(payload)))
	return append(binary.LittleEndian.AppendUint32(to, crc32.Checksum(payload, castagnoli)), payload...)
}

// readFrame returns the payload, in room's memory if that is large enough. It returns io.EOF only at a clean end.
func readFrame(from io.Reader, room []byte) ([]byte, error) {
	head := slices.Grow(room[:0], frameHeader)[:frameHeader]
	if _, err := io.ReadFull(from, head); errors.Is(err, io.EOF) {
		return nil, io.EOF
	} else if size := int(binary.LittleEndian.Uint32(head)); err == nil && size > 0 && size <= maxFrameBytes {
		checksum, payload := binary.LittleEndian.Uint32(head[4:]), slices.Grow(head[:0], size)[:size]
		if _, err := io.ReadFull(from, payload); err == nil && crc32.Checksum(payload, castagnoli) == checksum {
			return payload, nil
		}
	}
	return nil, errDamaged
}

func (f *folder) saveRelease(r *Release) error {
	p := r.publication
	whole := &ledgerv1.Publication{
		Proposal: p.GetProposal(), Author: p.GetAuthor(), Approver: p.GetApprover(), PublishedUs: p.GetPublishedUs(), Trial: p.GetTrial(),
		KeepsCalendars: p.GetKeepsCalendars(), UnusedTenants: p.GetUnusedTenants(), KeptPlans: p.GetKeptPlans(),
	}
	if err := setBody(whole, r.Version, nil, r.Document); err != nil {
		return err
	}
	encoded, err := (&ledgerv1.StoredRelease{Format: format, Publication: whole, LoggedUs: int64(r.logged)}).MarshalVT()
	if err != nil {
		return err
	}
	path := filepath.Join(f.dir, fmt.Sprintf("%010d%s", r.Version, releaseSuffix))
	return renameio.WriteFile(path, appendFrame(nil, encoded), 0o600, renameio.WithTempDir(f.dir))
}

// releaseFiles returns the paths of the saved releases, oldest first.
func (f *folder) releaseFiles() ([]string, error) {
	files, err := os.ReadDir(f.dir)
	var paths []string
	for _, file := range files {
		if strings.HasSuffix(file.Name(), releaseSuffix) {
			paths = append(paths, filepath.Join(f.dir, file.Name()))
		}
	}
	return paths, err
}

// loadRelease judges a saved release afresh, so that a key revoked since then counts.
func loadRelease(path string, into *chain) (*Release, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var stored ledgerv1.StoredRelease
	if encoded, err := readFrame(file, nil); err != nil || stored.UnmarshalVT(encoded) != nil {
		return nil, errDamaged
	}
	if err := checkFormat(stored.GetFormat()); err != nil {
		return nil, err
	}
	return into.accept(stored.GetPublication(), policy.Instant(stored.GetLoggedUs()))
}

func (f *folder) saveCaughtUpAt(at time.Time) error {
	path := filepath.Join(f.dir, "heard")
	return errors.Join(os.WriteFile(path, nil, 0o600), os.Chtimes(path, at, at))
}

// loadCaughtUpAt returns the zero time if the follower has never caught up.
func (f *folder) loadCaughtUpAt() time.Time {
	info, err := os.Stat(filepath.Join(f.dir, "heard"))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
