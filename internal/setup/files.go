package setup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// The modes of files.
const secret, public fs.FileMode = 0o600, 0o644

// newFiles makes files and folders that did not exist, and can take them all back. After a failure it makes nothing more.
type newFiles struct {
	root string
	// made has the absolute path of everything made so far, each folder before what it holds.
	made []string
	err  error
}

func (n *newFiles) fail(err error) {
	if n.err == nil {
		n.err = err
	}
}

// begin fails if the root has any of the names already, and otherwise makes it and the folders above it.
func (n *newFiles) begin(names ...string) {
	for _, name := range names {
		if _, err := os.Lstat(filepath.Join(n.root, name)); err == nil {
			n.fail(fmt.Errorf("%s exists, and init replaces nothing; name another folder", filepath.Join(n.root, name)))
		}
	}
	var missing []string
	for up := "."; ; up = filepath.Join(up, "..") {
		if _, err := os.Lstat(filepath.Join(n.root, up)); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		missing = append(missing, up)
	}
	for _, up := range slices.Backward(missing) {
		n.create(up, func(path string) error { return os.Mkdir(path, 0o755) }) //nolint:gosec // The secrets have a folder of their own.
	}
}

// create has write make a path under the root. If write fails, it must leave the path as it was.
func (n *newFiles) create(name string, write func(path string) error) {
	if n.err != nil {
		return
	}
	path := filepath.Join(n.root, name)
	if n.err = write(path); n.err == nil {
		n.made = append(n.made, path)
	}
}

// folder makes one that only its owner may enter.
func (n *newFiles) folder(name string) {
	n.create(name, func(path string) error { return os.Mkdir(path, 0o700) })
}

func (n *newFiles) file(name string, text []byte, mode fs.FileMode) {
	n.create(name, func(path string) error {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return err
		}
		_, err = file.Write(text)
		if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
			return errors.Join(err, os.Remove(path))
		}
		return nil
	})
}

// undo removes what was made, and returns the cause with whatever could not be removed.
func (n *newFiles) undo(cause error) error {
	for _, path := range slices.Backward(n.made) {
		cause = errors.Join(cause, os.Remove(path))
	}
	return cause
}
