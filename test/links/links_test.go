// Package links tests that the repository's links to its own files and headings lead somewhere.
package links

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	codeBlock = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan  = regexp.MustCompile("`[^`\n]*`")
	heading   = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	link      = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	// namedPage is how code, alerts and configs refer to the manual.
	namedPage = regexp.MustCompile(`\bdocs/[\w/-]+\.md(#[\w-]+)?`)
	// notInAnchor is what GitHub leaves out when it makes an anchor of a heading.
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

// skipped are the folders with files that are built, fetched or frozen.
var skipped = []string{"bin", "build", "dist", "node_modules", "testdata", "__pycache__"}

// anchors returns the anchor of each heading. A repeated one gets -1, -2 and so on, as on GitHub.
func anchors(markdown string) (all []string) {
	seen := map[string]int{}
	for _, found := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(markdown, ""), -1) {
		anchor := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(link.ReplaceAllString(found[1], "")), ""), " ", "-")
		if seen[anchor]++; seen[anchor] > 1 {
			anchor += "-" + strconv.Itoa(seen[anchor]-1)
		}
		all = append(all, anchor)
	}
	return all
}

// targets returns what a file links to or names, as paths from the repository's root, each with any #anchor.
func targets(name, text string) (all []string) {
	if path.Ext(name) != ".md" {
		return namedPage.FindAllString(text, -1)
	}
	prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(text, ""), "")
	for _, found := range link.FindAllStringSubmatch(prose, -1) {
		switch target := found[1]; {
		case strings.HasPrefix(target, "#"):
			all = append(all, name+target)
		case !strings.Contains(target, ":"):
			all = append(all, path.Join(path.Dir(name), target))
		}
	}
	return all
}

func exists(root fs.FS, target string) bool {
	name, anchor, _ := strings.Cut(target, "#")
	if anchor == "" || path.Ext(name) != ".md" {
		_, err := fs.Stat(root, name)
		return err == nil
	}
	text, err := fs.ReadFile(root, name)
	return err == nil && slices.Contains(anchors(string(text)), anchor)
}

// broken returns "FILE: TARGET" for each target that does not exist.
func broken(t *testing.T, root fs.FS) (all []string) {
	t.Helper()
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && name != "." && (strings.HasPrefix(entry.Name(), ".") || slices.Contains(skipped, entry.Name())) {
			return fs.SkipDir
		}
		if !entry.Type().IsRegular() || name == "test/links/links_test.go" {
			return nil
		}
		text, err := fs.ReadFile(root, name)
		for _, target := range targets(name, string(text)) {
			if !exists(root, target) {
				all = append(all, name+": "+target)
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	for _, found := range broken(t, os.DirFS("../..")) {
		t.Errorf("%s does not exist", found)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	got := broken(t, fstest.MapFS{
		"README.md": {Data: []byte("[a](docs/a.md#a-tenants-token) [b](docs/a.md#twice-1) [c](docs) [d](https://example.com/x) `[e](f)` [g](docs/gone.md)")},
		"docs/a.md": {Data: []byte("# A tenant's `token`\n## Twice\n## Twice\n```sh\n# comment\n```\n[a](../README.md) [b](#twice) [c](#comment)")},
		"main.go":   {Data: []byte("// See docs/a.md#twice and docs/a.md#thrice.")},
	})
	if want := []string{"README.md: docs/gone.md", "docs/a.md: docs/a.md#comment", "main.go: docs/a.md#thrice"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
