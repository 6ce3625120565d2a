package compat

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"quotaledger/test/servers"
	"quotaledger/test/storetest"
)

// program is the binary of one source tree, running `dev`. It is reached only as a user would reach
// it, but for testdata/hook.go, so that the tests hold however the inside is arranged.
type program struct {
	tree, binary string
	// sources are the paths of the product's Go files.
	sources                []string
	grpc, http, clickHouse string
}

// The rebalancer, the sinks and tracing each have metrics only if the config asks for them.
const (
	programPolicy = `
regions: [us, eu]
default_plan: free
plans: {free: {limits: {calls: {quota: 1000000/day}}}}
`
	programConfig = `
region: us
regions: {us: {redis: %[1]q}, eu: {redis: %[2]q}}
kafka: [%[3]q]
topics: {prefix: %[4]q}
clickhouse: %[5]q
enforcer: {redis_wait: 1m}
tracing: {url: %[6]q}
billing: {webhooks: [{name: erp, url: %[6]q, secrets: [whsec_abcdabcdabcdabcdabcdabcdabcdabcd]}]}
`
)

func startProgram(t *testing.T, tree string) *program {
	t.Helper()
	tree, err := filepath.Abs(tree)
	must(t, err)
	p := &program{tree: tree, sources: productSources(t, tree), binary: build(t, tree), grpc: freeAddr(t), http: freeAddr(t)}

	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(receiver.Close)
	dir, kafka := t.TempDir(), storetest.Kafka(t)
	config, policy := filepath.Join(dir, "config.yaml"), filepath.Join(dir, "policy.yaml")
	p.clickHouse = storetest.ClickHouse(t).URL
	writeFile(t, policy, programPolicy)
	writeFile(t, config, fmt.Sprintf(programConfig, storetest.Redis(t).URL, storetest.Redis(t).URL, kafka.Brokers[0], kafka.Prefix, p.clickHouse, receiver.URL+"/receive"))

	dev := &servers.Process{
		Args:  []string{p.binary, "dev", "--config", config, "--policy", policy, "--data", filepath.Join(dir, "data"), "--grpc", p.grpc, "--http", p.http},
		Log:   filepath.Join(dir, "dev.log"),
		Ready: servers.Answers("http://" + p.http + "/readyz"),
	}
	t.Cleanup(dev.Kill)
	must(t, dev.Start())
	return p
}

// build compiles a tree's binary with the hook and the package that the hook calls. The tree is not written to.
func build(t *testing.T, tree string) string {
	t.Helper()
	here, err := os.Getwd()
	must(t, err)
	added := map[string]string{filepath.Join(tree, "cmd/quotaledger/compat_hook.go"): filepath.Join(here, "testdata/hook.go")}
	files, err := filepath.Glob("describe/*.go")
	must(t, err)
	for _, file := range files {
		added[filepath.Join(tree, "test/compat", file)] = filepath.Join(here, file)
	}
	text, err := json.Marshal(map[string]any{"Replace": added})
	must(t, err)
	dir := t.TempDir()
	overlay, binary := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "quotaledger")
	writeFile(t, overlay, string(text))
	output(t, exec.CommandContext(t.Context(), "go", "build", "-C", tree, "-overlay", overlay, "-ldflags=-s -w", "-o", binary, "./cmd/quotaledger"))
	return binary
}

// productSources returns a tree's Go files, apart from tests and test/. Walking the tree also tells
// `go test` to drop its cached result when a file changes, which it cannot learn from `go build`.
func productSources(t *testing.T, tree string) (paths []string) {
	t.Helper()
	must(t, filepath.WalkDir(tree, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || path == tree:
			return err
		case entry.IsDir() && (entry.Name()[0] == '.' || entry.Name() == "bin" || entry.Name() == "sdk" || entry.Name() == "testdata" || path == filepath.Join(tree, "test")):
			return fs.SkipDir
		case strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go"):
			paths = append(paths, path)
		}
		return nil
	}))
	return paths
}

func listCommands(t *testing.T, p *program) []string { return p.describe(t, "commands") }
func listSettings(t *testing.T, p *program) []string { return p.describe(t, "settings") }

func (p *program) describe(t *testing.T, what string) []string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), p.binary)
	cmd.Env = append(os.Environ(), "COMPAT_DESCRIBE="+what)
	return splitLines(output(t, cmd))
}

// output runs a command that must succeed, and returns its standard output.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return string(stdout)
}

func freeAddr(t *testing.T) string {
	t.Helper()
	address, err := servers.FreeAddr()
	must(t, err)
	return address
}
