package enforcer

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"

	"quotaledger/ledger/counter"
)

// keyName is what makes two keyed checks the same call. A reservation's estimate is part of it, so
// that all the tickets of one call refund the same amount.
func (c *call) keyName() string {
	name := c.options.IdempotencyKey + "\n" + c.principal().Tenant
	if c.options.Reserve {
		name += fmt.Sprint("\n", c.principal().Usage)
	}
	return name
}

// keyScope is keyName within the windows that the ledger will charge once each.
func (c *call) keyScope() string {
	var scope strings.Builder
	scope.WriteString(c.keyName())
	for i := range c.claims {
		if cl := &c.claims[i]; cl.Kind == counter.Quota {
			fmt.Fprintf(&scope, "\n%q %q %d", cl.Limit, cl.Subject, cl.Window.Start)
		}
	}
	return digest(scope.String())
}

// redisKey is the key for the check's last take, if it has one.
func (c *call) redisKey() string {
	if c.options.IdempotencyKey == "" || c.keySpent {
		return ""
	}
	return c.keyScope()
}

// newSlot names the check's slots. The repeats of a keyed check share them, so any of their tickets frees them.
func (c *call) newSlot() uint64 {
	for i := range c.claims {
		switch {
		case c.claims[i].Kind != counter.Slots:
		case c.options.IdempotencyKey != "":
			return xxhash.Sum64String(c.keyScope())
		default:
			return c.enforcer.config.Random()
		}
	}
	return 0
}

// isRepeat asks about the key before anything is taken, so that an earlier take cannot refuse a repeat.
func (c *call) isRepeat(ctx context.Context, last []*claim, key string) bool {
	take := counter.Take{Look: true, Key: key}
	if last[0].local {
		take.Claims = c.claimsOf(last)
		outcome, err := c.enforcer.local.Take(ctx, take)
		return err == nil && outcome.Repeat
	}
	f := c.launch(ctx, last, take)
	return f != nil && f.outcome.Repeat
}

func (c *call) noteKey(take *counter.Take, outcome *counter.Outcome) {
	if take.Key != "" {
		c.repeat, c.remembered = outcome.Repeat, outcome.Allowed && !outcome.Repeat && !outcome.Unproven && !take.Look
	}
}

// asRepeat allows the call and takes nothing for it. Its charges are still recorded, under the key's
// name and with no epoch: the ledger keeps the earliest, and this may be the only one that it gets.
func (c *call) asRepeat(ctx context.Context) {
	c.release(ctx)
	for i := range c.claims {
		cl := &c.claims[i]
		cl.source, cl.over, cl.refusal, cl.grant = fromRedis, false, "", grant{at: c.now}
		if cl.local {
			cl.source = fromLocal
		}
	}
}

// units is what an allowed call charges to the claim's account.
func (c *call) units(cl *claim) int64 {
	if c.repeat {
		return max(0, cl.Need)
	}
	return cl.grant.units
}

// digest has no secret in it, since the ledger must see the same name after ticket keys have changed.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return base64.RawURLEncoding.EncodeToString(sum[:15])
}
