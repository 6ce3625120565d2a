package enforcer

import (
	"sync"

	"quotaledger/enforcer/internal/claim"
	"quotaledger/enforcer/internal/entry"
	"quotaledger/enforcer/internal/take"
)

// call is one check on its way through a pipeline. Calls are pooled, with all their buffers.
type call struct {
	take.Check
	draft entry.Draft
	// alone is the call as a batch of one.
	alone [1]*call
	// given has, for each of Parts, its index among those given to CheckParts.
	given []int
	progress
}

// progress is what a call forgets when it goes back to the pool.
type progress struct {
	answer *Answer
	// inParts says that the answer has a status for each part.
	inParts bool
	// inBatch says that the check is being decided as element index of a batch.
	inBatch bool
	index   int
	// triedMemory says that this attempt has tried the accounts in memory, which it must do exactly once.
	triedMemory bool
	// judged says that this attempt has decided every claim that it needs to.
	judged bool
	// keyKnown says that some attempt made, or may have made, a counter remember the idempotency key.
	keyKnown bool
	// dropped says that the caller has gone, so the check keeps no units and gets no entry.
	dropped bool
	// again says that this attempt will not be answered, and that another follows.
	again bool
	// expired counts the attempts whose grants expired before they were recorded.
	expired int
	// avoidRedis says that the next attempt is the last, and must do without Redis.
	avoidRedis bool
}

var callPool = sync.Pool{New: func() any {
	c := new(call)
	c.alone[0] = c
	return c
}}

// newCall returns a call with no parts yet. Free it when it is answered.
func newCall(options Options, answer *Answer) *call {
	c := callPool.Get().(*call)
	c.Options, c.answer = claim.Options(options), answer
	return c
}

func callOf(check *Check, answer *Answer) *call {
	c := newCall(check.Options, answer)
	c.Parts = append(c.Parts, claim.Part{Request: check.Request})
	return c
}

func (c *call) addPart(p *Part) {
	c.Parts = append(c.Parts, claim.Part{Request: p.Request, Look: p.Look, Refund: p.Refund, Override: claim.Override(p.Override)})
}

func (c *call) free() {
	c.Reset()
	c.progress = progress{}
	callPool.Put(c)
}

// byTenant groups calls by tenant, and keeps each tenant's in order. The zero value is empty.
type byTenant struct {
	groups [][]*call
	// index holds each tenant's group but the first, so that a single check needs no map.
	index map[string]int
}

func (b *byTenant) empty() bool { return len(b.groups) == 0 }

func (b *byTenant) groupOf(c *call) (int, bool) {
	if b.empty() {
		return 0, false
	}
	tenant := c.Principal().Tenant
	i, known := b.index[tenant]
	return i, known || tenant == b.groups[0][0].Principal().Tenant
}

func (b *byTenant) has(c *call) bool {
	_, known := b.groupOf(c)
	return known
}

func (b *byTenant) add(c *call) {
	if i, known := b.groupOf(c); known {
		b.groups[i] = append(b.groups[i], c)
		return
	}
	if len(b.groups) == 1 {
		b.index = map[string]int{}
	}
	if !b.empty() {
		b.index[c.Principal().Tenant] = len(b.groups)
	}
	b.groups = append(b.groups, c.alone[:])
}

// each runs the tenants side by side, the last of them on the caller's goroutine.
func (b *byTenant) each(do func(*call)) {
	var others sync.WaitGroup
	for i, group := range b.groups {
		run := func() {
			for _, c := range group {
				do(c)
			}
		}
		if i == len(b.groups)-1 {
			run()
		} else {
			others.Go(run)
		}
	}
	others.Wait()
}
