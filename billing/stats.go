package billing

// Stats count what a biller has done since it started, beside its closes.
type Stats struct {
	// Restatements counts the entries by which it moved usage to other terms.
	Restatements uint64
	// RefusedRestatements counts the times that it had to leave some of a tenant's usage under the terms it was recorded with.
	RefusedRestatements uint64
	// BalanceFailures counts the failed attempts to raise alerts and update credit between closes.
	BalanceFailures uint64
}

// Stats does no I/O.
func (b *Biller) Stats() Stats {
	return Stats{Restatements: b.restatements.Load(), RefusedRestatements: b.refusedRestatements.Load(), BalanceFailures: b.balanceFailures.Load()}
}
