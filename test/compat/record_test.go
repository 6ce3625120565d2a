//go:build buf

package compat

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var (
	newRelease  = flag.String("release", "", "record the baseline of a release under this `name`")
	releaseTree = flag.String("tree", thisTree, "the source `folder` of that release")
)

// TestRecordABaseline is `make baseline`. It does nothing without -release.
func TestRecordABaseline(t *testing.T) {
	if *newRelease == "" {
		return
	}
	target := filepath.Join(releases, *newRelease)
	if _, err := os.Stat(target); err == nil {
		t.Fatalf("%s exists, and a released baseline never changes; choose another name", target)
	}
	// The files are gathered elsewhere, so that a failure leaves no partial baseline.
	dir, p := t.TempDir(), startProgram(t, *releaseTree)
	for _, l := range listings {
		lines := slices.Compact(slices.Sorted(slices.Values(l.list(t, p))))
		writeFile(t, filepath.Join(dir, l.file), strings.Join(lines, "\n")+"\n")
	}
	writeGoAPI(t, filepath.Join(dir, goAPIFile), publicPackages(t, p.tree))
	output(t, exec.CommandContext(t.Context(), buf, "build", filepath.Join(p.tree, "schemas"), "--exclude-source-info", "--output", filepath.Join(dir, protobufFile)))
	must(t, os.CopyFS(target, os.DirFS(dir)))
}
