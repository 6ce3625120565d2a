package e2e

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"quotaledger/test/servers"
)

// waitLimit bounds every wait. Only a failing test uses it up.
const waitLimit = 2 * time.Minute

func TestMain(m *testing.M) {
	// These tests mostly wait, so more of them fit than there are cores. -parallel still wins.
	_ = flag.Set("test.parallel", "4")
	os.Exit(m.Run())
}

const stamp = "v0.0.0-e2e"

// build installs the product once, into a folder of its own, with the race detector if the tests have it.
var build = sync.OnceValues(func() (string, error) {
	const root = "../.."
	// go test caches a result until a file that the test read changes, and cannot see into go build.
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != root && entry.IsDir() && (entry.Name() == "bin" || entry.Name() == "sdk" || entry.Name()[0] == '.') {
			return fs.SkipDir
		}
		return err
	})
	if err != nil {
		return "", err
	}
	dir, err := servers.TempDir()
	if err != nil {
		return "", err
	}
	install := exec.Command("make", "-C", root, "install", "VERSION="+stamp)
	install.Env = append(os.Environ(), "GOBIN="+dir)
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		install.Env = append(install.Env, "GOFLAGS="+os.Getenv("GOFLAGS")+" -race")
	}
	if output, err := install.CombinedOutput(); err != nil {
		return "", fmt.Errorf("make install: %w\n%s", err, output)
	}
	return filepath.Join(dir, "quotaledger"), nil
})

func TestMakeInstallStampsTheVersion(t *testing.T) {
	t.Parallel()
	run(t, nil, "version").expect(0, "quotaledger "+stamp+" "+runtime.GOOS)
}

func binary(t *testing.T) string {
	t.Helper()
	path, err := build()
	must(t, err)
	return path
}

// outcome is how a command ended.
type outcome struct {
	t              *testing.T
	args           []string
	status         int
	stdout, stderr string
}

// run runs the binary to its end, in an empty folder.
func run(t *testing.T, env []string, args ...string) outcome {
	t.Helper()
	return runIn(t, t.TempDir(), env, binary(t), args...)
}

func runIn(t *testing.T, dir string, env []string, path string, args ...string) outcome {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*waitLimit) // The fuzzer is one command.
	defer cancel()
	cmd := exec.CommandContext(ctx, path, args...)
	var stdout, stderr bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, append(os.Environ(), env...), &stdout, &stderr
	cmd.WaitDelay = waitLimit // A shell that is killed leaves its child holding the pipes.
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return outcome{t, append([]string{filepath.Base(path)}, args...), cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// expect fails the test unless the command ended with status and printed every one of words.
func (o outcome) expect(status int, words ...string) outcome {
	o.t.Helper()
	printed := o.stdout + o.stderr
	if o.status != status || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(printed, w) }) {
		o.t.Fatalf("%s: want exit status %d and %q, got %d and:\n%s", strings.Join(o.args, " "), status, words, o.status, printed)
	}
	return o
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// eventually pauses longer after a costly look, which would otherwise take the processor from what it waits for.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	giveUp := time.Now().Add(waitLimit)
	for began := time.Now(); !holds(); began = time.Now() {
		if time.Now().After(giveUp) {
			t.Fatalf("waited %s for this: %s", waitLimit, what)
		}
		time.Sleep(min(max(2*time.Since(began), 100*time.Millisecond), time.Second))
	}
}
