package claim

import (
	"cmp"
	"slices"

	"quotaledger/policy"
)

// mergeLastClaim keeps one claim for an account that several parts match. The largest spend wins, then
// the largest refund, and then a look. Its error is a *policy.FieldError.
func (s *Set) mergeLastClaim() error {
	last := len(s.Claims) - 1
	next := &s.Claims[last]
	for i := range s.Claims[:last] {
		c := &s.Claims[i]
		if c.Kind != next.Kind || c.AccountWindow != next.AccountWindow {
			continue
		}
		parts := c.Parts | next.Parts
		switch {
		case c.sharesFormula(next):
			if err := c.addUsage(next.usage); err != nil {
				return err
			}
		case next.Need > max(0, c.Need) || c.Need <= 0 && next.Need < c.Need || next.Need == c.Need && next.detail() > c.detail():
			*c = *next
		}
		c.Parts, s.Claims = parts, s.Claims[:last]
		break
	}
	return nil
}

// sharesFormula reports whether two parts bring meters of one call that must be rated together. An Envoy
// descriptor has one meter, and a price table or a `less` needs them all.
func (c *Claim) sharesFormula(other *Claim) bool {
	f, g := c.Applied.Formula, other.Applied.Formula
	return f != nil && g != nil && !f.Linear() && c.Sign != 0 && c.Sign == other.Sign && slices.Equal(f.Addends, g.Addends)
}

// addUsage rates the claim again with a further part's usage. A meter that both have counts once, at the larger amount.
func (c *Claim) addUsage(more []policy.Amount) error {
	usage := slices.Concat(c.usage, more)
	slices.SortFunc(usage, func(a, b policy.Amount) int {
		return cmp.Or(cmp.Compare(a.Meter, b.Meter), cmp.Compare(b.Units, a.Units))
	})
	c.usage = slices.CompactFunc(usage, func(a, b policy.Amount) bool { return a.Meter == b.Meter })
	r, err := c.Applied.Formula.Rate(c.usage, nil)
	c.Applied.Units, c.Applied.Priced, c.Applied.Unpriced, c.Need = r.Units, r.Priced, r.Unpriced, c.Sign*r.Units
	return err
}

// detail ranks claims of equal need on a money meter by how much they say of the call. Usage comes before a
// look, and a price before the lack of one, since a part may lack the attribute that another has.
func (c *Claim) detail() int {
	a, rank := c.Applied, 1
	if a.Unpriced == "" && len(a.Priced) == 0 {
		return 0
	}
	if c.Sign != 0 {
		rank += 2
	}
	if a.Unpriced == "" {
		rank++
	}
	return rank
}
