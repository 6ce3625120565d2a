package convert

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"quotaledger/billing"
	"quotaledger/ledger/money"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fieldOf(err error) string {
	if fault, ok := errors.AsType[*policy.FieldError](err); ok {
		return fault.Field
	}
	return ""
}

func TestTimesAreOnTheTenantsCalendarAndWithinTheLedgersYears(t *testing.T) {
	calendar := Calendar{time.FixedZone("", 3600)}
	for text, want := range map[string]string{
		"2027-03-01": "2027-02-28T23:00:00Z", "2027-03-01T00:00:00Z": "2027-03-01T00:00:00Z", "Never": policy.Forever.String(), "": policy.Instant(7).String(),
		"soon": "", "1970-01-01T00:00:00Z": "", "0001-01-01": "", "9999-12-31": "", "a\nb": "",
	} {
		if got, err := calendar.Expiry("at", text, 7); want == "" && fieldOf(err) != "at" || want != "" && got.String() != want {
			t.Errorf("%q: %s, %v", text, got, err)
		}
	}
}

func TestASubjectIsThatOfACallWithTheSameValues(t *testing.T) {
	p, err := policy.Parse("policy.yaml", []byte("private: [user]\ndefault_plan: p\nplans: {p: {limits: {q: {quota: 5/day, per: [user, app, path, method]}}}}"))
	must(t, err)
	h, now := policy.NewHistory(policy.PrivateKey{ID: "k", Secret: []byte("0123456789abcdef")}), policy.InstantOf(time.Now())
	must(t, h.AddRelease(policy.Release{Version: 1, Effective: 1, Policy: p}))
	var match policy.Match
	must(t, h.Match(&policy.Request{Tenant: "acme", App: "a,=%e\u0301", Method: "get", Path: "/x", Attributes: map[string]string{"user": "ann"}}, now, &match))
	limit, want := match.Limits[0].Limit, match.Limits[0].Subject

	values := map[string]string{"app": "a,=%e\u0301", "method": "get", "path": "/x", "user": "ann"}
	for _, given := range []map[string]string{values, SubjectMap(want)} {
		if got, err := h.Subject(limit, given); got != want || strings.Contains(got, "ann") {
			t.Errorf("%v gives %q, %v; want %q", given, got, err, want)
		}
	}
	if got := SubjectText(SubjectMap(want)); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	for key, value := range map[string]string{"app": "", "other": "x", "user": "a\x00"} {
		wrong := maps.Clone(values)
		wrong[key] = value
		if _, err := h.Subject(limit, wrong); fieldOf(err) != "subject" {
			t.Errorf("%v gives %v", wrong, err)
		}
	}
}

func TestPagesHoldEveryItemOnce(t *testing.T) {
	items := []int{5, 3, 9, 1}
	for size := range int32(6) {
		got, err := All(func(after string) ([]int, string, error) {
			return Page(&quotaledgerv1.ListRequest{After: after, PageSize: size}, items, strconv.Itoa)
		})
		if err != nil || !slices.Equal(got, items) {
			t.Errorf("pages of %d: %v, %v", size, got, err)
		}
	}
	for request, want := range map[*quotaledgerv1.ListRequest]string{
		{PageSize: -1}: "page_size", {PageSize: 1001}: "page_size", {After: "5"}: "after", {After: Next("7")}: "after",
	} {
		if _, _, err := Page(request, items, strconv.Itoa); fieldOf(err) != want {
			t.Errorf("%v: %v", request, err)
		}
	}
}

func TestACommandReadsBackTheEffectsOfAnAnswer(t *testing.T) {
	amount := func(cents int64) money.Amount { return money.OfBillionths(cents*1e7, "USD") }
	effects := []billing.Effect{{Tenant: "acme", PeriodStart: 1, PeriodEnd: 2, Closed: true, Currency: "USD", Before: amount(1), After: amount(-2), EarnedAfter: amount(3)}}
	credits := []billing.CreditEffect{
		{Meter: "spend", Currency: "USD", At: 3, Before: billing.CreditState{Left: 1, Expired: 2, Waived: 3}, After: billing.CreditState{Left: 4, Expired: 5, Waived: 6}, Stranded: 7},
		{Meter: "tokens", After: billing.CreditState{Left: 500}},
	}
	credits[0].Tenant, credits[0].Limit, credits[0].Subject = "acme", "spend", "app=a%2Cb"
	gotEffects, gotCredits, err := Effects(Outcome(effects, credits))
	if err != nil || fmt.Sprint(gotEffects) != fmt.Sprint(effects) || !slices.Equal(gotCredits, credits) {
		t.Errorf("got %v, %v, %v", gotEffects, gotCredits, err)
	}
}
