package export

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"quotaledger/ledger/clickhouse"
)

// ControlSuffix is added to an export's path to name the file of its Control.
const ControlSuffix = ".control.json"

// WriteFile writes an export at path, whole or not at all, and then its control file beside it.
func WriteFile(ctx context.Context, store *clickhouse.Store, path string, o Options) (Control, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return Control{}, fmt.Errorf("%s is not a plain file, so it cannot be replaced", path)
	}
	beside := renameio.WithTempDir(filepath.Dir(path))
	file, err := renameio.NewPendingFile(path, beside, renameio.WithPermissions(0o644), renameio.WithExistingPermissions())
	if err != nil {
		return Control{}, fmt.Errorf("cannot write %s: %w", path, err)
	}
	defer func() { _ = file.Cleanup() }()
	control, err := Write(ctx, store, file, o)
	if err != nil {
		return Control{}, err
	}
	text, err := json.Marshal(control)
	if err != nil {
		return Control{}, err
	}
	// A crash may leave a file without a control file, but never with that of another export.
	if err := os.Remove(path + ControlSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Control{}, err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return Control{}, fmt.Errorf("cannot write %s: %w", path, err)
	}
	return control, renameio.WriteFile(path+ControlSuffix, append(text, '\n'), 0o644, beside)
}
