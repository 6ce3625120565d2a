package embedded

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestATarballWithAnotherDigestIsNotUnpacked(t *testing.T) {
	dir := t.TempDir()
	tarball, path := filepath.Join(dir, "lib.tgz"), filepath.Join(dir, libraryName)
	if err := os.WriteFile(tarball, []byte("something else"), 0o600); err != nil {
		t.Fatal(err)
	}
	pinned, _ := buildFor("linux/amd64")
	if err := pinned.unpack(tarball, path); err == nil || !strings.Contains(err.Error(), "not the pinned") {
		t.Errorf("got %v, want a digest mismatch", err)
	}
	if _, err := os.Stat(path); err == nil {
		t.Error("a library was written")
	}
}

func TestAMissingNPMIsNamedWithTheAlternatives(t *testing.T) {
	for _, variable := range []string{"PATH", "HOME", "XDG_CACHE_HOME"} {
		t.Setenv(variable, t.TempDir())
	}
	t.Setenv(libraryVariable, "")
	_, err := library(t.Context(), nil)
	for _, way := range []string{"install npm", libraryVariable, "--clickhouse"} {
		if err == nil || !strings.Contains(err.Error(), way) {
			t.Errorf("got %v, want %q", err, way)
		}
	}
}
