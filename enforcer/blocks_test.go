package enforcer_test

import (
	"testing"
	"time"

	"quotaledger/enforcer"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

func TestABlockDeniesCallsAndLeavesWhatWasUnderWayToBeCharged(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan(budget))
	e := w.enforcer()
	leaked := func(c enforcer.Check) enforcer.Check {
		c.Attributes = map[string]string{"api_key": "k7"}
		return c
	}
	ticket := e.check(leaked(reserve(100))).Ticket
	// Its signer's clock is ahead.
	block := policy.Control{
		Kind: policy.Block, Tenant: "acme", ID: "leak", Match: []policy.Attribute{{Key: "api_key", Value: "k7"}}, At: w.now().Add(time.Minute), Expires: policy.Forever,
	}
	must(t, w.history.AddControl(block))

	denied := e.check(leaked(reserve(1)))
	want(t, "the reason", denied.Reason, enforcer.ReasonBlocked)
	want(t, "the block", denied.DeniedBy, "leak")
	want(t, "descriptors", e.statuses(enforcer.Options{}, enforcer.Part{Request: reserve(1).Request}, enforcer.Part{Request: leaked(reserve(1)).Request}), "false ok blocked")
	want(t, "another key", e.check(reserve(5)).Reason, enforcer.ReasonOK)
	want(t, "a report", e.check(leaked(report(45))).Reason, enforcer.ReasonOK)
	want(t, "a settlement", e.settle(ticket, tokens(130)), enforcer.SettleOK)
	usage, err := e.Usage(t.Context(), new(leaked(reserve(1)).Request))
	must(t, err)
	want(t, "quotas that can still be read", len(usage.Quotas), 1)
	w.pass(2 * time.Second) // Leases go back.
	want(t, "in Redis", w.inRedis("budget"), 180)
	recorded := w.recorded()
	want(t, "in the ledger", of(recorded.used, "budget"), 180)
	want(t, "recorded with its id", recorded.count(func(d *ledgerv1.Decision) bool { return d.GetReason() == "blocked" && d.GetDeniedBy() == "leak" }), 2)

	block.Ended = block.At + 1
	must(t, w.history.AddControl(block))
	want(t, "after its end", e.check(leaked(reserve(1))).Reason, enforcer.ReasonOK)
}
