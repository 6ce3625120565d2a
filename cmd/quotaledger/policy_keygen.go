package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"quotaledger/ledger/release"
)

func newPolicyKeygenCommand() *cobra.Command {
	var roleNames []string
	var path string
	cmd := &cobra.Command{
		Use:   "keygen NAME",
		Short: "Make a signing key, and print its line for keys.trusted",
		Example: `  quotaledger policy keygen alice
  quotaledger policy keygen ci --role author
  quotaledger policy keygen signup --role tenants --out /run/secrets/signup.key`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			key := release.NewKey()
			var roles []release.Role
			for _, name := range roleNames {
				roles = append(roles, release.Role(name))
			}
			// Whatever is printed must be a line that the config takes.
			var line release.TrustedKey
			if err := line.UnmarshalText([]byte(key.Trusted(args[0], roles...).String())); err != nil {
				return usageError{err}
			}
			path := cmp.Or(path, line.Name+".key")
			if err := key.Write(path); err != nil {
				return err
			}
			cmd.PrintErrf("Wrote %s; keep it secret. Add this line under keys.trusted in every config:\n", path)
			fmt.Fprintln(cmd.OutOrStdout(), line)
			return nil
		},
	}
	cmd.Flags().StringSliceVar(&roleNames, "role", []string{"author", "approver"}, "the `ROLES` that it may sign in: author, approver, or tenants alone")
	cmd.Flags().StringVar(&path, "out", "", "`FILE` for the private key (default NAME.key)")
	return cmd
}

// signingKey reads the key that a flag or the config names.
func signingKey(path string, role release.Role, flag string) (release.Key, error) {
	if path == "" {
		return release.Key{}, usagef("this needs a key with the role %s: pass %s FILE, or set keys.%s in the config", role, flag, role)
	}
	return release.ReadKey(path)
}
