//go:build real

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"quotaledger/test/storetest"
)

// tool runs a program from the repository's root, and returns what it printed.
func tool(t *testing.T, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), storetest.Program(t, name), args...)
	cmd.Dir = "../.."
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", name, strings.Join(args, " "), err, output)
	}
	return string(output)
}

func save(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestEachDeploymentFilePassesItsOwnTool(t *testing.T) {
	t.Parallel()
	tool(t, "hadolint", "Dockerfile")
	tool(t, "docker-compose", "--file", "deploy/compose/compose.yaml", "config", "--quiet")
	run(t, nil, "policy", "check", save(t, "policy.yaml", readFile(t, "deploy/compose/policy.yaml"))).expect(0)

	// It exits with 0 after most complaints.
	units := t.TempDir()
	must(t, os.CopyFS(units, os.DirFS("../../deploy/systemd")))
	for _, name := range []string{"quotaledger.service", "quotaledger@.service"} {
		unit := strings.ReplaceAll(readFile(t, "deploy/systemd/"+name), "/usr/local/bin/quotaledger", binary(t))
		must(t, os.WriteFile(filepath.Join(units, name), []byte(unit), 0o600))
	}
	equal(t, "systemd's complaints", tool(t, "systemd-analyze", "verify", units+"/quotaledger.service", units+"/quotaledger@ledger.service"), "")

	tool(t, "promtool", "check", "rules", "deploy/prometheus/alerts.yaml")
	tool(t, "promtool", "test", "rules", "deploy/prometheus/alerts_test.yaml")
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, query := range dashboardQueries(t) {
		rules += fmt.Sprintf("  - {record: panel%d, expr: %q}\n", i, strings.ReplaceAll(query, "$__rate_interval", "1m"))
	}
	tool(t, "promtool", "check", "rules", save(t, "dashboard.yaml", rules))
}
