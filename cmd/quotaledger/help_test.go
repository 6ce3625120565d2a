package main

import (
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func allCommands(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, sub := range cmd.Commands() {
		all = append(all, allCommands(sub)...)
	}
	return all
}

func printed(t *testing.T, args ...string) string {
	t.Helper()
	var out strings.Builder
	root := newRoot()
	root.SetOut(&out)
	root.SetErr(io.Discard)
	root.SetArgs(args)
	if err := root.Execute(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

var (
	quoted     = regexp.MustCompile(`"[^"]*"|'[^']*'|<\(git[^)]*\)`)
	invocation = regexp.MustCompile(`\bquotaledger ([^\n|&;)#>]*)`)
)

func TestEveryHelpHasAnExampleWithRealFlags(t *testing.T) {
	root := newRoot()
	for _, cmd := range allCommands(root) {
		path := cmd.CommandPath()
		_, examples, _ := strings.Cut(printed(t, append(strings.Fields(path)[1:], "--help")...), "Examples:")
		if !strings.Contains(cmd.Example, path) || !strings.Contains(examples, path) {
			t.Errorf("the help of %q has no example of it", path)
		}
		for _, typed := range invocation.FindAllStringSubmatch(quoted.ReplaceAllString(cmd.Example, "TEXT"), -1) {
			named, rest, _ := root.Find(strings.Fields(typed[1]))
			for _, word := range rest {
				if name, isFlag := strings.CutPrefix(word, "--"); isFlag && named.Flag(strings.Split(name, "=")[0]) == nil {
					t.Errorf("an example of %q has the unknown flag %s", path, word)
				}
			}
		}
	}
}

func TestShellsCompleteCommandsAndValues(t *testing.T) {
	for typed, want := range map[string]string{"policy roll": "rollback", "serve --role c": "console", "sql --format j": "json", "token --role f": "finance"} {
		offered := strings.Fields(printed(t, append([]string{cobra.ShellCompRequestCmd}, strings.Fields(typed)...)...))
		if !slices.Contains(offered, want) {
			t.Errorf("after %q a shell is offered %q", typed, offered)
		}
	}
}

func TestVersionPrefersTheLinkers(t *testing.T) {
	version = "v1.2.3"
	defer func() { version = "" }()
	for _, arg := range []string{"version", "--version"} {
		if got := printed(t, arg); !strings.Contains(got, " v1.2.3 ") {
			t.Errorf("%s prints %q", arg, got)
		}
	}
}
