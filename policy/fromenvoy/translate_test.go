package fromenvoy_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"quotaledger/policy"
	"quotaledger/policy/fromenvoy"
)

func translate(t *testing.T, files ...fromenvoy.File) *policy.History {
	t.Helper()
	text, err := fromenvoy.Translate(files...)
	if err != nil {
		t.Fatal(err)
	}
	p, err := policy.Parse("policy.yaml", text)
	if err != nil {
		t.Fatal(err)
	}
	h := policy.NewHistory(policy.PrivateKey{})
	if err := h.AddRelease(policy.Release{Version: 1, Policy: p}); err != nil {
		t.Fatal(err)
	}
	return h
}

// match asks as the Envoy door does, for a descriptor written as KEY=VALUE,KEY=VALUE.
func match(t *testing.T, h *policy.History, domain, descriptor string) *policy.Match {
	t.Helper()
	values, uses := map[string]string{"envoy.domain": domain}, map[string]int{}
	var keys []string
	for entry := range strings.SplitSeq(descriptor, ",") {
		key, value, _ := strings.Cut(entry, "=")
		keys = append(keys, key)
		if uses[key]++; uses[key] > 1 {
			key = fmt.Sprintf("%s#%d", key, uses[key])
		}
		values[key] = value
	}
	values["envoy.keys"] = strings.Join(keys, ",")
	m := &policy.Match{}
	if err := h.Match(&policy.Request{Tenant: values["tenant"], Path: values["path"], Attributes: values}, 0, m); err != nil || m.Outcome != policy.OK {
		t.Fatalf("%s: %s, %v", descriptor, m.Outcome, err)
	}
	return m
}

func describe(m *policy.Match) string {
	var limits []string
	for _, a := range m.Limits {
		l := a.Limit
		words := []string{l.Name, fmt.Sprintf("%d/%s", l.Units, l.Every), a.Subject}
		if l.Algorithm != policy.Fixed || l.Mode != policy.Enforce {
			words = append(words, strings.TrimPrefix(string(l.Algorithm)+string(l.Mode), "fixed"))
		}
		if l.QuotaMode {
			words = append(words, "quota_mode")
		}
		limits = append(limits, strings.Join(strings.Fields(strings.Join(append(words, string(l.Metadata)), " ")), " "))
	}
	for _, l := range m.Unlimited {
		limits = append(limits, l.Name+" unlimited")
	}
	return cmp.Or(strings.Join(limits, " + "), "none")
}

// TestTranscripts runs each line of testdata/*.txtar: "DOMAIN DESCRIPTOR... => LIMITS | LIMITS".
func TestTranscripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txtar")
	if err != nil || len(paths) == 0 {
		t.Fatal("no transcripts", err)
	}
	for _, path := range paths {
		archive, err := txtar.ParseFile(path)
		if err != nil {
			t.Fatal(err)
		}
		var files []fromenvoy.File
		for _, file := range archive.Files {
			files = append(files, fromenvoy.File{Name: file.Name, Text: file.Data})
		}
		h := translate(t, files...)
		for i, line := range strings.Split(string(archive.Comment), "\n") {
			call, want, ok := strings.Cut(line, " => ")
			if !ok {
				continue
			}
			words := strings.Fields(call)
			var matches []*policy.Match
			for _, descriptor := range words[1:] {
				matches = append(matches, match(t, h, words[0], descriptor))
			}
			policy.DropReplaced(matches)
			var answers []string
			for _, m := range matches {
				answers = append(answers, describe(m))
			}
			if got := strings.Join(answers, " | "); got != want {
				t.Errorf("%s:%d: %s\n got: %s\nwant: %s", path, i+1, call, got, want)
			}
		}
	}
}

// tree is a naive model of the service's config. Each limit has a number of its own, and 0 is none.
type tree struct {
	key, value string
	requests   int64
	children   []*tree
}

func (n *tree) child(key, value string) *tree {
	for _, fits := range []func(pattern string) bool{
		func(pattern string) bool { return pattern == value },
		func(pattern string) bool { ok, _ := path.Match(pattern, value); return ok },
		func(pattern string) bool { return pattern == "" },
	} {
		if i := slices.IndexFunc(n.children, func(c *tree) bool { return c.key == key && fits(c.value) }); i >= 0 {
			return n.children[i]
		}
	}
	return &tree{}
}

func TestRandomTreesDecideAsAWalkOfTheTree(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	var numbered int64
	var grow func(n *tree, depth int) string
	grow = func(n *tree, depth int) string {
		var written []string
		for range 2 * depth {
			c := &tree{key: pick("a", "b"), value: pick("", "", "x", "xy", "x*", "*y", "x*y", "xy*", "*")}
			if slices.ContainsFunc(n.children, func(other *tree) bool { return other.key == c.key && other.value == c.value }) {
				continue
			}
			limit := "null"
			if numbered++; numbered%4 != 0 {
				c.requests, limit = numbered, fmt.Sprintf("{unit: day, requests_per_unit: %d}", numbered)
			}
			n.children = append(n.children, c)
			written = append(written, fmt.Sprintf("{key: %s, value: %q, rate_limit: %s, descriptors: %s}", c.key, c.value, limit, grow(c, depth-1)))
		}
		return "[" + strings.Join(written, ", ") + "]"
	}
	for range 20 {
		root := &tree{}
		config := "domain: d\ndescriptors: " + grow(root, 3)
		h := translate(t, fromenvoy.File{Name: "d.yaml", Text: []byte(config)})
		for range 200 {
			at := root
			var entries []string
			for range 1 + random.IntN(3) {
				key, value := pick("a", "b"), pick("x", "y", "xy", "xzy", "xyz", "z")
				at, entries = at.child(key, value), append(entries, key+"="+value)
			}
			m := match(t, h, "d", strings.Join(entries, ","))
			if int64(len(m.Limits)) != min(1, at.requests) || at.requests > 0 && m.Limits[0].Limit.Units != at.requests {
				t.Fatalf("%s\n%v matches %s, want the limit of %d", config, entries, describe(m), at.requests)
			}
		}
	}
}

func TestWhatCannotBeTranslatedIsNamed(t *testing.T) {
	for descriptors, want := range map[string]string{
		"[{value: a}]":                        "e.yaml:2:15: a descriptor needs a `key`",
		"[{key: a*}]":                         `cannot translate the key "a*"`,
		"[{key: a}, {key: a}]":                "already defined at e.yaml:2:16",
		"[{key: a, ratelimit: {}}]":           `did you mean "rate_limit"?`,
		"[{key: a, share_threshold: true}]":   "needs a value with a *",
		"[{key: a, rate_limit: {unit: eon}}]": "unit must be one of",
	} {
		_, err := fromenvoy.Translate(fromenvoy.File{Name: "e.yaml", Text: []byte("domain: d\ndescriptors: " + descriptors)})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s\n got: %v\nwant: %s", descriptors, err, want)
		}
	}
}

func TestWhatTheServiceIgnoresIsNamed(t *testing.T) {
	text, warnings, err := fromenvoy.TranslateWithWarnings(fromenvoy.File{Name: "e.yaml", Text: []byte(
		"domain: d\ndescriptors: [{key: a, rate_limit: {unit: day, shadow_mode: true}}]\n---\ndomain: later\ndescriptors: [{key: b, rate_limit: {unit: day}}]")})
	got := strings.Join(warnings, "\n")
	if err != nil || strings.Contains(string(text), "shadow") || strings.Contains(string(text), "later") ||
		!strings.Contains(got, "e.yaml:2:48: warning: left out `shadow_mode`") || !strings.Contains(got, "e.yaml:4:1: warning: left out the YAML documents") {
		t.Errorf("got %v, with %s\n%s", err, got, text)
	}
}

func TestAFileWithoutLimitsIsAcceptedAndABrokenWrapperIsNot(t *testing.T) {
	for text, want := range map[string]string{
		"domain: d":                         "<nil>",
		"domain: d\ndescriptors: []":        "<nil>",
		"domain: d\ndescriptor: [{key: a}]": `did you mean "descriptors"?`,
		"a: {domain: d, descriptors: []}\nb: {domain: e, descriptor: [{key: a, rate_limit: {}}]}":                      `e.yaml:2:16: unknown key "descriptor"`,
		"a: {domain: d, descriptors: []}\nb: |\n  domain: e\n  limits: [{key: a, limits: [{key: b, rate_limit: {}}]}]": `e.yaml[b]:2:1: unknown key "limits"`,
		"a: {domain: d, descriptors: []}\ndomain: example.com\ntolerations: [{key: a, value: b}]":                      "<nil>",
		"kind: Deployment":                                                 "e.yaml: found no `domain` with `descriptors`",
		"config: {descriptors: [{key: a}]}":                                "needs a `domain`",
		"data:\n  a.yaml: |\n    descriptors: [\n":                         "e.yaml[a.yaml]:",
		"data:\n  a.yaml: |\n    domain: d\n    descriptors: [{kee: a}]\n": `e.yaml[a.yaml]:2:16: unknown key "kee"`,
	} {
		if _, err := fromenvoy.Translate(fromenvoy.File{Name: "e.yaml", Text: []byte(text)}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s\n got: %v\nwant: %s", text, err, want)
		}
	}
}

// FuzzTranslate holds that whatever is printed is a policy that may be published.
func FuzzTranslate(f *testing.F) {
	f.Add("domain: d\ndescriptors: [{key: a, value: x*, metadata: {a: 1}, rate_limit: {unit: day, name: n}, descriptors: [{key: a, rate_limit: {unlimited: true}}]}, {key: a, value: xy}]")
	f.Fuzz(func(t *testing.T, config string) {
		text, err := fromenvoy.Translate(fromenvoy.File{Name: "e.yaml", Text: []byte(config)})
		if err != nil {
			return
		}
		p, err := policy.Parse("policy.yaml", text)
		if err != nil || slices.ContainsFunc(p.Lint(), func(f policy.Finding) bool { return f.Blocks }) {
			t.Fatalf("%s\ncannot be published: %v", text, err)
		}
	})
}
