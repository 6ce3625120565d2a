//go:build real

package export_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"quotaledger/billing/export"
	bt "quotaledger/billing/internal/billingtest"
	"quotaledger/test/servers"
)

func TestTheFOCUSValidatorAcceptsTheExport(t *testing.T) {
	t.Parallel()
	validator, err := servers.Program("focus-validator")
	bt.Must(t, err)
	// One run takes the rows of both ledgers, since the validator is slow to start.
	plain, _ := write(t, bt.BilledMarch(t), export.Options{Format: export.FOCUS})
	detailed, _ := write(t, bt.BilledPrepaid(t), export.Options{Format: export.FOCUS})
	_, rows, _ := bytes.Cut(plain, []byte("\n"))
	dir := t.TempDir()
	path := filepath.Join(dir, "focus.csv")
	bt.Must(t, os.WriteFile(path, append(detailed, bytes.ReplaceAll(rows, []byte("\n"), []byte(",,\n"))...), 0o600))

	// The validator looks for its list of currencies under the working directory.
	script, err := filepath.EvalSymlinks(validator)
	bt.Must(t, err)
	installed, _ := filepath.Glob(filepath.Join(filepath.Dir(script), "..", "lib", "python3*", "site-packages", "focus_validator"))
	if len(installed) == 0 {
		t.Fatalf("found no package beside %s", script)
	}
	bt.Must(t, os.Symlink(installed[0], filepath.Join(dir, "focus_validator")))
	cmd := exec.CommandContext(t.Context(), validator, "--data-file", path, "--validate-version", "1.2", "--block-download")
	cmd.Dir = dir
	// Its status is 0 whatever it finds.
	report, err := cmd.CombinedOutput()
	// Every file fails one of two alternatives, that InvoiceId is null and that it is not. The rule that joins them must pass.
	summary := regexp.MustCompile(`Pass: \d{3,} \| Fail: 1 .*`).Find(report)
	if err != nil || summary == nil || !bytes.Contains(report, []byte("InvoiceId-C-004-C: FAIL")) || !bytes.Contains(report, []byte("InvoiceId-C-003-C: PASS")) {
		t.Fatalf("%v\n%s", err, report)
	}
	t.Logf("%s", summary)
}
