package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/tenants"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// recordsOf reads the API's tenants, and passes over nil.
func recordsOf(messages ...*quotaledgerv1.Tenant) (records []policy.TenantRecord, err error) {
	for _, m := range messages {
		if m == nil {
			continue
		}
		r := policy.TenantRecord{
			Tenant: m.GetTenant(), Plan: m.GetPlan(), Status: policy.Status(m.GetStatus()), Timezone: m.GetTimezone(),
			BillingDay: int(m.GetBillingDay()), Home: m.GetHome(), At: convert.InstantOr(m.GetAt(), 0), ID: m.GetId(),
		}
		if r.Discount.ID = m.GetDiscountId(); r.Discount.ID != "" {
			if r.Discount.Percent, err = policy.ParsePercent(m.GetDiscount()); err != nil {
				return nil, err
			}
			r.Discount.Expires = convert.InstantOr(m.GetDiscountExpiresAt(), 0)
		}
		records = append(records, r)
	}
	return records, nil
}

// setThroughAPI is `tenant set` without a discount. It returns the tenant as of the record's time.
func setThroughAPI(cmd *cobra.Command, conn grpc.ClientConnInterface, r policy.TenantRecord, at string, w tenantWriter) (*quotaledgerv1.Tenant, error) {
	client := quotaledgerv1.NewTenantsClient(conn)
	if w.dryRun {
		// A server of the first release would pass over the field and write. It refuses a request that sets nothing.
		if _, err := client.Set(cmd.Context(), &quotaledgerv1.Tenant{Tenant: r.Tenant, DryRun: true}); status.Code(err) == codes.InvalidArgument {
			return nil, errors.New("that server is too old for a dry run; upgrade it, or run this on the stores, without --api")
		} else if err != nil {
			return nil, err
		}
	}
	change := &quotaledgerv1.Tenant{
		Tenant: r.Tenant, Plan: r.Plan, Status: string(r.Status), Timezone: r.Timezone, Home: r.Home, Id: r.ID, Reason: w.reason,
		BillingDay: int32(min(max(r.BillingDay, -1), 32)), DryRun: w.dryRun,
	}
	if at != "" {
		zone, err := zoneThroughAPI(cmd.Context(), client, r)
		if err != nil {
			return nil, err
		}
		instant, err := convert.Calendar{Zone: zone}.Time("at", at, 0)
		if err != nil {
			return nil, err
		}
		change.At = convert.Timestamp(instant)
	}
	state, err := client.Set(cmd.Context(), change)
	printWarnings(cmd, state.GetWarnings())
	switch outcome := state.GetOutcome(); {
	case outcome.GetRepeat():
		noteUnchanged(cmd, r)
	case outcome.GetDryRun():
		effects, credits, unreadable := convert.Effects(outcome)
		if err = unreadable; len(effects)+len(credits) == 0 {
			cmd.PrintErrln("No amount changes, or none can be shown to this caller.")
		} else if err == nil {
			err = noteEffects(cmd, effects, credits)
		}
		cmd.PrintErrln("This was a dry run, and nothing was written.")
	}
	return state, err
}

// zoneThroughAPI returns the record's zone, or else the last that the tenant has been given.
func zoneThroughAPI(ctx context.Context, client quotaledgerv1.TenantsClient, r policy.TenantRecord) (*time.Location, error) {
	known, err := client.Get(ctx, &quotaledgerv1.GetTenantRequest{Tenant: r.Tenant})
	if err != nil && status.Code(err) != codes.NotFound {
		return nil, err
	}
	var last string
	for _, earlier := range known.GetRecords() {
		last = cmp.Or(earlier.GetTimezone(), last)
	}
	zone, err := time.LoadLocation(cmp.Or(r.Timezone, last))
	if err != nil {
		return nil, convert.Invalid("timezone", "%v", err)
	}
	return zone, nil
}

// discountThroughAPI is `tenant set --discount`. It returns the tenant as it is now, if it has a record.
func discountThroughAPI(cmd *cobra.Command, conn grpc.ClientConnInterface, r policy.TenantRecord, at string, d tenants.Discount, w tenantWriter) (*quotaledgerv1.Tenant, error) {
	if r != (policy.TenantRecord{Tenant: r.Tenant}) {
		return nil, usagef("through the API, give --discount in a command of its own")
	}
	done, err := quotaledgerv1.NewAdjustmentsClient(conn).GiveDiscount(cmd.Context(), &quotaledgerv1.DiscountRequest{
		Id: correctionID(cmd, conn, "discount", d.ID, w.dryRun), Reason: w.reason,
		Tenant: r.Tenant, Discount: d.Percent, At: at, ExpiresAt: d.Expires, DryRun: w.dryRun,
	})
	if err != nil {
		return nil, err
	}
	printWarnings(cmd, done.GetOutcome().GetWarnings())
	effects, credits, err := convert.Effects(done.GetOutcome())
	if err == nil && !done.GetOutcome().GetRepeat() {
		err = noteEffects(cmd, effects, credits)
	}
	if err != nil {
		return nil, err
	}
	noteStatus(cmd, done)
	known, err := quotaledgerv1.NewTenantsClient(conn).Get(cmd.Context(), &quotaledgerv1.GetTenantRequest{Tenant: r.Tenant})
	if status.Code(err) == codes.NotFound {
		return nil, nil
	}
	return known.GetCurrent(), err
}
