package claim

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"quotaledger/ledger/counter"
)

// KeyName names a check that has an idempotency key. The ledger charges each name once in a window.
func (s *Set) KeyName() string { return digest(s.keyText()) }

// KeyScope is KeyName narrowed to the check's quota windows. It is what Redis remembers, so that a
// repeat in a later window takes units just as the ledger charges them.
func (s *Set) KeyScope() string {
	var scope strings.Builder
	scope.WriteString(s.keyText())
	for i := range s.Claims {
		if c := &s.Claims[i]; c.Kind == counter.Quota {
			fmt.Fprintf(&scope, "\n%q %q %d", c.Limit, c.Subject, c.Window.Start)
		}
	}
	return digest(scope.String())
}

// keyText is what makes two keyed checks the same call. A reservation's estimate is part of it, so
// that all the tickets of one call refund the same amount.
func (s *Set) keyText() string {
	text := s.Options.IdempotencyKey + "\n" + s.Principal().Tenant
	if s.Options.Reserve {
		text += fmt.Sprint("\n", s.Principal().Usage)
		// On a money meter the same amounts of another model are another estimate.
		if i := slices.IndexFunc(s.Claims, func(c Claim) bool { return len(c.Applied.Priced) > 0 && !c.Shadow }); i >= 0 {
			for _, p := range s.Claims[i].Applied.Priced {
				text += "\n" + p.Term
			}
		}
	}
	return text
}

// digest has no secret in it, since the ledger must see the same name after ticket keys have changed.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return base64.RawURLEncoding.EncodeToString(sum[:15])
}
