package setup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"quotaledger/internal/access"
	"quotaledger/internal/config"
	"quotaledger/ledger/release"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tree returns the text of each file under dir, and "folder" for each folder.
func tree(t *testing.T, dir string) map[string]string {
	t.Helper()
	found := map[string]string{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if found[path] = "folder"; err == nil && entry.Type().IsRegular() {
			text, err := os.ReadFile(filepath.Join(dir, path))
			found[path] = string(text)
			return err
		}
		return err
	}))
	return found
}

func TestEachProcessGetsItsOwnSecretsAndNobodyElseDoes(t *testing.T) {
	o := Defaults()
	o.ClickHouse, o.Finance = "clickhouse://ql:hunter2%23@db:9000/ql?secure=true&dial_timeout=1s", []string{"zoë@example.com", "007"}
	first, dir := filepath.Join(t.TempDir(), "a", "b"), filepath.Join(t.TempDir(), "moved")
	var printed strings.Builder
	must(t, Init(first, o, &printed))
	must(t, os.Rename(first, dir))

	files, secrets, privates := tree(t, dir), []string{"hunter2"}, map[config.Secret]bool{}
	for name, want := range map[string]string{
		"enforcer": "127.0.0.1:8080 tickets",
		"ledger":   "127.0.0.1:8085",
		"api":      "127.0.0.1:8082 api",
		"console":  "127.0.0.1:8084 session console console-rollback",
		"admin":    "127.0.0.1:8080 token admin",
	} {
		c := config.Default()
		must(t, c.LoadWithOverlay(filepath.Join(dir, "config.yaml"), filepath.Join(dir, "secrets", name, "overlay.yaml")))
		_, err := access.New(c.Access, slog.New(slog.DiscardHandler))
		must(t, err)
		got := c.HTTP
		holds := func(what, secret string) {
			if secret != "" {
				got, secrets = got+" "+what, append(secrets, secret)
			}
		}
		for _, key := range c.Keys.Tickets {
			holds("tickets", key.Value)
		}
		holds("session", c.Access.SessionKey)
		holds("token", c.Token)
		for i, path := range []string{c.Keys.Tenants, c.Keys.Author, c.Keys.Approver} {
			if path != "" {
				key, err := release.ReadKey(path)
				must(t, err)
				signer, err := c.Keys.Trusted.Signer(key, []release.Role{release.Tenants, release.Author, release.Approver}[i], 1)
				must(t, err)
				got += " " + signer.Name
				if _, err := c.Keys.Trusted.Signer(key, release.Approver, 1); err == nil {
					t.Errorf("%s can approve a policy", name)
				}
			}
		}
		if got != want || c.ClickHouse != o.ClickHouse || c.Redis != o.Redis {
			t.Errorf("%s has %q, %s and %s; want %q", name, got, c.Redis, c.ClickHouse, want)
		}
		privates[c.Keys.Private], secrets = true, append(secrets, c.Keys.Private.Value)
	}
	if len(privates) != 1 {
		t.Errorf("the processes hash private attributes with %d keys", len(privates))
	}
	for _, name := range []string{"gateway", "backend", "signup", "metrics", "operator", "support", "zoë@example.com", "007"} {
		secrets = append(secrets, strings.TrimSpace(files["secrets/tokens/"+name]))
	}
	for _, secret := range append(secrets, "PRIVATE KEY") {
		if strings.Contains(printed.String()+files["config.yaml"]+files["policy.yaml"], secret) {
			t.Errorf("the secret %q is printed, shared or missing", secret)
		}
	}
	for path := range files {
		info, err := os.Stat(filepath.Join(dir, path))
		if must(t, err); strings.HasPrefix(path, "secrets") && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has the mode %s", path, info.Mode())
		}
	}
}

func TestInitReplacesNothing(t *testing.T) {
	for name, prepare := range map[string]func(dir string) error{
		"a second run": func(dir string) error { return Init(dir, Defaults(), io.Discard) },
		"a policy":     func(dir string) error { return os.WriteFile(filepath.Join(dir, "policy.yaml"), []byte("mine"), 0o600) },
		"a dead link":  func(dir string) error { return os.Symlink("gone", filepath.Join(dir, "config.yaml")) },
	} {
		dir := t.TempDir()
		must(t, prepare(dir))
		before := fmt.Sprint(tree(t, dir))
		if err := Init(dir, Defaults(), io.Discard); err == nil || !strings.Contains(err.Error(), "init replaces nothing") {
			t.Errorf("%s: %v", name, err)
		}
		if fmt.Sprint(tree(t, dir)) != before {
			t.Errorf("%s: the folder has changed", name)
		}
	}
}

func TestAFailureHalfWayLeavesNothing(t *testing.T) {
	top := t.TempDir()
	d, err := newDeployment(filepath.Join(top, "new", "prod"), Defaults())
	must(t, err)
	d.tokens["secrets/no such folder/token"] = ""
	folder := &newFiles{root: d.Dir}
	if err := d.write(folder); !errors.Is(folder.undo(err), fs.ErrNotExist) || len(folder.made) < len(d.keys) {
		t.Fatalf("after %d files: %v", len(folder.made), err)
	}
	if left := tree(t, top); len(left) != 1 {
		t.Errorf("it left %v", left)
	}
}

func TestAWrongOptionIsNamed(t *testing.T) {
	for want, change := range map[string]func(*Options){
		"--redis:":                       func(o *Options) { o.Redis = "http://:hunter2@redis" },
		"--clickhouse:":                  func(o *Options) { o.ClickHouse = "clickhouse://a:hunter2%@db" },
		"--kafka:":                       func(o *Options) { o.Kafka = []string{"hunter2@kafka:9092"} },
		"--api-http:":                    func(o *Options) { o.APIHTTP = "8082" },
		"--grpc:":                        func(o *Options) { o.GRPC = ":65536" },
		"--http and --console-http":      func(o *Options) { o.ConsoleHTTP = o.HTTP },
		"--signers: name at least two":   func(o *Options) { o.Signers = []string{"ann"} },
		`--signers: the name "Ann"`:      func(o *Options) { o.Signers = []string{"ann", "Ann"} },
		`--finance: the name "operator"`: func(o *Options) { o.Finance[0] = "operator" },
		`--finance: "../ann"`:            func(o *Options) { o.Finance[0] = "../ann" },
	} {
		o, top := Defaults(), t.TempDir()
		change(&o)
		err := Init(filepath.Join(top, "prod"), o, io.Discard)
		if err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "hunter2") || len(tree(t, top)) != 1 {
			t.Errorf("want %q and no file, got %v", want, err)
		}
	}
}

func TestAShellReadsThePrintedPaths(t *testing.T) {
	dir := filepath.Join(t.TempDir(), `Ann's $HOME "é"`)
	var printed strings.Builder
	must(t, Init(dir, Defaults(), &printed))
	script := `quotaledger() { for word; do case $word in */data/*) ;; /*) ls "$word" ;; esac; done; }` + "\n"
	for line := range strings.Lines(printed.String()) {
		if strings.HasPrefix(line, "  export ") || strings.HasPrefix(line, "  quotaledger ") {
			script += line
		}
	}
	listed, err := exec.CommandContext(t.Context(), "sh", "-ec", script+`ls "$QUOTALEDGER_CONFIG" "$QUOTALEDGER_OVERLAY"`).CombinedOutput()
	if err != nil || strings.Count(string(listed), dir) != 9 {
		t.Errorf("%v:\n%s", err, listed)
	}
}
