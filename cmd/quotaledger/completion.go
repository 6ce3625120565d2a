package main

import (
	"slices"

	"github.com/spf13/cobra"
)

var completionExamples = map[string]string{
	"bash":       "  source <(quotaledger completion bash)",
	"zsh":        "  source <(quotaledger completion zsh)",
	"fish":       "  quotaledger completion fish | source",
	"powershell": "  quotaledger completion powershell | Out-String | Invoke-Expression",
}

// addCompletion adds cobra's own command, with examples.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	completion := root.Commands()[slices.IndexFunc(root.Commands(), func(c *cobra.Command) bool { return c.Name() == "completion" })]
	completion.Example = completionExamples["bash"]
	for _, shell := range completion.Commands() {
		shell.Example = completionExamples[shell.Name()]
	}
}

// completeFlag has shells offer a flag's values.
func completeFlag[Value ~string](cmd *cobra.Command, flag string, values ...Value) {
	var words []string
	for _, value := range values {
		words = append(words, string(value))
	}
	// It fails only for a flag that does not exist, which a test would show.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}
