package adjustments

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"quotaledger/billing"
	"quotaledger/billing/books"
	"quotaledger/internal/api/convert"
	"quotaledger/internal/balances"
	"quotaledger/internal/grants"
	"quotaledger/internal/inforce"
	"quotaledger/internal/refusal"
	"quotaledger/ledger/money"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// LongestWait bounds a request's wait.
const LongestWait = time.Minute

// Adjust implements the RPC.
func (s *Service) Adjust(ctx context.Context, r *quotaledgerv1.AdjustRequest) (*quotaledgerv1.Adjustment, error) {
	w, done, err := s.submit(ctx, func() (write, error) { return s.readAdjustment(r) })
	if err != nil {
		return nil, err
	}
	answer := done.adjustment
	if w.kind == callCorrection {
		answer = &quotaledgerv1.Adjustment{
			Id: w.id, Reason: cmp.Or(s.Follower.Write(w.tenant, w.id).GetReason(), w.reason), Tenant: w.tenant, Kind: w.kind, Actor: done.actor, Description: done.description,
		}
	}
	answer.Status, answer.Outcome, answer.Notes = done.status, done.outcome, done.notes
	return answer, nil
}

// adjusting is an AdjustRequest, with its tenant and its limit normalized.
type adjusting struct {
	*quotaledgerv1.AdjustRequest
	// at is 0 for now. expires is 0 unless it is a lasting grant.
	at, expires policy.Instant
	subject     string
	wait        time.Duration
}

func (s *Service) readAdjustment(asked *quotaledgerv1.AdjustRequest) (w write, err error) {
	w = write{kind: adjustment, id: asked.GetId(), reason: asked.GetReason(), dryRun: asked.GetDryRun()}
	if w.tenant, err = convert.Name("tenant", asked.GetTenant()); err != nil {
		return w, err
	}
	if asked.GetDecisionId() != "" || len(asked.GetUsed()) > 0 {
		return s.readCallCorrection(w, asked)
	}
	if err := checkAdjustFields(asked); err != nil {
		return w, err
	}
	r := adjusting{AdjustRequest: proto.CloneOf(asked), wait: recordedWait}
	r.Tenant, r.Limit = w.tenant, policy.Normalize(r.GetLimit())
	if r.GetWait() != nil {
		if r.wait = r.GetWait().AsDuration(); r.wait < 0 || r.wait > LongestWait {
			return w, convert.Invalid("wait", "is %s, and must be from 0 to %s", r.wait, LongestWait)
		}
	}
	calendar := convert.CalendarOf(s.History, w.tenant, s.now())
	if r.at, err = calendar.Time("at", r.GetAt(), 0); err != nil {
		return w, err
	}
	if r.expires, err = calendar.Expiry("expires_at", r.GetExpiresAt(), 0); err != nil {
		return w, err
	}
	if r.subject, err = s.subjectOf(r); err != nil {
		return w, err
	}
	r.At, r.ExpiresAt, r.Subject = convert.Exactly(r.at), convert.Exactly(r.expires), convert.SubjectMap(r.subject)
	w.request = r.AdjustRequest
	w.digest = digestOf(adjustment, r.GetLimit(), r.subject, r.GetGrant(), r.GetUsage(), r.GetAmount(), r.GetPaid(), r.at, r.expires)
	w.make = func(ctx context.Context, a *attempt) (made, error) {
		if r.expires != 0 {
			return s.makeGrant(ctx, a, r)
		}
		return s.makeAdjustment(ctx, a, r)
	}
	return w, nil
}

func checkAdjustFields(r *quotaledgerv1.AdjustRequest) error {
	switch given := slices.DeleteFunc([]string{r.GetGrant(), r.GetUsage(), r.GetAmount()}, func(text string) bool { return text == "" }); {
	case len(given) != 1:
		return convert.Invalid("grant", "give exactly one of grant, usage and amount")
	case (r.GetAmount() == "") == (r.GetLimit() == ""):
		return convert.Invalid("limit", "a grant or a usage needs one, and an amount takes none")
	case r.GetAmount() != "" && len(r.GetSubject()) > 0:
		return convert.Invalid("subject", "an amount takes none")
	case r.GetExpiresAt() != "" && r.GetGrant() == "":
		return convert.Invalid("expires_at", "is only for a grant")
	case r.GetPaid() != "" && r.GetExpiresAt() == "":
		return convert.Invalid("paid", `is for a lasting grant: say when that expires, or "never"`)
	}
	return cmp.Or(policy.ValidateField("limit", r.GetLimit()), policy.ValidateField("grant", r.GetGrant()), policy.ValidateField("usage", r.GetUsage()),
		policy.ValidateField("amount", r.GetAmount()), policy.ValidateField("paid", r.GetPaid()))
}

// subjectOf returns the account as the ledger spells it. If the tenant lacks the quota, the request may still be a repeat.
func (s *Service) subjectOf(r adjusting) (string, error) {
	earlier, _ := grants.Find(s.History, r.GetTenant(), r.GetId())
	quota, found := s.History.Quota(r.GetTenant(), r.GetLimit(), cmp.Or(r.at, earlier.At, s.now()))
	if !found || len(r.GetSubject()) == 0 {
		return convert.SubjectText(r.GetSubject()), nil
	}
	return s.History.Subject(quota.Limit, r.GetSubject())
}

// makeAdjustment makes a top-up, a usage correction, a credit or a debit.
func (s *Service) makeAdjustment(ctx context.Context, a *attempt, r adjusting) (made, error) {
	asked := billing.Adjustment{Subject: r.subject, Region: s.Region, Adjustment: books.Adjustment{
		Tenant: a.tenant, ID: a.id, At: cmp.Or(r.at, s.now()), Actor: a.actor, Reason: a.reason, Limit: r.GetLimit(),
	}}
	warnings, err := s.readAmount(r, &asked)
	if err != nil {
		return made{}, err
	}
	done, err := s.Biller.MakeAdjustment(ctx, s.Log, asked, billing.Conditions{
		Taken: a.checkRecords,
		Admit: func(done billing.Adjusted) (bool, error) {
			return a.admit(ctx, s.describe(done.Adjustment, r.subject, r.at), gift{effects: done.Effects, credits: done.Credits, room: done.Room})
		},
	})
	if err != nil {
		return made{}, err
	}
	if done.Repeat && r.at != 0 && done.At != r.at {
		return made{}, refusal.IDTaken("tenant %q already has the adjustment %q, at %s; to move it, enter its opposite", a.tenant, a.id, done.At)
	}
	if done.Grant > 0 && !done.Repeat {
		// A top-up is for the window at its own time, so only the status then matters.
		warnings = append(warnings, grants.WarnOfClosed(s.History, a.tenant, done.At)...)
	}
	if !a.dryRun && a.worth == "" {
		unseen, err := s.awaitStored(ctx, done.Adjustment, r.wait)
		if err != nil {
			return made{}, err
		}
		warnings = append(warnings, unseen...)
	}
	result := made{actor: done.Actor, outcome: convert.Outcome(done.Effects, done.Credits), adjustment: messageOf(done.Adjustment, r.subject)}
	result.outcome.Repeat, result.outcome.Warnings = done.Repeat, warnings
	if done.Limit != "" {
		result.enforce = &inforce.Write{Tenants: []string{a.tenant}, Backdated: r.at != 0}
	}
	return result, nil
}

// describe says what an adjustment does to whom. at is 0 for one that counts from when it is made.
func (s *Service) describe(a books.Adjustment, subject string, at policy.Instant) string {
	text := a.String()
	if subject != "" {
		text += " for the subject " + listed([]string{subject})
	}
	switch {
	case at == 0:
	case a.Limit == "":
		text += ", for " + describePeriod(s.History.Period(a.Tenant, at))
	default:
		text += ", at " + at.String()
	}
	return text
}

// describePeriod gives a period's first and last days on its tenant's calendar.
func describePeriod(p policy.Period) string {
	date := func(at policy.Instant) string { return at.Time().In(p.Zone).Format("2 Jan 2006") }
	return fmt.Sprintf("the period from %s to %s", date(p.Start), date(p.End-1))
}

// readAmount fills in the one amount that a request has, and warns of what may not be meant.
func (s *Service) readAmount(r adjusting, into *billing.Adjustment) (warnings []string, err error) {
	if r.GetAmount() != "" {
		number, currency, _ := strings.Cut(strings.TrimSpace(r.GetAmount()), " ")
		into.Currency = strings.ToUpper(strings.TrimSpace(currency))
		if into.Amount, err = money.Parse(number); err != nil {
			return nil, convert.Invalid("amount", "%v", err)
		}
		return nil, nil
	}
	field, text, units := "grant", r.GetGrant(), &into.Grant
	if text == "" {
		field, text, units = "usage", r.GetUsage(), &into.Usage
	}
	var currency string
	quota, found := s.History.Quota(into.Tenant, into.Limit, into.At)
	if found {
		currency = quota.Limit.Currency
	}
	switch *units, err = grants.ParseAmount(field, text, currency); {
	case err != nil && !found:
		return nil, balances.RefuseQuota(s.History, into.Tenant, into.Limit, into.At)
	case err != nil:
		return nil, err
	case *units == 0:
		return nil, convert.Invalid(field, "must not be 0")
	}
	warnings = grants.Doubts(field, text, currency)
	lasting := func(g policy.Grant) bool { return g.Limit == quota.Limit.Name && g.Subject == into.Subject }
	if into.Grant > 0 && found && (quota.Limit.Window == policy.Lifetime || slices.ContainsFunc(s.History.Grants(into.Tenant), lasting)) {
		hint := "give expires_at a time or \"never\""
		if s.OnStores {
			hint = "add --expires TIME or --expires never"
		}
		warnings = append(warnings, "this is a top-up of the quota's window, which `grants` does not list and `void` cannot undo; for a lasting grant, "+hint)
	}
	return warnings, nil
}

// awaitStored returns a warning unless the ledger soon shows an adjustment that the log has. It refuses one whose
// id turns out to be another's.
func (s *Service) awaitStored(ctx context.Context, a books.Adjustment, wait time.Duration) (warnings []string, err error) {
	const every = 100 * time.Millisecond
	for deadline := time.Now().Add(wait); ; time.Sleep(every) {
		asking, cancel := context.WithTimeout(ctx, storeWait)
		found, err := books.New(s.Store).Adjustment(asking, a.Tenant, a.ID)
		cancel()
		switch {
		case found != nil && found.String() != a.String():
			return nil, refusal.IDTaken("tenant %q got a different adjustment %q at the same time (%s, by %s), and that one counts", a.Tenant, a.ID, found, found.Actor)
		case found != nil:
			return nil, nil
		case err != nil || !time.Now().Before(deadline):
			return []string{"it is safe in Kafka, but no recorder has stored it yet"}, nil
		}
	}
}

func messageOf(a books.Adjustment, subject string) *quotaledgerv1.Adjustment {
	m := &quotaledgerv1.Adjustment{
		Id: a.ID, Reason: a.Reason, Tenant: a.Tenant, Limit: a.Limit, Subject: convert.SubjectMap(subject), At: convert.Timestamp(a.At),
		Currency: a.Currency, Actor: a.Actor, Status: recorded, Description: a.String(),
	}
	switch {
	case a.Grant != 0:
		m.Kind, m.Grant = "grant", convert.Amount(a.Grant, a.Currency)
	case a.Usage != 0:
		m.Kind, m.Usage = "usage", convert.Amount(a.Usage, a.Currency)
	case a.Amount.Sign() < 0:
		m.Kind, m.Amount = "credit", a.Amount.String()
	default:
		m.Kind, m.Amount = "debit", a.Amount.String()
	}
	return m
}
