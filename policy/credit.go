package policy

// Credit is what a history knows of one account's lasting grants and rollover, at some instant. It does
// not say what is left of them. It is the zero value for an account that can have no credit in its window.
type Credit struct {
	// History is where the grants are.
	History *History
	// Version rises with each grant that the tenant gets or has voided.
	Version uint32
	// Granted is the sum of the account's grants that have begun, expired and voided ones too.
	Granted int64
	// Until is when the account's terms next change, as they do when a grant starts or expires.
	Until Instant
}

// Credit returns the credit of one subject of a tenant's quota.
func (h *History) Credit(tenant, limit, subject string, at Instant) Credit {
	a, found := h.Quota(tenant, limit, at)
	if !found {
		return Credit{}
	}
	a.Subject = subject
	return h.creditOf(h.ownerView(a.Tenant, at), &a)
}

// viewCredit is the part of a view that concerns credit. It is the zero value for most tenants.
type viewCredit struct {
	// accounts has those with a grant that has begun.
	accounts map[grantAccount]begunGrants
	// rolled names the quotas that have had `rollover` by now.
	rolled  map[string]bool
	version uint32
	// boundary is the latest instant at which a grant has started or expired, or 0.
	boundary Instant
}

type begunGrants struct {
	units      int64
	lastExpiry Instant
}

// creditIn works out the credit of the last of a tenant's segments.
func (h *History) creditIn(t *tenant, segments []segment) viewCredit {
	c, now := viewCredit{}, segments[len(segments)-1].Start
	grants := t.grants()
	for i := range grants {
		g := &grants[i]
		if c.version++; g.Voided {
			c.version++
		}
		if g.At > now {
			continue
		}
		if c.accounts == nil {
			c.accounts = map[grantAccount]begunGrants{}
		}
		begun := c.accounts[g.account()]
		c.accounts[g.account()] = begunGrants{begun.units + g.Units, max(begun.lastExpiry, g.Expires)}
		if c.boundary = max(c.boundary, g.At); g.Expires <= now {
			c.boundary = max(c.boundary, g.Expires)
		}
	}
	for i := 0; i < len(segments) && h.rolls.Load(); i++ {
		if i > 0 && segments[i].limits == segments[i-1].limits {
			continue
		}
		for _, l := range segments[i].limits.all() {
			if l.rollsOver() {
				if c.rolled == nil {
					c.rolled = map[string]bool{}
				}
				c.rolled[l.Name] = true
			}
		}
	}
	return c
}

// creditOf needs the limit's Window and Subject.
func (h *History) creditOf(v *view, a *Applied) Credit {
	c, l := &v.credit, a.Limit
	if c.accounts == nil && c.rolled == nil || l.Kind != Quota || l.Shared || l.Mode == Shadow || l.Scope == ScopeLocal {
		return Credit{}
	}
	begun := c.accounts[grantAccount{l.Name, a.Subject}]
	if begun.lastExpiry <= a.Window.Start && !c.rolled[l.Name] {
		return Credit{}
	}
	return Credit{History: h, Version: c.version, Granted: begun.units, Until: v.segment.End}
}
