package controls

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"quotaledger/internal/api/convert"
	"quotaledger/policy"
)

// expiry reads a request's expires_at for a control, on the calendar that its tenant had at its start. A length of time
// counts from that start, so that a repeat of the request names the same instant. It is returned too.
func (s *Service) expiry(text string, c policy.Control) (at policy.Instant, lasts time.Duration, err error) {
	if lasts, isLength := policy.ParseSpan(text); isLength {
		if lasts < time.Second {
			return 0, 0, convert.Invalid("expires_at", "is %s, and a length of time must be at least 1s", lasts)
		}
		return c.At.Add(lasts), lasts, nil
	}
	at, err = convert.CalendarOf(s.History, c.Tenant, c.At).Expiry("expires_at", text, policy.Forever)
	if fault, ok := errors.AsType[*policy.FieldError](err); ok {
		fault.Problem += "; a length in minutes, hours or up to 366 days will do too, as in 30m, 2h or 14d"
	} else if at <= c.At {
		err = convert.Invalid("expires_at", "is %s, which has passed", at)
	}
	return at, 0, err
}

func (s *Service) sameExpiry(text string, c policy.Control) bool {
	at, _, err := s.expiry(text, c)
	return err == nil && at == c.Expires
}

// sameValues compares a request's match or subject with a stored one, whatever the policy has come to say since.
func (s *Service) sameValues(given, stored map[string]string) bool {
	for key, value := range given {
		if kept, has := stored[policy.Normalize(key)]; !has || !s.History.SameValue(key, value, kept) {
			return false
		}
	}
	return len(given) == len(stored)
}

// accountRequest names the account of an override or a reset.
type accountRequest interface {
	GetLimit() string
	GetSubject() map[string]string
}

func (s *Service) sameAccount(r accountRequest, c policy.Control) bool {
	return policy.Normalize(r.GetLimit()) == c.Limit && s.sameValues(r.GetSubject(), convert.SubjectMap(c.Subject))
}

// readAccount sets a draft's limit and subject, and returns that limit as the tenant has it.
func (s *Service) readAccount(r accountRequest, d *draft) (a policy.Applied, err error) {
	if d.Limit, err = convert.Name("limit", r.GetLimit()); err != nil {
		return a, err
	}
	accounts := s.History.Accounts(d.Tenant, d.At)
	i := slices.IndexFunc(accounts, func(a policy.Applied) bool { return a.Limit.Name == d.Limit })
	if i < 0 || d.Kind == policy.Budget && (!accounts[i].Limit.TakesBudgets || accounts[i].Limit.Mode == policy.Shadow) {
		_, why := s.History.CheckControl(d.Control)
		return a, cmp.Or(why, convert.Invalid("limit", "%q is not a limit of tenant %q", d.Limit, d.Tenant))
	}
	// An override or a budget with no subject is for all of the limit's accounts.
	if a = accounts[i]; len(r.GetSubject()) > 0 || d.Kind == policy.Reset {
		d.Subject, err = s.History.Subject(a.Limit, r.GetSubject())
	}
	return a, err
}
