package release

import (
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

func encodeControl(c policy.Control) *ledgerv1.Control {
	stored := &ledgerv1.Control{
		Kind: string(c.Kind), Tenant: c.Tenant, Id: c.ID, Limit: c.Limit, Subject: c.Subject, Counts: c.Counts, Units: c.Units, Currency: c.Currency,
		Hashed: c.Hashed, AtUs: int64(c.At), ExpiresUs: int64(c.Expires), Actor: c.Actor, Reason: c.Reason,
		EndedUs: int64(c.Ended), EndedBy: c.EndedBy, EndReason: c.EndReason,
	}
	for _, a := range c.Match {
		stored.Match = append(stored.Match, &ledgerv1.Attribute{Key: a.Key, Value: a.Value})
	}
	return stored
}

func decodeControl(stored *ledgerv1.Control) (policy.Control, error) {
	c := policy.Control{
		Kind: policy.ControlKind(stored.GetKind()), Tenant: stored.GetTenant(), ID: stored.GetId(), Limit: stored.GetLimit(), Subject: stored.GetSubject(),
		Counts: stored.GetCounts(), Units: stored.GetUnits(), Currency: stored.GetCurrency(), Hashed: stored.GetHashed(),
		At: policy.Instant(stored.GetAtUs()), Expires: policy.Instant(stored.GetExpiresUs()), Actor: stored.GetActor(), Reason: stored.GetReason(),
		Ended: policy.Instant(stored.GetEndedUs()), EndedBy: stored.GetEndedBy(), EndReason: stored.GetEndReason(),
	}
	for _, a := range stored.GetMatch() {
		c.Match = append(c.Match, policy.Attribute{Key: a.GetKey(), Value: a.GetValue()})
	}
	return c, c.Validate()
}
