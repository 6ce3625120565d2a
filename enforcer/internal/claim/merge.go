package claim

import (
	"cmp"
	"math/bits"
	"slices"

	"quotaledger/policy"
)

// mergeLastClaim keeps one claim for an account that several parts match. The largest spend wins, then the largest
// refund. The claim has the highest of the parts' risks.
func (s *Set) mergeLastClaim() {
	last := len(s.Claims) - 1
	next := &s.Claims[last]
	for i := range s.Claims[:last] {
		c := &s.Claims[i]
		if c.Kind != next.Kind || c.AccountWindow != next.AccountWindow {
			continue
		}
		parts, risk := c.Parts|next.Parts, max(c.Applied.Risk, next.Applied.Risk)
		if Outweighs(next.Need, c.Need) {
			*c = *next
		}
		c.Parts, c.Applied.Risk, s.Claims = parts, risk, s.Claims[:last]
		c.Gate = s.gates(c)
		return
	}
}

// Outweighs reports whether one part's amount counts in place of another's. Refunds are negative.
func Outweighs(amount, other int64) bool {
	return amount > max(0, other) || other <= 0 && amount < other
}

// rateTogether rates each claim on a derived meter that several parts match, with the usage of them all: an Envoy
// descriptor has one meter, and the call has several. Its error is a *policy.FieldError.
func (s *Set) rateTogether() error {
	for i := range s.Claims {
		c := &s.Claims[i]
		if c.Applied.Formula == nil || c.Applied.Limit.Kind == policy.Concurrency || bits.OnesCount64(c.Parts) < 2 {
			continue
		}
		var best policy.Rating
		found := false
		// What the parts spend comes before what they refund, and that before what they only look at.
		for _, sign := range [...]int64{1, -1, 0} {
			shares := s.sharesOf(c, sign)
			if len(shares) == 0 {
				continue
			}
			r, err := rate(shares)
			if err != nil {
				return err
			}
			if sign == 0 {
				r.Units = 0
			}
			if !found || significance(r) > significance(best) {
				best, c.Sign, found = r, sign, true
			}
		}
		c.Applied.Units, c.Applied.Priced, c.Applied.Unpriced, c.Need = best.Units, best.Priced, best.Unpriced, c.Sign*best.Units
		c.Gate, c.Leasable = s.gates(c), c.Leasable && c.Need >= 0
	}
	return nil
}

// significance ranks a rating that has units above one that has only free or unpriced usage, and that above an empty one.
func significance(r policy.Rating) int {
	switch {
	case r.Units > 0:
		return 2
	case r.Unpriced != "" || len(r.Priced) > 0:
		return 1
	}
	return 0
}

// share is one part's amount of one meter, with the formula that the part's attributes choose.
type share struct {
	policy.Amount
	formula *policy.Formula
}

// sharesOf returns the shares of the claim's parts that have a sign, sorted by meter and then with the largest first.
func (s *Set) sharesOf(c *Claim, sign int64) (shares []share) {
	for part, m := range s.Matches {
		if c.Parts&(1<<part) == 0 || s.Parts[part].Sign() != sign {
			continue
		}
		for i := range m.Limits {
			if a := &m.Limits[i]; a.Limit.Name == c.Limit && a.Tenant == c.Applied.Tenant {
				for _, amount := range m.Usage {
					shares = append(shares, share{amount, a.Formula})
				}
				break
			}
		}
	}
	slices.SortStableFunc(shares, func(a, b share) int { return cmp.Or(cmp.Compare(a.Meter, b.Meter), cmp.Compare(b.Units, a.Units)) })
	return shares
}

// rate rates sorted shares as one call. Different meters add up. A meter that several parts bring counts once, at the
// share that is worth the most. Each is rated by its own part's terms, whose `less` and `when` see the whole call.
func rate(shares []share) (policy.Rating, error) {
	var usage []policy.Amount
	for _, sh := range shares {
		if len(usage) == 0 || usage[len(usage)-1].Meter != sh.Meter {
			usage = append(usage, sh.Amount)
		}
	}
	whole := *shares[0].formula
	if !slices.ContainsFunc(shares, func(sh share) bool { return !slices.Equal(sh.formula.Addends, whole.Addends) }) {
		return whole.Rate(usage, nil)
	}
	whole.Addends = nil
	for i, largest := range usage {
		best, terms, worth := largest, []*policy.Addend(nil), int64(-1)
		for _, sh := range shares {
			if sh.Meter != largest.Meter || sh.Units == 0 && largest.Units > 0 {
				continue
			}
			own := policy.Formula{NeedPrices: whole.NeedPrices}
			own.Addends = slices.DeleteFunc(slices.Clone(sh.formula.Addends), func(a *policy.Addend) bool { return a.Meter != sh.Meter })
			usage[i] = sh.Amount
			r, err := own.Rate(usage, nil)
			if err != nil {
				return r, err
			}
			// A part may lack the attribute that prices the meter, so a price of 0 comes before none.
			if r.Units > worth || r.Units == worth && len(terms) == 0 && len(own.Addends) > 0 {
				best, terms, worth = sh.Amount, own.Addends, r.Units
			}
		}
		usage[i], whole.Addends = best, append(whole.Addends, terms...)
	}
	return whole.Rate(usage, nil)
}
