package release

import (
	"fmt"

	"quotaledger/ledger/money"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

func checkGrant(g policy.Grant) error {
	if err := g.Validate(); err != nil || g.Paid == "" && g.PaidCurrency == "" {
		return err
	}
	paid, err := money.Parse(g.Paid)
	if err != nil || paid.Sign() <= 0 || g.PaidCurrency == "" || !money.Round(paid.Rat(), g.PaidCurrency).Equal(paid) {
		return &policy.FieldError{Field: "paid", Problem: fmt.Sprintf("%q is not an amount above 0 in the currency %q", g.Paid, g.PaidCurrency)}
	}
	return nil
}

func encodeGrant(g policy.Grant) *ledgerv1.LastingGrant {
	return &ledgerv1.LastingGrant{
		Tenant: g.Tenant, Id: g.ID, Limit: g.Limit, Subject: g.Subject, Meter: g.Meter, Currency: g.Currency, Units: g.Units,
		AtUs: int64(g.At), ExpiresUs: int64(g.Expires), Paid: g.Paid, PaidCurrency: g.PaidCurrency, Voided: g.Voided,
	}
}

func decodeGrant(stored *ledgerv1.LastingGrant, of TenantBatch) (policy.Grant, error) {
	g := policy.Grant{
		Tenant: stored.GetTenant(), ID: stored.GetId(), Limit: stored.GetLimit(), Subject: stored.GetSubject(),
		Meter: stored.GetMeter(), Currency: stored.GetCurrency(), Units: stored.GetUnits(),
		At: policy.Instant(stored.GetAtUs()), Expires: policy.Instant(stored.GetExpiresUs()),
		Paid: stored.GetPaid(), PaidCurrency: stored.GetPaidCurrency(), Voided: stored.GetVoided(),
		Actor: of.Actor, Reason: of.Reason, Made: of.Signed,
	}
	return g, checkGrant(g)
}
