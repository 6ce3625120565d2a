package grants

import (
	"cmp"
	"fmt"
	"math/big"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"quotaledger/internal/balances"
	"quotaledger/internal/refusal"
	"quotaledger/ledger/money"
	"quotaledger/policy"
)

const (
	// maxGrants is for one tenant, voided ones included. Every enforcer holds them all, and walks them when the tenant's terms change.
	maxGrants = 10_000
	// maxPaid is the bound on any amount in a period.
	maxPaid = 1e18
)

// Request asks for a lasting grant.
type Request struct {
	Tenant, ID     string
	Limit, Subject string
	// Amount is as ParseAmount reads it.
	Amount string
	// At is 0 for now. Expires is Forever for never.
	At, Expires policy.Instant
	// Paid is money in the plan's currency, which may follow it after a space. It is empty for a gift.
	Paid          string
	Actor, Reason string
	// Taken, unless it is nil, returns an error if a write that is no grant and no adjustment has the id. It is asked before the grant
	// is made, and after.
	Taken func() error
	Admit Admit
}

func refuse(field, format string, args ...any) error {
	return &policy.FieldError{Field: field, Problem: fmt.Sprintf(format, args...)}
}

// ParseAmount reads an amount for a limit. On a money meter, which has a currency, it is money, and the currency may
// follow it after a space. Otherwise it is a whole number of units.
func ParseAmount(field, text, currency string) (int64, error) {
	if currency == "" {
		units, err := strconv.ParseInt(text, 0, 64)
		if err != nil {
			return 0, refuse(field, "%q is not a whole number of units, which this quota counts", text)
		}
		return units, nil
	}
	amount, err := parseMoney(field, text, currency)
	if err != nil {
		return 0, err
	}
	units, ok := amount.Billionths()
	if !ok {
		return 0, refuse(field, "%s is too large, or has more than the 9 decimals of a money meter", amount)
	}
	return units, nil
}

// Doubts warns, as a policy's check does, of money such as 1.000 in a currency with fewer decimals.
func Doubts(field, text, currency string) []string {
	number, _, _ := strings.Cut(strings.TrimSpace(text), " ")
	if doubt := policy.AmountWarning(number, currency); doubt != "" && currency != "" {
		return []string{field + ": " + doubt}
	}
	return nil
}

func isRollover(id string) bool { return id == "rollover" || strings.HasPrefix(id, "rollover:") }

func parseMoney(field, text, currency string) (money.Amount, error) {
	number, code, _ := strings.Cut(strings.TrimSpace(text), " ")
	amount, err := money.Parse(number)
	if err != nil {
		return amount, refuse(field, "%v", err)
	}
	if code = strings.ToUpper(strings.TrimSpace(code)); code != "" && code != currency {
		return amount, refuse(field, "is in %s, and must be in %s", code, currency)
	}
	return amount, nil
}

// paidIn returns the price as a grant holds it, which is empty for nothing.
func (r *Request) paidIn(currency string) (paid, paidCurrency string, err error) {
	if r.Paid == "" {
		return "", "", nil
	}
	if currency == "" {
		return "", "", refuse("paid", "the plan of tenant %q has no currency, so nothing can be charged", r.Tenant)
	}
	amount, err := parseMoney("paid", r.Paid, currency)
	switch {
	case err != nil || amount.IsZero():
		return "", "", err
	case amount.Sign() < 0:
		return "", "", refuse("paid", "is negative; `void` refunds a grant")
	case amount.Rat().Cmp(big.NewRat(maxPaid, 1)) >= 0:
		return "", "", refuse("paid", "%s has more than the 18 digits that an amount may have before its point", amount)
	case !money.Round(amount.Rat(), currency).Equal(amount):
		return "", "", refuse("paid", "%s has more decimals than the %d of %s", amount, money.Digits(currency), currency)
	}
	return amount.In(currency).String(), currency, nil
}

// repeats returns the result for an id that is taken. It refuses a request that shares only its id with the grant.
func (r *Request) repeats(g policy.Grant) (Done, error) {
	units, badAmount := ParseAmount("grant", r.Amount, g.Currency)
	// Any currency shows whether a request for a gift's id has a price.
	paid, _, badPrice := r.paidIn(cmp.Or(g.PaidCurrency, "USD"))
	if badAmount != nil || badPrice != nil || units != g.Units || paid != g.Paid ||
		r.Limit != g.Limit || r.Subject != g.Subject || r.Expires != g.Expires || r.At != 0 && r.At != g.At {
		return Done{}, refusal.IDTaken("tenant %q already has a different adjustment %q (%s, by %s)", r.Tenant, r.ID, Describe(g), g.Actor)
	}
	done := Done{Grants: []policy.Grant{g}, Repeat: true}
	if g.Voided {
		done.Warnings = []string{"the grant has been voided, and stays so; to make it again, " + refusal.AnotherID}
	}
	return done, nil
}

// grant checks the request, and returns the grant that it asks for.
func (r *Request) grant(h *policy.History, now policy.Instant) (g policy.Grant, err error) {
	if err := cmp.Or(refusal.CheckID(r.Tenant, r.ID), refusal.CheckActor(r.Actor, r.Reason)); err != nil {
		return g, err
	}
	if isRollover(r.ID) {
		return g, refuse("id", "%q would read as a window's rollover; choose another", r.ID)
	}
	g = policy.Grant{
		Tenant: r.Tenant, ID: r.ID, Limit: r.Limit, Subject: r.Subject, At: cmp.Or(r.At, now), Expires: r.Expires,
		Actor: r.Actor, Reason: r.Reason, Made: now,
	}
	quota, err := r.quota(h, g.At)
	if err != nil {
		return g, err
	}
	g.Meter, g.Currency = quota.Limit.Meter, quota.Limit.Currency
	if g.Units, err = ParseAmount("grant", r.Amount, g.Currency); err != nil {
		return g, err
	}
	var currency string
	if plan := h.PolicyOf(r.Tenant, quota.Terms).Plan(quota.Terms.Plan); plan != nil {
		currency = plan.Currency
	}
	if g.Paid, g.PaidCurrency, err = r.paidIn(currency); err != nil {
		return g, err
	}
	return g, cmp.Or(checkRoom(g, h.Grants(r.Tenant)), g.Validate())
}

// warningsOf says what is odd about a new grant.
func warningsOf(h *policy.History, g policy.Grant) []string {
	warnings := WarnOfClosed(h, g.Tenant, max(g.At, g.Made))
	paid, err := money.Parse(g.Paid)
	if err == nil && g.Currency == g.PaidCurrency && paid.Sub(money.OfBillionths(g.Units, g.Currency)).Sign() > 0 {
		warnings = append(warnings, fmt.Sprintf("the tenant pays %s %s for only %s of credit; check that `grant` and `paid` are not swapped",
			g.Paid, g.PaidCurrency, balances.Words(g.Units, g.Currency)))
	}
	return warnings
}

// WarnOfClosed returns a warning for a grant or a top-up, if its tenant is closed at an instant.
func WarnOfClosed(h *policy.History, tenant string, at policy.Instant) []string {
	if state, _ := h.Tenant(tenant, at); state.Status != policy.Closed {
		return nil
	}
	return []string{fmt.Sprintf("tenant %q is closed, so no new call can use the grant; `tenant set --status active` opens it again", tenant)}
}

// quota returns the request's quota at an instant, if that takes lasting grants.
func (r *Request) quota(h *policy.History, at policy.Instant) (policy.Applied, error) {
	quota, found := h.Quota(r.Tenant, r.Limit, at)
	if !found || quota.Tenant != r.Tenant {
		if _, shared := h.Quota("", r.Limit, at); shared {
			return quota, refuse("limit", "quota %q is shared among tenants, and takes no lasting grant", r.Limit)
		}
		return quota, balances.RefuseQuota(h, r.Tenant, r.Limit, at)
	}
	switch l := quota.Limit; {
	case l.Mode == policy.Shadow:
		return quota, refuse("limit", "quota %q is a shadow, and takes no lasting grant", r.Limit)
	case l.Scope == policy.ScopeLocal:
		return quota, refuse("limit", "quota %q is counted by each enforcer alone, and takes no lasting grant", r.Limit)
	case l.Window == policy.Minute || l.Window == policy.Hour:
		return quota, refuse("limit", "quota %q counts per %s, and only one of a day or longer takes a lasting grant", r.Limit, l.Window)
	case len(l.Per) == 0 && r.Subject != "":
		return quota, refuse("subject", "quota %q has no `per` keys, so it takes none", r.Limit)
	case !slices.Equal(keysOf(r.Subject), l.Per):
		return quota, refuse("subject", "quota %q counts per %s: name the account as the statements view shows it, as in %s=...",
			r.Limit, strings.Join(l.Per, " and "), strings.Join(l.Per, "=...,"))
	}
	return quota, nil
}

// keysOf returns the `per` keys that a subject names, or nil if it is not one.
func keysOf(subject string) (keys []string) {
	for pair := range strings.SplitSeq(subject, ",") {
		escaped, _, found := strings.Cut(pair, "=")
		key, err := url.PathUnescape(escaped)
		if !found || err != nil || !utf8.ValidString(pair) {
			return nil
		}
		keys = append(keys, key)
	}
	return keys
}

// checkRoom refuses a grant that a tenant's earlier ones leave no room for.
func checkRoom(g policy.Grant, earlier []policy.Grant) error {
	most := policy.MaxUnits
	if g.Currency != "" {
		most = policy.MaxMoney
	}
	// Billionths take none of the room for other units, but a history bounds the sum of both.
	room, shared := most, policy.MaxMoney
	for _, other := range earlier {
		if other.Limit == g.Limit && other.Subject == g.Subject && !other.Voided {
			if shared -= other.Units; other.Currency == "" {
				room -= other.Units
			}
		}
	}
	room = min(room, shared)
	switch {
	case g.Units <= 0:
		return refuse("grant", "a lasting grant must be above 0; `void` takes one out")
	case g.Units > room:
		return refuse("grant", "an account may be granted %s in all, and this one has room for %s",
			balances.Words(most, g.Currency), balances.Words(max(0, room), g.Currency))
	case len(earlier) >= maxGrants:
		return refuse("grant", "tenant %q has %d lasting grants, which is the most", g.Tenant, len(earlier))
	}
	return nil
}
