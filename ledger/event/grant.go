package event

import (
	"fmt"
	"strconv"

	"quotaledger/ledger"
	"quotaledger/ledger/money"
	"quotaledger/policy"
)

// GrantName names a lasting grant, or a window's rollover.
type GrantName struct {
	Tenant  string `json:"tenant"`
	Limit   string `json:"limit_name"`
	Subject string `json:"subject"`
	GrantID string `json:"grant_id"`
}

// Account returns the account that the grant belongs to.
func (n GrantName) Account() ledger.Account {
	return ledger.Account{Tenant: n.Tenant, Limit: n.Limit, Subject: n.Subject}
}

func (n GrantName) tenant() string { return n.Tenant }

func (n GrantName) name() string {
	if n.Subject != "" {
		return fmt.Sprintf("%s (%s), grant %q", n.Limit, n.Subject, n.GrantID)
	}
	return fmt.Sprintf("%s, grant %q", n.Limit, n.GrantID)
}

// GrantChange says that a lasting grant was made, or that it was voided. Each comes once.
type GrantChange struct {
	GrantName
	Voided bool `json:"voided"`
	// Granted is money in Currency, or whole units if Currency is empty.
	Granted  money.Amount   `json:"granted"`
	Currency string         `json:"currency"`
	StartsAt policy.Instant `json:"starts_at"`
	// ExpiresAt is nil for a grant that never expires.
	ExpiresAt *policy.Instant `json:"expires_at"`
	// Paid is what the tenant is charged for the grant. PaidCurrency is empty if that is nothing.
	Paid         money.Amount `json:"paid"`
	PaidCurrency string       `json:"paid_currency"`
}

// EventID implements Data.
func (g *GrantChange) EventID() string {
	return newID("grant", g.Tenant, g.GrantID, strconv.FormatBool(g.Voided))
}

func (g *GrantChange) eventType() Type {
	if g.Voided {
		return GrantVoided
	}
	return GrantMade
}

func (g *GrantChange) summary() string {
	text := g.name() + ": " + quantity(g.Granted, g.Currency)
	if g.PaidCurrency != "" {
		text += ", paid " + quantity(g.Paid, g.PaidCurrency)
	}
	return text
}

// GrantExpiry says what a grant had left when it expired. It replaces the revision before it.
type GrantExpiry struct {
	GrantName
	// Revision is 1 for the expiry, and counts on through its corrections.
	Revision  uint32         `json:"revision"`
	ExpiredAt policy.Instant `json:"expired_at"`
	// Expired is the whole amount, and Difference what this revision adds to it. They are money in
	// Currency, or whole units if Currency is empty.
	Expired    money.Amount `json:"expired"`
	Difference money.Amount `json:"difference"`
	Currency   string       `json:"currency"`
}

// EventID implements Data.
func (e *GrantExpiry) EventID() string {
	return newID("expiry", e.Tenant, e.Limit, e.Subject, e.GrantID, strconv.FormatUint(uint64(e.Revision), 10))
}

func (e *GrantExpiry) eventType() Type { return GrantExpired }

func (e *GrantExpiry) summary() string {
	return fmt.Sprintf("%s: %s expired at %s", e.name(), quantity(e.Expired, e.Currency), e.ExpiredAt)
}

func quantity(amount money.Amount, currency string) string {
	if currency == "" {
		return amount.String()
	}
	return amount.String() + " " + currency
}
