package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"quotaledger/internal/access"
	"quotaledger/internal/config"
)

func newTokenCommand() *cobra.Command {
	var caller access.Caller
	cmd := &cobra.Command{
		Use:   "token NAME --role ROLE",
		Short: "Make an access token, and the config that admits it",
		Example: `  quotaledger token edge --role gateway
  quotaledger token shop --role backend --moves-money
  quotaledger token acme-portal --role tenant --tenant acme`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			caller.Name = args[0]
			token, err := caller.NewToken()
			if err != nil {
				return usagef("%v", err)
			}
			section, err := config.Marshal(access.Config{Callers: []access.Caller{caller}})
			if err != nil {
				return err
			}
			// The token is not a comment in the YAML, where it would be pasted into the config with the rest.
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n\nGive that token to %s; it is stored nowhere. Add this to the server's config:\n\n%s", token, caller.Name, section)
			cmd.PrintErrln("\nIf the config has `callers:` already, add only the lines after it, with the dash under the list's other dashes.")
			return err
		},
	}
	cmd.Flags().StringVar((*string)(&caller.Role), "role", "", fmt.Sprintf("`ROLE`, one of %v", access.Roles))
	cmd.Flags().StringVar(&caller.Tenant, "tenant", "", "for the role tenant, the `TENANT` whose usage it reads")
	cmd.Flags().BoolVar(&caller.MovesMoney, "moves-money", false, "also give the right to adjust, discount, void, restate, approve, and reset a quota")
	completeFlag(cmd, "role", access.Roles...)
	return cmd
}
