package node

import (
	"time"

	"quotaledger/internal/adjustments"
	"quotaledger/policy"
)

// addApprovalMetrics reports the writes that wait for a second person.
func (n *Node) addApprovalMetrics() {
	follower := n.stores.follower
	waiting := func() (int64, time.Duration) {
		return adjustments.Waiting(follower.Writes(), policy.InstantOf(time.Now()))
	}
	n.metrics.MustRegister(
		gauge("quotaledger_approvals_waiting", "Writes that wait for a second person.", func() int64 {
			count, _ := waiting()
			return count
		}),
		gauge("quotaledger_approvals_longest_wait_seconds", "How long the oldest of them has waited; 0 with none.", func() float64 {
			_, longest := waiting()
			return longest.Seconds()
		}),
	)
}
