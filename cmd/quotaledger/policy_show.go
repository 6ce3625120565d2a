package main

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/ledger/release"
)

func newPolicyShowCommand(s *settings) *cobra.Command {
	return &cobra.Command{
		Use:   "show [VERSION]",
		Short: "Print the policy of the latest release, or of an earlier one",
		Example: `  quotaledger policy show 12
  quotaledger policy diff <(quotaledger policy show) policy.yaml`,
		Args: cobra.MaximumNArgs(1),
		RunE: s.withStores(func(cmd *cobra.Command, args []string, stores *node.Stores) error {
			find := (*release.Log).Latest
			if len(args) == 1 {
				version, err := strconv.ParseUint(args[0], 10, 32)
				if err != nil {
					return usagef("%q is not a version: give its number, from `quotaledger policy log`", args[0])
				}
				find = func(log *release.Log, ctx context.Context) (*release.Release, error) {
					return log.Find(ctx, uint32(version))
				}
			}
			log, err := stores.Releases(cmd.Context())
			if err != nil {
				return err
			}
			found, err := find(log, cmd.Context())
			if err != nil || found == nil {
				return cmp.Or(err, errNoRelease)
			}
			_, err = cmd.OutOrStdout().Write(found.Document)
			return err
		}),
	}
}

var errNoRelease = errors.New("no release is published, or none that keys.trusted vouches for; `quotaledger policy log --ignored` tells which")
