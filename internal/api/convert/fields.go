// Package convert turns the fields of the API's messages into the ledger's values, and back. A fault of a
// request is a *policy.FieldError.
package convert

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/timestamppb"

	"quotaledger/ledger/sheet"
	"quotaledger/policy"
)

// Never is how a request says that something does not expire.
const Never = "never"

const maxReasonBytes = 2000

// Invalid returns the error of a wrong field.
func Invalid(field, format string, args ...any) error {
	return &policy.FieldError{Field: field, Problem: fmt.Sprintf(format, args...)}
}

// Name checks a field that must be given, such as a tenant or an id, and returns it normalized.
func Name(field, text string) (string, error) {
	if strings.TrimSpace(text) == "" {
		return "", Invalid(field, "is missing")
	}
	if err := policy.ValidateField(field, text); err != nil {
		return "", err
	}
	text = policy.Normalize(text)
	return text, policy.ValidateField(field, text)
}

// Reason checks why a write is made.
func Reason(text string) error {
	if strings.TrimSpace(text) == "" || len(text) > maxReasonBytes || !utf8.ValidString(text) {
		return Invalid("reason", "must be text of 1 to %d bytes", maxReasonBytes)
	}
	return nil
}

// Calendar reads times that name no zone in one tenant's.
type Calendar struct{ Zone *time.Location }

// CalendarOf returns the tenant's calendar at now. With no tenant it is UTC's.
func CalendarOf(h *policy.History, tenant string, now policy.Instant) Calendar {
	if tenant == "" {
		return Calendar{time.UTC}
	}
	return Calendar{cmp.Or(h.Period(tenant, now).Zone, time.UTC)}
}

// Time reads a time between 1970 and 2200, so never 0. It returns fallback for empty text.
func (c Calendar) Time(field, text string, fallback policy.Instant) (policy.Instant, error) {
	if text == "" {
		return fallback, nil
	}
	if err := policy.ValidateField(field, text); err != nil {
		return 0, err
	}
	t, err := sheet.Calendar{Zone: c.Zone}.Time(text)
	if err != nil {
		return 0, Invalid(field, "%v", err)
	}
	if at := policy.InstantOf(t); at > 0 && at < policy.Forever {
		return at, nil
	}
	return 0, Invalid(field, "%s is not between 1970 and 2200", t.Format(time.RFC3339))
}

// Expiry is Time that also reads "never", as policy.Forever.
func (c Calendar) Expiry(field, text string, fallback policy.Instant) (policy.Instant, error) {
	if strings.EqualFold(text, Never) {
		return policy.Forever, nil
	}
	return c.Time(field, text, fallback)
}

// Timestamp returns nil for 0 and for policy.Forever.
func Timestamp(at policy.Instant) *timestamppb.Timestamp {
	if at == 0 || at >= policy.Forever {
		return nil
	}
	return timestamppb.New(at.Time())
}

// InstantOr is the reverse of Timestamp, for a time in an answer.
func InstantOr(t *timestamppb.Timestamp, absent policy.Instant) policy.Instant {
	if t == nil {
		return absent
	}
	return policy.InstantOf(t.AsTime())
}

// SubjectMap returns the values in a stored subject, such as "app=web,user=u1". History.Subject is its reverse.
func SubjectMap(subject string) map[string]string {
	if subject == "" {
		return nil
	}
	unescape := func(text string) string {
		if plain, err := url.PathUnescape(text); err == nil && utf8.ValidString(plain) {
			return plain
		}
		return text
	}
	values := map[string]string{}
	for pair := range strings.SplitSeq(subject, ",") {
		key, value, _ := strings.Cut(pair, "=")
		values[unescape(key)] = unescape(value)
	}
	return values
}

var subjectEscapes = strings.NewReplacer(",", "%2C", "=", "%3D", "%", "%25")

// SubjectText writes the values of an answer's subject as the views do.
func SubjectText(values map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, subjectEscapes.Replace(key)+"="+subjectEscapes.Replace(values[key]))
	}
	return strings.Join(pairs, ",")
}

// Exactly returns a time as text that means the same in any tenant's zone.
func Exactly(at policy.Instant) string {
	switch at {
	case 0:
		return ""
	case policy.Forever:
		return Never
	}
	return at.Time().UTC().Format(time.RFC3339Nano)
}
