package counter_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"

	"quotaledger/ledger/counter"
	"quotaledger/test/storetest"
)

// manualACL returns the rules that follow the user's name in the manual.
func manualACL(t *testing.T) []string {
	t.Helper()
	page, err := os.ReadFile("../../docs/redis.md")
	check(t, err)
	_, rules, found := strings.Cut(string(page), "ACL SETUSER quotaledger")
	want(t, "an ACL in the manual", found, true)
	rules, _, _ = strings.Cut(rules, "```")
	return strings.Fields(rules)
}

// optionalRules are in the manual's ACL, but not every set-up needs them.
var optionalRules = []string{"+info", "+select", "+ping", "+command", "+cluster|slots", "+cluster|shards", "+zrangebyscore"}

func TestTheScriptsTheCheckAndTheManualNameTheSameCommands(t *testing.T) {
	// These are sent from Go. TestEverythingWorksUnderTheManualsACL finds any other.
	used := []string{"eval", "evalsha", "get", "pexpire", "scan", "time", "xadd", "xrange"}
	files, err := filepath.Glob("lua/*.lua")
	check(t, err)
	for _, file := range files {
		source, err := os.ReadFile(file)
		check(t, err)
		for _, found := range regexp.MustCompile(`\bcall\(([^,)]*)`).FindAllStringSubmatch(string(source), -1) {
			used = append(used, strings.ToLower(strings.Trim(found[1], "'")))
		}
	}
	var allowed []string
	for _, rule := range manualACL(t) {
		if command, ok := strings.CutPrefix(rule, "+"); ok && !slices.Contains(optionalRules, rule) {
			allowed = append(allowed, command)
		}
	}
	list := func(names []string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), " ")
	}
	want(t, "the commands in requirements.go", list(counter.NeededCommands()), list(used))
	want(t, "the commands in docs/redis.md", list(allowed), list(used))
}

func TestCheckPassesAndLeavesNoKey(t *testing.T) {
	r := open(t, storetest.Redis(t).URL)
	check(t, r.Check(t.Context()))
	want(t, "keys", len(r.Client().Keys(t.Context(), "*probe*").Val()), 0)
}

// No build older than 6.2 is installed, so the embedded server gives such a build's answers.
func TestCheckNamesAVersionThatIsTooOld(t *testing.T) {
	for version, message := range map[string]string{
		"6.0.16": "its version is 6.0.16; upgrade it to 6.2 or later",
		"5.10.1": "its version is 5.10.1; upgrade it to 6.2 or later",
		"":       "its SET has no PXAT; upgrade it to 6.2 or later",
	} {
		m := miniredis.RunT(t)
		m.Server().SetPreHook(func(peer *server.Peer, command string, args ...string) bool {
			switch {
			case command == "INFO" && version != "":
				peer.WriteBulk("redis_version:" + version + "\r\n")
			case command == "SET" && slices.Contains(args, "pxat"):
				peer.WriteError("ERR syntax error")
			default:
				return false
			}
			return true
		})
		wantError(t, open(t, "redis://"+m.Addr()).Check(t.Context()), message)
	}
}

func wantError(t *testing.T, err error, message string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), message) {
		t.Errorf("got %v, want %q", err, message)
	}
}
