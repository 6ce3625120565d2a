package journal

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func allocate(file *os.File, size int64) error {
	for {
		switch err := unix.Fallocate(int(file.Fd()), 0, 0, size); {
		case errors.Is(err, unix.EOPNOTSUPP):
			return file.Truncate(size)
		case !errors.Is(err, unix.EINTR):
			return err
		}
	}
}

// flush makes what was written through the mapping durable. On Linux, msync is an fdatasync.
func (s *segment) flush() error { return unix.Msync(s.mapped, unix.MS_SYNC) }
