package policy_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/txtar"

	"quotaledger/policy"
)

var testKey = policy.PrivateKey{ID: "k1", Secret: []byte("a secret for tests")}

func instant(t testing.TB, text string) policy.Instant {
	t.Helper()
	for _, layout := range []string{time.DateOnly, "2006-01-02T15:04", "2006-01-02T15:04:05.999999"} {
		if at, err := time.Parse(layout, text); err == nil {
			return policy.InstantOf(at)
		}
	}
	t.Fatalf("%q is not a time", text)
	return 0
}

func window(w policy.Window) string {
	short := func(at policy.Instant) string {
		return strings.TrimSuffix(at.Time().Format("2006-01-02T15:04"), "T00:00")
	}
	return short(w.Start) + ".." + short(w.End)
}

func parse(t testing.TB, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("p.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func historyOf(t testing.TB, text string) *policy.History {
	t.Helper()
	h := policy.NewHistory(testKey)
	if err := h.AddRelease(policy.Release{Version: 1, Policy: parse(t, text)}); err != nil {
		t.Fatal(err)
	}
	return h
}

// TestTranscripts runs each line of testdata/*.txtar, "COMMAND ARGS" or "COMMAND ARGS => ANSWER". Times are UTC.
func TestTranscripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txtar")
	if err != nil || len(paths) == 0 {
		t.Fatal("no transcripts", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			archive, err := txtar.ParseFile(path)
			if err != nil {
				t.Fatal(err)
			}
			s := &story{t: t, files: archive.Files, history: policy.NewHistory(testKey), now: instant(t, "2026-01-10")}
			for i, line := range strings.Split(string(archive.Comment), "\n") {
				command, want, _ := strings.Cut(line, " => ")
				if words := strings.Fields(command); len(words) > 0 && words[0] != "#" {
					if got := s.run(words[0], words[1:]); got != want {
						t.Errorf("%s:%d: %s\n got: %s\nwant: %s", path, i+1, command, got, want)
					}
				}
			}
		})
	}
}

type story struct {
	t       *testing.T
	files   []txtar.File
	history *policy.History
	version uint32
	now     policy.Instant
	// match is reused, as an enforcer reuses it.
	match policy.Match
}

func (s *story) policy(name string) *policy.Policy {
	for _, file := range s.files {
		if file.Name == name {
			return parse(s.t, string(file.Data))
		}
	}
	text, err := os.ReadFile(filepath.Join("..", name))
	if err != nil {
		s.t.Fatal(err)
	}
	return parse(s.t, string(text))
}

func (s *story) run(command string, args []string) string {
	var answers []string
	switch command {
	case "at":
		s.now = instant(s.t, args[0])
	case "release":
		s.version++
		if err := s.history.AddRelease(policy.Release{Version: s.version, Effective: s.now, Policy: s.policy(args[0])}); err != nil {
			return err.Error()
		}
	case "lint":
		for _, finding := range s.history.LintRelease(s.policy(args[0]), s.now) {
			answers = append(answers, finding.Message)
		}
	case "set":
		f := pairs(args[1:])
		day, _ := strconv.Atoi(f["billing_day"])
		discount := policy.Discount{ID: f["id"]}
		discount.Percent, _ = policy.ParsePercent(f["discount"])
		if f["expires"] != "" {
			discount.Expires = instant(s.t, f["expires"])
		}
		if err := s.history.AddRecord(policy.TenantRecord{
			Tenant: args[0], At: s.now, Plan: f["plan"], Timezone: f["timezone"], BillingDay: day, Status: policy.Status(f["status"]),
			Discount: discount,
		}); err != nil {
			return err.Error()
		}
	case "check", "log", "windows":
		return s.check(command, pairs(args))
	case "quota":
		a, ok := s.history.Quota(args[0], args[1], s.now)
		if !ok {
			return "none"
		}
		return fmt.Sprintf("%d %s %s v%d", a.Terms.Quota, window(a.Window), a.Terms.Plan, a.Terms.PolicyVersion)
	case "period":
		p := s.history.Period(args[0], s.now)
		return fmt.Sprintf("%s %d/%d", window(p.Window), p.EndDay-p.FirstDay, p.FullDays)
	case "fees", "rates":
		for _, span := range s.history.Spans(args[0], s.history.Period(args[0], s.now)) {
			fee := "free"
			if span.Fees {
				fee = span.Plan.Fee.String() + span.Plan.Currency
			}
			answer := fmt.Sprintf("%s %s %dd", span.Plan.Name, fee, span.EndDay-span.FirstDay)
			if command == "rates" {
				answer += fmt.Sprintf(" of %d", span.FullDays)
			}
			if span.Discount.ID != "" {
				answer += fmt.Sprintf(" less %s (%s)", span.Discount.Percent, span.Discount.ID)
			}
			answers = append(answers, answer)
		}
	default:
		s.t.Fatalf("unknown command %q", command)
	}
	return strings.Join(answers, "; ")
}

func pairs(args []string) map[string]string {
	values := map[string]string{}
	for _, arg := range args {
		key, value, _ := strings.Cut(arg, "=")
		values[key] = value
	}
	return values
}

// check spells a limit as NAME:NUMBER[SUBJECT]xUNITS. A key that starts with + is a meter.
func (s *story) check(command string, f map[string]string) string {
	req := policy.Request{Attributes: map[string]string{}, Usage: map[string]int64{}}
	fields := map[string]*string{"tenant": &req.Tenant, "app": &req.App, "endpoint": &req.Endpoint, "method": &req.Method, "path": &req.Path}
	for key, value := range f {
		if meter, ok := strings.CutPrefix(key, "+"); ok {
			req.Usage[meter], _ = strconv.ParseInt(value, 10, 64)
		} else if field := fields[key]; field != nil {
			*field = value
		} else {
			req.Attributes[key] = value
		}
	}
	m := &s.match
	if err := s.history.Match(&req, s.now, m); err != nil {
		return err.Error()
	}
	words := []string{string(m.Outcome)}
	for _, a := range m.Limits {
		word := fmt.Sprintf("%s:%d", a.Limit.Name, a.Limit.Units)
		if a.Subject != "" {
			word += "[" + a.Subject + "]"
		}
		if a.Units != 1 {
			word += fmt.Sprintf("x%d", a.Units)
		}
		if command == "windows" {
			word += "@" + window(a.Window)
		}
		words = append(words, word)
	}
	for _, l := range m.Unlimited {
		words = append(words, l.Name+":unlimited")
	}
	if command == "log" {
		words = []string{cmp.Or(m.Endpoint, "-"), m.Risk.String(), fmt.Sprint(m.Attributes)}
	}
	answer := strings.Join(words, " ")
	for name, value := range req.Attributes {
		hash, _ := testKey.Hash(name, value)
		answer = strings.ReplaceAll(answer, hash, "hash("+value+")")
	}
	return answer
}
