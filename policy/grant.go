package policy

import (
	"cmp"
	"fmt"
	"slices"
)

// Grant is a lasting grant: units that one account may use beyond its windows' allowances, from At until Expires.
type Grant struct {
	Tenant, ID     string
	Limit, Subject string
	// Meter and Currency say what Units counts. The grant covers the limit only while that counts the same.
	// Currency is empty unless Meter is a money meter.
	Meter, Currency string
	Units           int64
	// Expires is the first instant that the grant does not cover, or Forever.
	At, Expires Instant
	// Paid is what the tenant is charged for the grant, as a decimal in PaidCurrency. Both are empty for a gift.
	Paid, PaidCurrency string
	Actor, Reason      string
	// Made is when the grant was signed.
	Made Instant
	// Voided marks a grant that was taken out. It covers nothing and costs nothing, and its id stays taken.
	Voided bool
}

// Validate returns a *FieldError for a grant that no history can hold.
func (g Grant) Validate() error {
	most := MaxUnits
	if g.Currency != "" {
		most = MaxMoney
	}
	switch {
	case g.Tenant == "":
		return &FieldError{"tenant", "is empty"}
	case g.ID == "":
		return &FieldError{"id", "is empty"}
	case g.Units <= 0 || g.Units > most:
		return &FieldError{"grant", fmt.Sprintf("is %d units, and a lasting grant has from 1 to %d", g.Units, most)}
	case g.At <= 0 || g.At >= Forever:
		return &FieldError{"at", fmt.Sprintf("is %s, and must be from 1970 to 2199", g.At)}
	case g.Expires <= g.At || g.Expires > Forever:
		return &FieldError{"expires", fmt.Sprintf("is %s, and must be after the grant's own time, %s, and before 2200", g.Expires, g.At)}
	}
	return cmp.Or(ValidateField("tenant", g.Tenant), ValidateField("id", g.ID), ValidateField("limit", g.Limit))
}

// AddGrant adds a lasting grant, of any date. Of a tenant's grants with one id the first counts, and a later
// one changes nothing unless it is Voided, which voids the first. A grant that would take its account's
// grants past MaxMoney is an error.
func (h *History) AddGrant(g Grant) error {
	if err := g.Validate(); err != nil {
		return err
	}
	h.adding.Lock()
	defer h.adding.Unlock()
	return h.addGrant(g)
}

func (h *History) addGrant(g Grant) error {
	g.Tenant, g.Limit = Normalize(g.Tenant), Normalize(g.Limit)
	next := h.changing(g.Tenant)
	grants := next.grants()
	switch i := slices.IndexFunc(grants, func(known Grant) bool { return known.ID == g.ID }); {
	case i < 0 && g.Units > roomIn(g.account(), grants):
		return &FieldError{"grant", fmt.Sprintf("would take the account's grants past %d units in all", MaxMoney)}
	case i < 0:
		grants = append(slices.Clip(grants), g)
	case g.Voided && !grants[i].Voided:
		grants = slices.Clone(grants)
		grants[i].Voided = true
	default:
		return nil
	}
	next.rare, next.signed = &rareRecords{next.corrections(), grants}, max(next.signed, g.Made)
	h.tenants.put(next)
	h.added.Add(1)
	h.changes.note(next.name)
	h.granted.Store(true)
	return nil
}

// Grants returns a tenant's lasting grants, voided ones too, in the order in which they were made.
// The slice must not be changed.
func (h *History) Grants(tenant string) []Grant { return h.tenant(Normalize(tenant)).grants() }

// Grantees returns every tenant that has a lasting grant, sorted.
func (h *History) Grantees() []string {
	return h.tenantsWith(func(t *tenant) bool { return len(t.grants()) > 0 })
}

// HasCredit reports whether any tenant has a lasting grant, or any release so far a quota with `rollover`.
func (h *History) HasCredit() bool { return h.granted.Load() || h.rolls.Load() }

// RollsOver reports whether a tenant's quota of that name has `rollover` at any time, past or future.
func (h *History) RollsOver(tenant, limit string) bool {
	return h.rolls.Load() && tenant != "" && slices.ContainsFunc(h.timelineOf(tenant).segments, func(s segment) bool {
		return s.limits.find(Normalize(limit)).rollsOver()
	})
}

// Rollovers returns the quotas for which RollsOver is true. One that has changed comes once for each of its forms.
func (h *History) Rollovers(tenant string) (quotas []*Limit) {
	if !h.rolls.Load() || tenant == "" {
		return nil
	}
	var previous *limitSet
	for _, s := range h.timelineOf(tenant).segments {
		if s.limits == previous {
			continue
		}
		previous = s.limits
		quotas = append(quotas, slices.DeleteFunc(s.limits.all(), func(l *Limit) bool { return !l.rollsOver() })...)
	}
	return quotas
}

// NextChange returns the first instant after at from which a tenant may have other limits or terms, or else Forever.
func (h *History) NextChange(tenant string, at Instant) Instant {
	if v := h.ownerView(Normalize(tenant), at); v != nil {
		return min(v.segment.End, Forever)
	}
	return Forever
}

func (l *Limit) rollsOver() bool { return l.isQuota() && l.RolloverWindows > 0 }

// grantAccount is one of a tenant's accounts.
type grantAccount struct{ limit, subject string }

func (g *Grant) account() grantAccount { return grantAccount{g.Limit, g.Subject} }

// roomIn returns how much more an account may be granted. Voided grants have a wider bound of their own, so that a
// mistyped one blocks nothing and Credit.Granted still cannot overflow.
func roomIn(account grantAccount, grants []Grant) int64 {
	standing, all := MaxMoney, UnboundedMoney
	for i := range grants {
		if g := &grants[i]; g.account() == account {
			if all -= g.Units; !g.Voided {
				standing -= g.Units
			}
		}
	}
	return min(standing, all)
}

// grantBoundaries returns every instant at which one of the grants starts or expires, sorted. Each begins a
// segment, so that usage on its two sides has different terms. A voided grant keeps its boundaries, so a void restates nothing.
func grantBoundaries(grants []Grant) (boundaries []Instant) {
	for i := range grants {
		if boundaries = append(boundaries, grants[i].At); grants[i].Expires != Forever {
			boundaries = append(boundaries, grants[i].Expires)
		}
	}
	slices.Sort(boundaries)
	return boundaries
}
