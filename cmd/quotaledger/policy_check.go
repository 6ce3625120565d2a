package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"quotaledger/policy"
)

func newPolicyCheckCommand() *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use:   "check FILE...",
		Short: "Find a policy's errors, and warn of what it is unlikely to mean",
		Example: `  quotaledger policy check policy.yaml
  quotaledger policy check --strict policies/*.yaml`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			var errs []error
			for _, path := range paths {
				errs = append(errs, checkPolicyFile(cmd.OutOrStdout(), path, strict))
			}
			return errors.Join(errs...)
		},
	}
	cmd.Flags().BoolVar(&strict, "strict", false, "fail on warnings too")
	return cmd
}

func checkPolicyFile(out io.Writer, path string, strict bool) error {
	_, p, err := readPolicy(path)
	if err != nil {
		return err
	}
	var errs []error
	for _, finding := range p.Lint() {
		if finding.Blocks || strict {
			errs = append(errs, errors.New(finding.String()))
		} else {
			fmt.Fprintln(out, finding)
		}
	}
	if len(errs) == 0 {
		fmt.Fprintf(out, "%s: ok\n", path)
	}
	return errors.Join(errs...)
}

// readPolicy returns a policy file's text, and the policy that it holds.
func readPolicy(path string) ([]byte, *policy.Policy, error) {
	text, err := readPolicyText(path)
	if err != nil {
		return nil, nil, err
	}
	p, err := policy.Parse(path, text)
	return text, p, err
}

// readPolicyText stops one byte past the largest policy, which is enough for the parser to refuse it.
func readPolicyText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, policy.MaxBytes+1))
}
