package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"quotaledger/internal/embedded/servers"
)

var fenced = regexp.MustCompile("(?s)```(yaml|sh)\n(.*?)```")

// The page's blocks run as typed, in an empty folder. Only the ports differ.
func TestGettingStartedWorksAsWritten(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	dev := &process{t: t}
	var err error
	for _, address := range []*string{&dev.grpc, &dev.http} {
		*address, err = servers.FreeAddr()
		must(t, err)
	}
	env := []string{
		"PATH=" + filepath.Dir(binary(t)) + ":" + os.Getenv("PATH"),
		"QUOTALEDGER_GRPC=" + dev.grpc, "QUOTALEDGER_HTTP=" + dev.http, "QUOTALEDGER_ENFORCER_REDIS_WAIT=10s",
	}
	shell := func(script string) string {
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", strings.ReplaceAll(script, "127.0.0.1:8080", dev.http))
		cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", script, err, output)
		}
		return string(output)
	}

	var printed string
	for _, block := range fenced.FindAllStringSubmatch(readFile(t, "docs/getting-started.md"), -1) {
		switch kind, text := block[1], block[2]; {
		case kind == "yaml":
			must(t, os.WriteFile(filepath.Join(dir, "policy.yaml"), []byte(text), 0o600))
		case strings.HasPrefix(text, "quotaledger dev"):
			dev.Args, dev.Env, dev.Log = []string{"sh", "-c", `cd "$0" && exec ` + text, dir}, env, filepath.Join(dir, "dev.log")
			dev.Ready = func() error { _, err := os.Stat(filepath.Join(dir, ".quotaledger", "config.yaml")); return err }
			dev.start()
			defer dev.stop()
		default:
			printed += shell(text)
		}
	}
	must(t, dev.probe("/console/"))

	// What the page says will happen.
	cells := strings.Join(strings.FieldsFunc(printed, func(r rune) bool { return strings.ContainsRune(" \n|│", r) }), " ")
	for _, want := range []string{`"allowed":true`, "false quota", "acme 5 3 2", "1.00"} {
		if !strings.Contains(cells, want) {
			t.Errorf("want %q in:\n%s", want, printed)
		}
	}
	denial := regexp.MustCompile(`Z (\w+-\d+) false quota`).FindStringSubmatch(cells)
	if denial == nil || !strings.Contains(shell("quotaledger explain "+denial[1]), `by limit "monthly"`) {
		t.Errorf("the denial %q is not explained", denial)
	}
}
