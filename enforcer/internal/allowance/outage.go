package allowance

import (
	"time"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// healthySpell ends an outage. A shorter one is only Redis flapping.
const healthySpell = time.Minute

type outage struct {
	began, healthySince policy.Instant
	enforcers           int
}

func (o outage) over(now policy.Instant) bool {
	return o.began == 0 || o.healthySince != 0 && now.Sub(o.healthySince) >= healthySpell
}

func (o outage) record() *ledgerv1.AllowanceRecord {
	return &ledgerv1.AllowanceRecord{Outage: &ledgerv1.AllowanceOutage{
		BeganUs: int64(o.began), HealthySinceUs: int64(o.healthySince), Enforcers: uint32(o.enforcers),
	}}
}

// Down notes that Redis is of no use now, and returns how long the outage has lasted.
func (b *Book) Down(now policy.Instant) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	o := b.outage
	if o.over(now) {
		o.began = now
	}
	o.healthySince = 0
	b.setOutage(o)
	return max(0, now.Sub(o.began))
}

// Up notes that Redis is healthy now, and how many enforcers it knows to be alive.
func (b *Book) Up(now policy.Instant, enforcers int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	o := b.outage
	if o.healthySince == 0 {
		o.healthySince = now
	}
	o.enforcers = enforcers
	b.setOutage(o)
}

// AtLeast notes enforcers that an unproven Redis knows of. It may not have heard from them all.
func (b *Book) AtLeast(enforcers int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	o := b.outage
	o.enforcers = max(o.enforcers, enforcers)
	b.setOutage(o)
}

// Outage returns how long ago the outage began, or 0 once it is over.
func (b *Book) Outage(now policy.Instant) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.outage.over(now) {
		return 0
	}
	return now.Sub(b.outage.began)
}

// Enforcers is the larger of the configured number and the number last seen alive.
func (b *Book) Enforcers() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return max(b.configured, b.outage.enforcers)
}

func (b *Book) setOutage(o outage) {
	if o != b.outage {
		b.outage = o
		_ = b.write(o.record()) // A failure makes the next Spend or Tidy rewrite the file, and report it.
	}
}
