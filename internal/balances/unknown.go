package balances

import (
	"fmt"
	"strings"

	"quotaledger/policy"
)

// CheckTenant refuses a name that has no record and no grant, unless a default plan may have served it.
func CheckTenant(h *policy.History, tenant string) error {
	if len(h.Records(tenant)) > 0 || len(h.Grants(tenant)) > 0 || h.HadDefaultPlan() {
		return nil
	}
	return fmt.Errorf("there is no tenant %q; `tenant list` shows the known ones, and `tenant set` signs one up", tenant)
}

// RefuseQuota is NoQuota as the fault of a request's tenant, or else of its limit.
func RefuseQuota(h *policy.History, tenant, limit string, at policy.Instant) error {
	field := "limit"
	if CheckTenant(h, tenant) != nil {
		field = "tenant"
	}
	return &policy.FieldError{Field: field, Problem: NoQuota(h, tenant, limit, at)}
}

// NoQuota says that a tenant lacks a quota at an instant, and what it has instead.
func NoQuota(h *policy.History, tenant, limit string, at policy.Instant) string {
	if err := CheckTenant(h, tenant); err != nil {
		return err.Error()
	}
	var names []string
	for _, account := range h.Accounts(tenant, at) {
		if account.Limit.Kind == policy.Quota && !account.Limit.Shared {
			names = append(names, account.Limit.Name)
		}
	}
	if len(names) == 0 {
		return fmt.Sprintf("tenant %q has no quota %q at %s, nor any other; `tenant show` has its plans", tenant, limit, at)
	}
	return fmt.Sprintf("tenant %q has no quota %q at %s; its quotas are [%s]", tenant, limit, at, strings.Join(names, ", "))
}
