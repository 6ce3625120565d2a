package reports_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quotaledger/internal/access"
	"quotaledger/internal/api/convert"
	"quotaledger/internal/reports"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// listed follows a list through its pages, and gives a line for each item.
func listed[Item any](t *testing.T, page func(after string) ([]Item, string, error), line func(Item) string) (text string) {
	t.Helper()
	items, err := convert.All(page)
	must(t, err)
	for _, item := range items {
		text += "\n" + strings.Join(strings.Fields(line(item)), " ")
	}
	return text
}

func TestListsArePagedAndHoldOneTenant(t *testing.T) {
	t.Parallel()
	l, ctx := newLedger(t), t.Context()
	const odd = `o'dd\n,=`
	for i, app := range []string{"web", odd, "batch"} {
		l.call(call{when: "03-16 10:00", app: app, model: "large", tokens: int64(100 * (i + 1))})
	}
	l.call(call{when: "03-01 10:00", app: "old", model: "large", tokens: 1})
	l.call(call{tenant: "globex", when: "03-16 10:00", app: "theirs", model: "large", tokens: 1})
	l.record()
	for app, dollars := range map[string]int64{"batch": 2, "new": 500} {
		c, err := l.History.CheckControl(policy.Control{
			Kind: policy.Override, Tenant: "acme", ID: "for-" + app, Limit: "budget", Subject: "app=" + app, Units: dollars * policy.Billionths, At: at("03-17 10:00"),
		})
		must(t, err)
		must(t, l.History.AddControl(c))
	}
	for id, start := range map[string]string{"now": "03-15 10:00", "later": "04-01 00:00"} {
		must(t, l.History.AddGrant(policy.Grant{
			Tenant: "acme", ID: id, Limit: "budget", Subject: "app=web", Meter: "cost", Currency: "USD", Units: 7 * policy.Billionths,
			At: at(start), Expires: policy.Forever, Actor: "ann", Reason: "a gift", Made: at("03-15 10:00"),
		}))
	}

	want(t, "accounts", listed(t, func(after string) ([]*quotaledgerv1.Account, string, error) {
		page, err := l.ListAccounts(ctx, &quotaledgerv1.ListAccountsRequest{Tenant: "acme", Limit: "budget", After: after, PageSize: 3})
		return page.GetAccounts(), page.GetNext(), err
	}, func(a *quotaledgerv1.Account) string {
		return fmt.Sprintln(a.GetSubject()["app"], a.GetUsed(), a.GetCap(), a.GetRemaining(), a.GetOverrideId())
	}), "\nbatch 3.00 2.00 0.00 for-batch\nnew 0.00 500.00 500.00 for-new\n"+odd+" 2.00 100.00 98.00\nweb 1.00 107.00 106.00")

	want(t, "statements", listed(t, func(after string) ([]*quotaledgerv1.Statement, string, error) {
		page, err := l.ListStatements(ctx, &quotaledgerv1.ListStatementsRequest{Tenant: "acme", After: after, PageSize: 2})
		return page.GetStatements(), page.GetNext(), err
	}, func(s *quotaledgerv1.Statement) string {
		return fmt.Sprintln(s.GetLimit(), s.GetSubject()["app"], s.GetPlan(), s.GetUsed(), s.GetOverage())
	}), "\nbudget batch team 3.00 0.00\nbudget "+odd+" team 2.00 0.00\nbudget web team 1.00 0.00\nspend team 6.00 1.00\nvolume team 600 0"+
		"\nbudget old team 0.01 0.00\nspend team 0.01 0.00\nvolume team 1 0")

	want(t, "grants", listed(t, func(after string) ([]*quotaledgerv1.Grant, string, error) {
		page, err := l.ListGrants(ctx, &quotaledgerv1.ListRequest{Tenant: "acme", After: after, PageSize: 1})
		return page.GetGrants(), page.GetNext(), err
	}, func(g *quotaledgerv1.Grant) string { return fmt.Sprintln(g.GetId(), g.GetStatus(), g.GetLeft()) }), "\nnow live 7.00\nlater future 0.00")
}

func TestAStatementHasItsCreditBeforeABillerHasRun(t *testing.T) {
	t.Parallel()
	l := newLedger(t)
	must(t, l.History.AddGrant(policy.Grant{
		Tenant: "acme", ID: "g", Limit: "spend", Meter: "cost", Currency: "USD", Units: 2 * policy.Billionths, At: at("03-15 10:00"), Expires: policy.Forever,
	}))
	l.call(call{when: "03-16 10:00", app: "web", model: "large", tokens: 800})
	l.record()
	page, err := l.ListStatements(t.Context(), &quotaledgerv1.ListStatementsRequest{Tenant: "acme", Limit: "spend"})
	must(t, err)
	s := page.GetStatements()[0]
	want(t, "used, included, credited and overage", strings.Join([]string{s.GetUsed(), s.GetIncluded(), s.GetCredited(), s.GetOverage()}, " "), "8.00 7.00 2.00 1.00")
}

func TestATenantIsToldOnlyOfItsOwnPartOfADecision(t *testing.T) {
	t.Parallel()
	l := newLedger(t)
	own := l.call(call{when: "03-16 10:00", model: "large", tokens: 100})
	foreign := l.call(call{tenant: "globex", when: "03-16 10:00", model: "large", tokens: 1})
	imported := l.call(call{when: "03-16 10:00", model: "large", tokens: 1, row: "r1"})
	l.record()
	asStaff, asTenant := t.Context(), access.WithCaller(t.Context(), &access.Caller{Name: "portal", Role: access.Tenant, Tenant: "acme"})

	forStaff, err := l.GetDecision(asStaff, &quotaledgerv1.GetDecisionRequest{Id: idOf(own)})
	must(t, err)
	forTenant, err := l.GetDecision(asTenant, &quotaledgerv1.GetDecisionRequest{Id: idOf(own), Tenant: "acme"})
	must(t, err)
	for _, hidden := range []string{"edge-1", "shared limit"} {
		if !strings.Contains(forStaff.String(), hidden) || strings.Contains(forTenant.String(), hidden) {
			t.Errorf("%q is for staff alone:\n%v\n%v", hidden, forStaff, forTenant)
		}
	}
	if !forTenant.GetAllowed() || forTenant.GetUsage()["tokens"] != 100 || !strings.Contains(forTenant.String(), "1.00 USD of cost") {
		t.Errorf("the tenant is told %v", forTenant)
	}
	for _, id := range []string{idOf(foreign), idOf(imported), "3k7qv2m4xw6zt5ab-99"} {
		if _, err := l.GetDecision(asTenant, &quotaledgerv1.GetDecisionRequest{Id: id, Tenant: "acme"}); status.Code(err) != codes.NotFound {
			t.Errorf("%s gave the tenant %v", id, err)
		}
	}
	if _, err := l.GetDecision(asStaff, &quotaledgerv1.GetDecisionRequest{Id: idOf(foreign), Tenant: "acme"}); status.Code(err) != codes.NotFound {
		t.Errorf("a backend that names the tenant got %v for another's decision", err)
	}
	asSupport := access.WithCaller(t.Context(), &access.Caller{Name: "sue", Role: access.Support})
	if row, err := l.GetDecision(asSupport, &quotaledgerv1.GetDecisionRequest{Id: "r1", Tenant: "acme"}); err != nil || row.GetId() != idOf(imported) {
		t.Errorf("a row's own id gave %v, %v", row, err)
	}
	if _, err := l.GetDecision(asSupport, &quotaledgerv1.GetDecisionRequest{Id: "c2", Tenant: "acme"}); status.Code(err) != codes.PermissionDenied ||
		!strings.Contains(err.Error(), "moves_money") {
		t.Errorf("an id that may be a write's gave %v to a caller who may not see money", err)
	}
}

// No tenant has a permit, and the service has no store, so a read that went ahead would panic.
func TestEveryReadWaitsForItsTenantsPermit(t *testing.T) {
	ctx, permits := t.Context(), reports.NewPermits(8, 0, time.Millisecond)
	s := &reports.Service{History: newHistory(t), Bounds: &reports.Bounds{Permits: permits}, Now: func() policy.Instant { return at("03-20 12:00") }}
	refused := func(answer any, err error) {
		t.Helper()
		if status.Code(err) != codes.ResourceExhausted {
			t.Errorf("the read of a %T gave %v", answer, err)
		}
	}
	refused(s.UsageHistory(ctx, &quotaledgerv1.UsageHistoryRequest{Tenant: "acme"}))
	refused(s.ListAccounts(ctx, &quotaledgerv1.ListAccountsRequest{Tenant: "acme", Limit: "budget"}))
	refused(s.ListGrants(ctx, &quotaledgerv1.ListRequest{Tenant: "acme"}))
	refused(s.ListStatements(ctx, &quotaledgerv1.ListStatementsRequest{Tenant: "acme"}))
	refused(s.ListPeriods(ctx, &quotaledgerv1.ListRequest{Tenant: "acme"}))
	refused(s.Preview(ctx, &quotaledgerv1.PreviewRequest{Tenant: "acme"}))
	refused(s.GetDecision(ctx, &quotaledgerv1.GetDecisionRequest{Tenant: "acme", Id: "3k7qv2m4xw6zt5ab-1"}))
}
