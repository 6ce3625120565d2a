//go:build real

package main

import (
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"quotaledger/test/servers"
)

// healWithin is several times the slowest round that docs/faults.md reports, so that a busy machine
// does not fail the test.
const healWithin = 90 * time.Second

// TestTheShortRun injects every kind of fault at least once, in a few rounds of many faults each.
func TestTheShortRun(t *testing.T) {
	dir, err := servers.TempDir()
	if err != nil {
		t.Fatal(err)
	}
	binary := filepath.Join(dir, "quotaledger")
	if printed, err := exec.CommandContext(t.Context(), "go", "build", "-o", binary, "../../cmd/quotaledger").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, printed)
	}
	if err := runInFolder(options{binary: binary, seed: 1, rate: 1000, overlap: 12, healWithin: healWithin, limit: 10 * time.Minute}); err != nil {
		t.Fatal(err)
	}
}
