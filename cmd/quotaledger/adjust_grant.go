package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"quotaledger/internal/grants"
	"quotaledger/internal/node"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

// expiryValue is a tenantTimeValue that also takes "never".
type expiryValue struct{ tenantTimeValue }

const never = "never"

func (v *expiryValue) Set(text string) error {
	if strings.EqualFold(text, never) {
		v.tenantTimeValue = never
		return nil
	}
	return v.tenantTimeValue.Set(text)
}

func (*expiryValue) Type() string { return "TIME|never" }

// makeGrant is `adjust --expires`.
func makeGrant(cmd *cobra.Command, stores *node.Stores, r grants.Request, expires tenantTimeValue, keyPath string) (err error) {
	if r.Expires = policy.Forever; expires != never {
		if r.Expires, err = expires.of(cmd.Context(), stores, r.Tenant); err != nil {
			return err
		}
	}
	service, err := grantService(cmd, stores, keyPath, r.DryRun)
	if err != nil {
		return err
	}
	done, err := service.Make(cmd.Context(), r)
	if err != nil {
		return namingFlag(err)
	}
	for _, warning := range done.Warnings {
		cmd.PrintErrln("warning:", warning)
	}
	verb := "Already recorded"
	if !done.Repeat {
		if verb = "Recorded"; r.DryRun {
			verb = "Would record"
		}
		if err := noteEffects(cmd, done.Effects, done.Credits); err != nil {
			return err
		}
	}
	g := done.Grants[0]
	if zone := service.History.Period(g.Tenant, service.Now()).Zone; g.Expires != policy.Forever {
		cmd.PrintErrf("It covers usage before %s, the tenant's time.\n", g.Expires.Time().In(zone).Format("2006-01-02 15:04:05 MST"))
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s %q for %q: %s.\n", verb, g.ID, g.Tenant, grants.Describe(g))
	return nil
}

func grantService(cmd *cobra.Command, stores *node.Stores, keyPath string, dryRun bool) (_ *grants.Service, err error) {
	var key release.Key
	if !dryRun {
		if key, err = signingKey(cmp.Or(keyPath, stores.Config.Keys.Tenants), release.Tenants, "--key"); err != nil {
			return nil, err
		}
	}
	biller, err := recordedBiller(cmd, stores)
	if err != nil {
		return nil, err
	}
	return stores.Grants(cmd.Context(), biller, key)
}

// namingFlag turns the fault of a request's field into that of the flag with its name.
func namingFlag(err error) error {
	if fault, ok := errors.AsType[*policy.FieldError](err); ok && fault.Field != "tenant" {
		return usagef("--%s: %s", fault.Field, fault.Problem)
	}
	return err
}
