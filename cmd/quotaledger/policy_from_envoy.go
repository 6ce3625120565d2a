package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"quotaledger/policy/fromenvoy"
)

func newPolicyFromEnvoyCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "from-envoy FILE...",
		Short:   "Print a policy that decides as these envoyproxy/ratelimit config files, ConfigMaps or Helm values do",
		Example: "  quotaledger policy from-envoy ratelimit/config/*.yaml > policy.yaml",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			files := make([]fromenvoy.File, len(paths))
			for i, path := range paths {
				text, err := readPolicyText(path)
				if err != nil {
					return err
				}
				files[i] = fromenvoy.File{Name: path, Text: text}
			}
			text, warnings, err := fromenvoy.TranslateWithWarnings(files...)
			for _, warning := range warnings {
				fmt.Fprintln(cmd.ErrOrStderr(), warning)
			}
			if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(text)
			return err
		},
	}
}
