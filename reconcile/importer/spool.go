package importer

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"

	"google.golang.org/protobuf/encoding/protodelim"

	"quotaledger/internal/usagerow"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// scratchFile returns a temporary file that has no name, so it is gone however the process ends.
func scratchFile() (*os.File, error) {
	file, err := os.CreateTemp("", "quotaledger-import-")
	if err != nil {
		return nil, fmt.Errorf("an import needs temporary space; set TMPDIR: %w", err)
	}
	return file, os.Remove(file.Name())
}

// rewind makes a scratch file that has been written ready to be read.
func rewind(file *os.File, writer *bufio.Writer) error {
	err := writer.Flush()
	_, seekErr := file.Seek(0, io.SeekStart)
	return errors.Join(err, seekErr)
}

// spool keeps rows on disk: they are added, and then read back.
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

func (s *spool) add(r usagerow.Row) error {
	s.count, s.earliest, s.latest = s.count+1, min(s.earliest, r.At()), max(s.latest, r.At())
	// A failed write sticks, and shows in the next one. An id holds no control character.
	_, _ = s.writer.WriteString(r.FormerID + "\n" + string(r.Content[:]))
	_, err := protodelim.MarshalTo(s.writer, r.Entry)
	return err
}

func (s *spool) entries(yield func(*ledgerv1.Entry, error) bool) {
	s.all()(func(r usagerow.Row, err error) bool { return yield(r.Entry, err) })
}

func (s *spool) all() iter.Seq2[usagerow.Row, error] {
	return func(yield func(usagerow.Row, error) bool) {
		if err := rewind(s.file, s.writer); err != nil {
			yield(usagerow.Row{}, err)
			return
		}
		reader := bufio.NewReader(s.file)
		for range s.count {
			formerID, err := reader.ReadString('\n')
			r := usagerow.Row{FormerID: strings.TrimSuffix(formerID, "\n"), Entry: &ledgerv1.Entry{}}
			_, contentErr := io.ReadFull(reader, r.Content[:])
			if err = errors.Join(err, contentErr, protodelim.UnmarshalFrom(reader, r.Entry)); !yield(r, err) || err != nil {
				return
			}
		}
	}
}
