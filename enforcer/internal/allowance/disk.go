package allowance

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Disk is a few named files that survive the death of the process.
type Disk interface {
	Load(name string) ([]byte, error)
	Append(name string, data []byte) error
	Replace(name string, data []byte) error
}

// Folder is a Disk in the folder of that path.
type Folder string

// Load returns a file's content, or nothing if it does not exist.
func (f Folder) Load(name string) ([]byte, error) {
	data, err := os.ReadFile(filepath.Join(string(f), name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// Append adds to a file that Replace made. It does not fsync: a check waits for it.
func (f Folder) Append(name string, data []byte) error {
	file, err := os.OpenFile(filepath.Join(string(f), name), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

// Replace swaps a file's content, or changes nothing.
func (f Folder) Replace(name string, data []byte) error {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(string(f), name), data, 0o600, renameio.WithTempDir(string(f)))
}
