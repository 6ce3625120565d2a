package importer

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"google.golang.org/protobuf/encoding/protodelim"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// row is a line of the file as an entry.
type row struct {
	line  int
	entry *ledgerv1.Entry
	// content is set if the row has no id.
	content digest
}

// scratchFile returns a temporary file that has no name, so it is gone however the process ends.
func scratchFile() (*os.File, error) {
	file, err := os.CreateTemp("", "quotaledger-import-")
	if err != nil {
		return nil, fmt.Errorf("an import needs temporary space; set TMPDIR: %w", err)
	}
	return file, os.Remove(file.Name())
}

// spool keeps rows on disk: they are added, and then read back once.
type spool struct {
	file             *os.File
	writer           *bufio.Writer
	count            int64
	earliest, latest policy.Instant
}

func newSpool() (*spool, error) {
	file, err := scratchFile()
	return &spool{file: file, writer: bufio.NewWriter(file), earliest: policy.Forever}, err
}

func (s *spool) close() { _ = s.file.Close() }

func (s *spool) add(r row) error {
	at := policy.Instant(r.entry.GetTimeUs())
	s.count, s.earliest, s.latest = s.count+1, min(s.earliest, at), max(s.latest, at)
	// A failed write sticks, and shows in the next one.
	_, _ = s.writer.Write(append(binary.AppendVarint(s.writer.AvailableBuffer(), int64(r.line)), r.content[:]...))
	_, err := protodelim.MarshalTo(s.writer, r.entry)
	return err
}

func (s *spool) all() iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		err := s.writer.Flush()
		_, seekErr := s.file.Seek(0, io.SeekStart)
		if err = errors.Join(err, seekErr); err != nil {
			yield(row{}, err)
			return
		}
		reader := bufio.NewReader(s.file)
		for range s.count {
			line, err := binary.ReadVarint(reader)
			r := row{line: int(line), entry: &ledgerv1.Entry{}}
			_, contentErr := io.ReadFull(reader, r.content[:])
			if err = errors.Join(err, contentErr, protodelim.UnmarshalFrom(reader, r.entry)); !yield(r, err) || err != nil {
				return
			}
		}
	}
}
