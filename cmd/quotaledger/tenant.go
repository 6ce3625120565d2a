package main

import (
	"cmp"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/billing"
	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/internal/tenants"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

// tenantWriter holds the flags of a command that writes tenant records.
type tenantWriter struct {
	keyPath, actor, reason string
	dryRun                 bool
}

func (w *tenantWriter) add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&w.dryRun, "dry-run", false, "show the records and the amounts that would change, and write nothing")
	cmd.Flags().StringVar(&w.keyPath, "key", "", "key `FILE` with the role tenants (default keys.tenants in the config)")
	cmd.Flags().StringVar(&w.actor, "actor", "", "who does it, for the record (default: your user name)")
	cmd.Flags().StringVar(&w.reason, "reason", "", "why, as `TEXT`")
}

// write publishes the records that collect adds, and shows what they do. collect may add them to its History, which is a copy.
func (w *tenantWriter) write(cmd *cobra.Command, stores *node.Stores, collect func(*tenants.Changes) error) (_ *tenants.Changes, err error) {
	ctx := cmd.Context()
	var key release.Key
	if !w.dryRun {
		if key, err = signingKey(cmp.Or(w.keyPath, stores.Config.Keys.Tenants), release.Tenants, "--key"); err != nil {
			return nil, err
		}
	}
	log, err := stores.Releases(ctx)
	if err != nil {
		return nil, err
	}
	history, follower, err := stores.History(ctx)
	if err != nil {
		return nil, err
	}
	changes := &tenants.Changes{History: history.Clone(), Now: policy.InstantOf(time.Now()), Unused: stores.TenantLedger().Unused(ctx)}
	if err := collect(changes); err != nil {
		return nil, err
	}
	// The amounts are read first, since a biller acts on the records as soon as they are written.
	effects, credits, unknown := tenantEffects(cmd, stores, changes)
	if !w.dryRun {
		batch := release.TenantBatch{Records: changes.Records, Signed: policy.InstantOf(time.Now()), Actor: cmp.Or(w.actor, userName()), Reason: w.reason}
		if err := log.PublishBatch(ctx, key, batch); err != nil {
			return nil, err
		}
		if len(changes.Records) > 0 && changes.Records[0].ID != "" {
			if err := follower.CatchUp(ctx); err != nil {
				return nil, err
			}
			if _, err := changes.Recheck(history); err != nil {
				return nil, err
			} else if len(changes.Records) == 0 {
				effects, credits, unknown = nil, nil, nil
			}
		}
		changes.AwaitInForce(ctx, stores.InForce())
	}
	printWarnings(cmd, changes.Warnings)
	if unknown != nil {
		cmd.PrintErrln("warning: the amounts cannot be shown:", unknown)
		return changes, nil
	}
	return changes, noteEffects(cmd, effects, credits)
}

// tenantEffects returns what the changes would do to the bills, and adds to their warnings.
func tenantEffects(cmd *cobra.Command, stores *node.Stores, changes *tenants.Changes) ([]billing.Effect, []billing.CreditEffect, error) {
	if !changes.MayMoveMoney() {
		return nil, nil, nil
	}
	return effectsOf(cmd, stores, changes.Warn, func(c *billing.Change) error { return c.AddRecords(cmd.Context(), changes.Records...) })
}

// printTenants writes a row for each record, or each tenant as its records leave it. A history, for which author is not nil,
// also says where each record came from. The columns of a discount are there only if some row has one.
func printTenants(out io.Writer, format output.Format, records []policy.TenantRecord, author func(row int) (actor, reason string)) error {
	history := author != nil
	columns := []string{"tenant", "plan", "status", "timezone", "billing_day", "home", "at"}
	if history {
		columns = append(columns, "policy_version")
	}
	if slices.ContainsFunc(records, func(r policy.TenantRecord) bool { return r.Discount.ID != "" }) {
		if columns = append(columns, "discount", "discount_expires_at"); history {
			columns = append(columns, "discount_id")
		}
	}
	ofRecord := len(columns)
	if history {
		columns = append(columns, "actor", "reason", "id")
	}
	rows := output.New(out, format, columns...)
	for i, r := range records {
		cells := []output.Cell{
			output.Text(r.Tenant), textOrNull(r.Plan), textOrNull(string(r.Status)), textOrNull(r.Timezone),
			countOrNull(uint32(r.BillingDay)), textOrNull(r.Home), output.Time(r.At.Time()),
		}
		if history {
			cells = append(cells, countOrNull(r.Release))
		}
		var percent, expires output.Cell
		if r.Discount.ID != "" {
			percent = output.Text(r.Discount.Percent.String())
		}
		if r.Discount.Expires != 0 {
			expires = output.Time(r.Discount.Expires.Time())
		}
		if cells = append(cells, percent, expires, textOrNull(r.Discount.ID))[:ofRecord]; history {
			actor, reason := author(i)
			cells = append(cells, textOrNull(actor), textOrNull(reason), textOrNull(r.ID))
		}
		rows.Add(cells...)
	}
	return rows.Close()
}
