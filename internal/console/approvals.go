package console

import (
	"net/http"
	"slices"
	"time"

	"quotaledger/internal/access"
	"quotaledger/internal/api/convert"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// Two statuses of a write that needs a second person. One that has begun was approved, and then cut short.
const pending, begun = "pending", "begun"

const listApprovals = quotaledgerv1.Adjustments_ListApprovals_FullMethodName

type approvalsPage struct {
	Waiting, Decided listing[approval]
}

type approval struct {
	Tenant, Description, Worth, Actor, Reason string
	Status, Approver, ApproverReason          string
	AskedAt, ExpiresAt                        time.Time
	// Own says that the visitor asked for it, and Begun that it was approved and cut short.
	Own, Begun bool
	Offers     []choice
}

func (c *console) approvals(v *visit) (p approvalsPage, err error) {
	all, err := c.listApprovals(v, v.tenant())
	if err != nil {
		return p, err
	}
	slices.SortStableFunc(all, func(a, b *quotaledgerv1.Approval) int {
		return a.GetAskedAt().AsTime().Compare(b.GetAskedAt().AsTime())
	})
	var waiting, decided []approval
	for _, a := range all {
		row := approval{
			Tenant: a.GetTenant(), Description: c.describeRequest(a, v.now), Worth: groupAmounts(a.GetWorth()), Actor: a.GetActor(), Reason: a.GetReason(),
			Status: a.GetStatus(), Approver: a.GetApprover(), ApproverReason: a.GetApproverReason(),
			AskedAt: a.GetAskedAt().AsTime(), ExpiresAt: a.GetExpiresAt().AsTime(),
			Own: access.SamePerson(a.GetActor(), v.caller.Name), Begun: a.GetStatus() == begun,
		}
		if row.Status != pending && !row.Begun {
			decided = append(decided, row)
			continue
		}
		if !row.Own || row.Begun {
			row.Offers = v.offer("approve", row.Tenant, "target", a.GetId())
		}
		if !row.Begun {
			row.Offers = append(row.Offers, v.offer("reject", row.Tenant, "target", a.GetId())...)
		}
		waiting = append(waiting, row)
	}
	slices.Reverse(decided)
	place, err := v.pager("decided", pageSize)
	if err != nil {
		return p, err
	}
	return approvalsPage{pageAmong(v.mainList(), waiting), pageAmong(place, decided)}, nil
}

// describeRequest gives a request's times in its tenant's zone, in which they were typed.
func (c *console) describeRequest(a *quotaledgerv1.Approval, now policy.Instant) string {
	return timesIn(convert.CalendarOf(c.History, a.GetTenant(), now).Zone, groupAmounts(a.GetDescription()))
}

func (c *console) listApprovals(v *visit, tenant string) ([]*quotaledgerv1.Approval, error) {
	if err := v.caller.Need(listApprovals, tenant); err != nil {
		return nil, forbidden(err)
	}
	return convert.All(func(after string) ([]*quotaledgerv1.Approval, string, error) {
		page, err := quotaledgerv1.NewAdjustmentsClient(c.API).ListApprovals(v.ctx, &quotaledgerv1.ListRequest{Tenant: tenant, After: after, PageSize: convert.MaxPageSize})
		return page.GetApprovals(), page.GetNext(), err
	})
}

// describeApproval is the target of a decision.
func (f *form) describeApproval() ([]fact, error) {
	all, err := f.console.listApprovals(f.visit, f.Tenant)
	if err != nil {
		return nil, err
	}
	for _, a := range all {
		if a.GetTenant() == f.Tenant && a.GetId() == f.targetID {
			return []fact{{"Change", f.console.describeRequest(a, f.now)}, {"Gives away", groupAmounts(a.GetWorth())}, {"Asked by", a.GetActor()}, {"Their reason", a.GetReason()}}, nil
		}
	}
	return nil, &problem{http.StatusNotFound, "There is no such request", "No change with that id has asked for approval."}
}
