package take

import (
	"slices"

	"quotaledger/enforcer/internal/claim"
	"quotaledger/ledger/counter"
)

// stage is the claims of one take: they have one tenant, and are counted in one place.
type stage []*claim.Claim

// The order of a check's stages.
const (
	localStage = iota
	// Redis remembers an idempotency key if the last take is allowed, so nothing may refuse a keyed
	// check after that. Its gates are judged by the enforcer after their take, so they go early.
	keyedGateStage
	sharedStage
	tenantStage
	// Another region goes last, so that a check that is refused here takes nothing there.
	homeStage
)

// stagesOf groups the undecided claims into takes, in order.
func stagesOf(s *claim.Set) []stage {
	rank := func(c *claim.Claim) int {
		switch {
		case c.Local:
			return localStage
		case c.Gate && s.Options.IdempotencyKey != "":
			return keyedGateStage
		case c.Home != "":
			return homeStage
		case c.Tenant == "":
			return sharedStage
		}
		return tenantStage
	}
	open := make(stage, 0, len(s.Claims))
	for i := range s.Claims {
		if !s.Claims[i].Decided() {
			open = append(open, &s.Claims[i])
		}
	}
	slices.SortStableFunc(open, func(a, b *claim.Claim) int { return rank(a) - rank(b) })
	var stages []stage
	for len(open) > 0 {
		n := 1
		for n < len(open) && open[n].Tenant == open[0].Tenant && open[n].Home == open[0].Home && rank(open[n]) == rank(open[0]) {
			n++
		}
		stages, open = append(stages, open[:n:n]), open[n:]
	}
	return stages
}

// counterClaims copies the stage's claims for a take, into space if they fit. Those that the enforcer must judge itself are
// sent as shadows, which cannot deny the take: claims that need nothing, and Either claims unless the take has them all.
func (st stage) counterClaims(s *claim.Set, space []counter.Claim) []counter.Claim {
	eitherElsewhere := false
	for i := range s.Claims {
		c := &s.Claims[i]
		eitherElsewhere = eitherElsewhere || c.Mode == counter.Either && (c.Need == 0 || !slices.Contains(st, c))
	}
	claims := slices.Grow(space[:0], len(st))[:len(st)]
	for i, c := range st {
		claims[i] = c.Claim
		if c.Need == 0 || eitherElsewhere && c.Mode == counter.Either {
			claims[i].Mode = counter.Shadow
		}
	}
	return claims
}

// gotNoAnswer notes that a take of the stage's claims may have run.
func (c *Check) gotNoAnswer(st stage, take counter.Take) {
	if take.Look {
		return
	}
	c.keyInDoubt = c.keyInDoubt || take.Key != ""
	for _, cl := range st {
		cl.Unanswered = true
	}
}
