//go:build !linux

package journal

import (
	"os"

	"golang.org/x/sys/unix"
)

func allocate(file *os.File, size int64) error {
	_, err := file.WriteAt(make([]byte, size), 0)
	return err
}

// flush makes what was written through the mapping durable.
func (s *segment) flush() error {
	if err := unix.Msync(s.mapped, unix.MS_SYNC); err != nil {
		return err
	}
	return s.file.Sync()
}
