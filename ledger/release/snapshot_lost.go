package release

import (
	"bufio"
	"bytes"
	"errors"
	"iter"
	"path/filepath"

	"github.com/google/renameio/v2"
)

const lostSuffix = ".lost"

// keepLost adds the file tenants to tenants.lost, unless tenants.new has every batch of it that still counts, in the
// same order. It adds all of it, since the order of the lost records among the others matters.
func (s *snapshot) keepLost() error {
	if lost, err := s.lacksOld(); err != nil || !lost {
		return err
	}
	file, err := renameio.NewPendingFile(s.path+lostSuffix, renameio.WithPermissions(0o600), renameio.WithTempDir(filepath.Dir(s.path)))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }() // It only removes a file that was not put in place.
	writer := bufio.NewWriter(file)
	for _, path := range []string{s.path + lostSuffix, s.path} {
		for saved, err := range savedBatches(path, 0) {
			if errors.Is(err, errDamaged) {
				break
			} else if err != nil {
				return err
			}
			_, _ = writer.Write(appendFrame(nil, saved.encoded)) // Flush reports a failure.
		}
	}
	if err := writer.Flush(); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

func (s *snapshot) lacksOld() (bool, error) {
	nextFresh, stop := iter.Pull2(savedBatches(s.path+".new", 0))
	defer stop()
	for old, err := range savedBatches(s.path, 0) {
		if errors.Is(err, errDamaged) {
			break
		} else if err != nil {
			return false, err
		}
		for found := s.keys.check(&old.loggedBatch) != nil; !found; {
			fresh, err, more := nextFresh()
			if err != nil || !more {
				return true, err
			}
			found = bytes.Equal(fresh.signed.GetBatch(), old.signed.GetBatch())
		}
	}
	return false, nil
}
