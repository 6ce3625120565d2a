package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"quotaledger/billing"
	"quotaledger/internal/grants"
	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/internal/restate"
	"quotaledger/internal/tables"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

// namesGrants reports whether a void's ids are those of lasting grants. It refuses ids that imported rows have too.
func namesGrants(cmd *cobra.Command, stores *node.Stores, v billing.Void) (bool, error) {
	history, _, err := stores.History(cmd.Context())
	if err != nil || !slices.ContainsFunc(history.Grants(v.Tenant), func(g policy.Grant) bool { return slices.Contains(v.IDs, g.ID) }) {
		return false, err
	}
	store, err := stores.ClickHouse(cmd.Context())
	if err != nil {
		return false, err
	}
	rows := restate.Rows{Tenant: policy.Normalize(v.Tenant), IDs: v.IDs}
	return true, tables.Restating(tables.Of(store)).Rows(cmd.Context(), rows, func(row *restate.Entry) error {
		return usagef("these ids name a grant, and %q names an imported row: void each kind apart, with --only grants or --only rows", row.Reference)
	})
}

func voidGrants(cmd *cobra.Command, stores *node.Stores, v billing.Void, keyPath string, format output.Format) error {
	service, err := grantService(cmd, stores, keyPath, v.DryRun)
	if err != nil {
		return err
	}
	done, err := service.Void(cmd.Context(), grants.Void{Tenant: v.Tenant, IDs: v.IDs, Actor: v.Actor, Reason: v.Reason, DryRun: v.DryRun})
	if err != nil {
		return err
	}
	for _, g := range done.Grants {
		cmd.PrintErrf("%q is %s.\n", g.ID, grants.Describe(g))
	}
	result := fmt.Sprintf("Grants voided: %d.", len(done.Grants))
	if done.Repeat {
		result = "The grants were void already."
	}
	return showCorrection(cmd, format, billing.Correction{Effects: done.Effects, Credits: done.Credits, Warnings: done.Warnings}, v.DryRun, result)
}

// explainIDs adds to the failure of a void what the first of its ids names that cannot be voided.
func explainIDs(cmd *cobra.Command, stores *node.Stores, biller *billing.Biller, v billing.Void, failure error) error {
	const most = 10
	service, err := stores.Grants(cmd.Context(), biller, release.Key{})
	for i := 0; err == nil && i < min(len(v.IDs), most); i++ {
		if what := service.Unvoidable(cmd.Context(), v.Tenant, v.IDs[i]); what != "" {
			return fmt.Errorf("%w\n%s", failure, what)
		}
	}
	return failure
}
