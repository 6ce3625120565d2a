package clickhouse_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"quotaledger/internal/embedded"
	"quotaledger/ledger/clickhouse"
	"quotaledger/test/storetest"
)

func TestAnOldServerIsNamed(t *testing.T) {
	for version, ok := range map[string]bool{"23.12.1.1": false, "24.3.2.23": false, "24.8.4.1": true, "24.10.1.1": true, "25.1.1.1": true} {
		if err := clickhouse.CheckVersion(version); (err == nil) != ok || err != nil && !strings.Contains(err.Error(), version+", and quotaledger needs 24.8") {
			t.Errorf("%s: %v", version, err)
		}
	}
}

func TestSettingsThatWouldChangeSumsAreNamed(t *testing.T) {
	t.Parallel()
	url := storetest.ClickHouse(t).URL + "?join_use_nulls=1&result_overflow_mode=break"
	if _, err := clickhouse.Open(t.Context(), clickhouse.Config{URL: url}); err == nil || !strings.Contains(err.Error(), "join_use_nulls = 1 and result_overflow_mode = break") {
		t.Errorf("got %v", err)
	}
}

// startWithUsers starts an engine whose further users have the password "secret" and the grants given. One named analyst has readonly = 1.
func startWithUsers(t *testing.T, grants map[string][]string) (urlOf func(user string) string) {
	var users strings.Builder
	for name, statements := range grants {
		profile := "default"
		if name == "analyst" {
			profile = "fixed"
		}
		fmt.Fprintf(&users, "<%[1]s><password>secret</password><profile>%s</profile><networks><ip>127.0.0.1</ip></networks><grants><query>%s</query></grants></%[1]s>",
			name, profile, strings.Join(statements, "</query><query>"))
	}
	dir := t.TempDir()
	extras := filepath.Join(dir, "clickhouse", "users.d")
	must(t, os.MkdirAll(extras, 0o700))
	must(t, os.WriteFile(filepath.Join(extras, "more.xml"),
		[]byte("<clickhouse><profiles><fixed><readonly>1</readonly></fixed></profiles><users>"+users.String()+"</users></clickhouse>"), 0o600))
	stores, err := embedded.Start(t.Context(), embedded.Options{Dir: dir, NoRedis: true, NoKafka: true})
	must(t, err)
	t.Cleanup(func() { must(t, stores.Close()) })
	return func(user string) string {
		return fmt.Sprintf("clickhouse://%s:secret@%s/%s", user, stores.ClickHouse.Addr(), embedded.Database)
	}
}

func TestTheManualsGrantsSufficeAndMissingOnesAreNamed(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	manual, err := os.ReadFile("../../docs/clickhouse.md")
	must(t, err)
	var granted []string
	for _, line := range regexp.MustCompile(`(?m)^(GRANT .*) TO quotaledger$`).FindAllStringSubmatch(string(manual), -1) {
		granted = append(granted, line[1])
	}
	urlOf := startWithUsers(t, map[string][]string{
		"ledger": granted, "analyst": {"GRANT SELECT ON quotaledger.*"}, "lacking": {"GRANT SELECT ON quotaledger.*"},
	})
	if err := open(t, urlOf("lacking")).Migrate(ctx); err == nil || !strings.Contains(err.Error(), "run GRANT INSERT, CREATE TABLE, DROP TABLE ON quotaledger.* TO lacking") {
		t.Errorf("with only SELECT: %v", err)
	}

	// The analyst has readonly = 1, and so can be sent no setting.
	b := testLedger{Store: open(t, urlOf("ledger")), t: t, reader: open(t, urlOf("analyst"))}
	must(t, b.Migrate(ctx))
	b.record(append(settledCall("one", 1), settledCall("two", 2)...)...)
	b.fold(3)
	must(t, b.Checkpoint(ctx, &checkpoints{}))
	b.want130()
	b.history("acme")
	b.want("SELECT count() > 0 FROM tenant_entries", "1")
}
