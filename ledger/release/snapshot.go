package release

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
	"iter"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	snapshotFormat = 1
	// markEvery is how often a snapshot's mark is written while records arrive.
	markEvery = 5 * time.Second
)

// snapshot is a follower's copy of the tenants topic: the records whose signatures it accepted.
//
//	tenants            StoredTenantBatch frames, as the first release wrote them too
//	tenants.mark       a frame with a mark in JSON, which says what part of the topic the file stands for
//	tenants.new        a copy that was begun afresh. It becomes tenants once it has reached the topic's end
//	tenants.lost       the earlier copies that had a record which the topic has lost, oldest first
type snapshot struct {
	path string
	keys tenantKeys

	mu sync.Mutex
	// loaded is how many bytes of tenants have been given to the follower.
	loaded int64
	// file is where records are written, at size. It is nil before resume or begin.
	file *os.File
	size int64
	// frames is memory for add to reuse.
	frames []byte
	// gap says that a write to file has failed, so the mark moves no further.
	gap bool
	// fresh says that file is tenants.new, and settled that it has reached the topic's end once.
	fresh, settled bool
	// readBefore is where the follower was when it began this copy for a new key. The copy is not whole until it is there again.
	readBefore int64
	// mark is true of file, and written is the mark on disk.
	mark, written mark
	writtenAt     time.Time
}

// mark says that the first Bytes of the file tenants are all that a reader with Keys accepts of a topic before Next.
type mark struct {
	Format int `json:"format"`
	// Keys has the time of revocation, or 0, of each trusted key that signs tenant records, by its id.
	Keys map[string]int64 `json:"keys"`
	// Refused has, for each key for which a record was refused, when the topic took the first.
	Refused map[string]policy.Instant `json:"refused,omitempty"`
	Topic   string                    `json:"topic"`
	Next    int64                     `json:"next"`
	// Last is the fingerprint of the record before Next.
	Last     []byte `json:"last"`
	Bytes    int64  `json:"bytes"`
	Checksum uint32 `json:"checksum"`
}

func newSnapshot(dir string, keys tenantKeys) *snapshot {
	return &snapshot{path: filepath.Join(dir, "tenants"), keys: keys}
}

func (k tenantKeys) forMark() map[string]int64 {
	keys := map[string]int64{}
	for id, revoked := range k.revoked {
		keys[id] = int64(revoked)
	}
	return keys
}

// intactMark returns the mark on disk, or why that is not true of the file tenants and of a topic with that id.
func (s *snapshot) intactMark(topicID string) (m mark, err error) {
	frame, err := os.ReadFile(s.path + ".mark")
	if err != nil {
		return m, err
	}
	text, err := readFrame(bytes.NewReader(frame), nil)
	switch {
	case err != nil || json.Unmarshal(text, &m) != nil:
		return m, errDamaged
	case m.Format != snapshotFormat:
		return m, errors.New("it has another format")
	case m.Topic != topicID:
		return m, errors.New("it is of another topic")
	}
	file, err := os.Open(s.path)
	if err != nil {
		return m, err
	}
	defer file.Close()
	sum := crc32.NewIEEE()
	if _, err := io.CopyN(sum, file, m.Bytes); err != nil || sum.Sum32() != m.Checksum {
		return m, errDamaged
	}
	return m, nil
}

// savedBatch is a frame of a file of tenant records. Its batch has not been opened.
type savedBatch struct {
	loggedBatch
	encoded []byte
}

// savedBatches yields a file's batches from an offset on, all in the same memory. A missing file has none.
// An error is the last, and is errDamaged at a bad frame.
func savedBatches(path string, from int64) iter.Seq2[*savedBatch, error] {
	return func(yield func(*savedBatch, error) bool) {
		file, err := os.Open(path)
		if err != nil {
			if !errors.Is(err, os.ErrNotExist) {
				yield(nil, err)
			}
			return
		}
		defer file.Close()
		var b savedBatch
		for reader := bufio.NewReaderSize(io.NewSectionReader(file, from, math.MaxInt64-from), 1<<20); ; {
			if b.encoded, err = readFrame(reader, b.encoded); errors.Is(err, io.EOF) {
				return
			}
			stored := ledgerv1.StoredTenantBatch{Signed: b.emptied()}
			if err != nil || stored.UnmarshalVT(b.encoded) != nil {
				yield(nil, errDamaged)
				return
			}
			if b.logged = policy.Instant(stored.GetLoggedUs()); !yield(&b, nil) {
				return
			}
		}
	}
}

// loadBatches visits a file's batches that begin between two offsets, and returns where the last one ends.
// At damage it cuts the file short, and returns errDamaged.
func loadBatches(path string, from, upTo int64, visit func(*loggedBatch)) (int64, error) {
	for b, err := range savedBatches(path, from) {
		switch {
		case from >= upTo:
			return from, nil
		case errors.Is(err, errDamaged):
			return from, errors.Join(err, os.Truncate(path, from))
		case err != nil:
			return from, err
		}
		b.open(b.logged)
		visit(&b.loggedBatch)
		from += int64(frameHeader + len(b.encoded))
	}
	return from, nil
}

// load is loadBatches for the first upTo bytes of tenants, except those that it has loaded before.
func (s *snapshot) load(upTo int64, visit func(*loggedBatch)) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.loaded, err = loadBatches(s.path, s.loaded, upTo, visit)
	return err
}

// resume makes records follow the mark. Frames that a crash left beyond it are overwritten with the same bytes.
func (s *snapshot) resume(m mark) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mark, s.written, s.readBefore = m, m, 0
	return s.open(s.path, 0)
}

// begin starts a copy of a topic from its first record. The old one stays until settle, for a start without Kafka.
func (s *snapshot) begin(topicID string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readBefore = 0
	return s.beginLocked(topicID)
}

func (s *snapshot) beginLocked(topicID string) error {
	s.mark, s.written = mark{Format: snapshotFormat, Keys: s.keys.forMark(), Topic: topicID}, mark{}
	return s.open(s.path+".new", os.O_CREATE|os.O_TRUNC)
}

// changeKeys goes on under other keys, from a position. If they admit records that were refused, it begins a new copy.
func (s *snapshot) changeKeys(keys tenantKeys, admitsMore bool, at *position) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.keys = keys; !admitsMore {
		s.mark.Keys, s.written = keys.forMark(), mark{}
		return nil
	}
	if s.loaded = 0; at.topicID == "" {
		return nil
	}
	s.readBefore = max(s.readBefore, at.next)
	return s.beginLocked(at.topicID)
}

func (s *snapshot) open(path string, flags int) (err error) {
	s.closeFile()
	s.size, s.gap, s.fresh, s.settled = s.mark.Bytes, false, path != s.path, false
	s.file, err = os.OpenFile(path, os.O_WRONLY|flags, 0o600)
	return err
}

func (s *snapshot) closeFile() {
	if s.file != nil {
		_ = s.file.Close() // Whatever a mark covers was synced.
		s.file = nil
	}
}

// add writes the accepted ones of the topic's next batches. next and last say where the topic has been read to.
// What a failure leaves out is read from the topic at the next start.
func (s *snapshot) add(batches []loggedBatch, next int64, last []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		return nil
	}
	frames, encoded := s.frames[:0], []byte(nil)
	for i := range batches {
		if b := &batches[i]; b.refusal == nil {
			stored := ledgerv1.StoredTenantBatch{Signed: &b.signed, LoggedUs: int64(b.logged)}
			encoded = slices.Grow(encoded[:0], stored.SizeVT())[:stored.SizeVT()]
			_, _ = stored.MarshalToSizedBufferVT(encoded) // Encoding into memory never fails.
			frames = appendFrame(frames, encoded)
		} else if refused, ok := errors.AsType[*keyError](b.refusal); ok {
			if s.mark.Refused == nil {
				s.mark.Refused = map[string]policy.Instant{}
			}
			noteFirst(s.mark.Refused, refused.id, refused.at)
		}
	}
	s.frames = frames
	_, err := s.file.WriteAt(frames, s.size)
	if err == nil && !s.fresh {
		err = s.file.Sync()
	}
	if err != nil {
		s.gap = true
		return err
	}
	if s.size += int64(len(frames)); !s.gap {
		s.mark.Next, s.mark.Last = next, last
		s.mark.Bytes, s.mark.Checksum = s.size, crc32.Update(s.mark.Checksum, crc32.IEEETable, frames)
	}
	return nil
}

// settle is called when the follower has reached the end of a topic. It puts a fresh copy in the old one's place,
// and writes the mark if that is due.
func (s *snapshot) settle(topicID string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil || s.gap || s.mark.Topic != topicID || s.mark.Next < s.readBefore || s.settled && time.Since(s.writtenAt) < markEvery {
		return nil
	}
	if !s.settled {
		if err := s.replace(); err != nil {
			s.closeFile()
			return err
		}
	}
	return s.writeMark()
}

func (s *snapshot) replace() error {
	if err := errors.Join(s.file.Truncate(s.mark.Bytes), s.file.Sync()); err != nil {
		return err
	}
	if s.fresh {
		if err := s.keepLost(); err != nil {
			return err
		}
		if err := os.Rename(s.path+".new", s.path); err != nil {
			return err
		}
	}
	s.fresh, s.settled, s.loaded = false, true, s.mark.Bytes
	return nil
}

func (s *snapshot) writeMark() error {
	if s.file == nil || s.fresh || s.mark.Next == s.written.Next {
		return nil
	}
	text, err := json.Marshal(s.mark)
	if err == nil {
		err = renameio.WriteFile(s.path+".mark", appendFrame(nil, text), 0o600, renameio.WithTempDir(filepath.Dir(s.path)))
	}
	if s.writtenAt = time.Now(); err == nil {
		s.written = s.mark
	}
	return err
}

func (s *snapshot) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.writeMark() // An older mark only makes the next start read more.
	s.closeFile()
}
