package console

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"quotaledger/internal/access"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
)

const maxQueryBytes = 8 << 10

// visit is one request for a page.
type visit struct {
	ctx    context.Context
	path   string
	query  url.Values
	caller *access.Caller
	now    policy.Instant
	page   int
	// zone is the one in which the visitor reads and types times.
	zone *time.Location
	// ledger is zero until the visit has read ClickHouse.
	ledger completeness
	// giveBackPermit ends the visit's hold on its permit. Only readOptional needs to do that early.
	giveBackPermit func()
}

func newVisit(ctx context.Context, r *http.Request) (*visit, error) {
	if len(r.URL.RawQuery) > maxQueryBytes {
		return nil, badInput("The address is longer than %d bytes.", maxQueryBytes)
	}
	v := &visit{ctx: ctx, path: r.URL.Path, query: r.URL.Query(), caller: access.CallerOf(ctx), now: policy.InstantOf(time.Now()), zone: time.UTC}
	for name, values := range v.query {
		if len(values) > 1 || !utf8.ValidString(values[0]) {
			return nil, badInput("Give %q once, as UTF-8 text.", name)
		}
	}
	var err error
	v.page, err = v.pageNumber("page")
	return v, err
}

// tenant is the one that the address names. A tenant need not name itself, and can name no other.
func (v *visit) tenant() string {
	if v.isTenant() {
		return v.caller.Tenant
	}
	return policy.Normalize(v.query.Get("tenant"))
}

// isTenant reports whether the visitor may see only what is its own.
func (v *visit) isTenant() bool { return v.caller.Role == access.Tenant }

// instant reads a time as people write it, in the visitor's zone unless it says otherwise.
func (v *visit) instant(name string, otherwise policy.Instant) (policy.Instant, error) {
	text := strings.TrimSpace(v.query.Get(name))
	if text == "" {
		return otherwise, nil
	}
	t, err := sheet.Calendar{Zone: v.zone}.Time(text)
	if err != nil || t.Unix() < 0 || t.After(policy.Forever.Time()) {
		return 0, badSearchField(name, "%q is not a time between 1970 and 2200. Write it as 2026-03-15 14:30.", text)
	}
	return policy.InstantOf(t), nil
}

// change returns this page's address with one parameter changed.
func (v *visit) change(name string, value any) string {
	query := maps.Clone(v.query)
	query.Del("page")
	query.Set(name, fmt.Sprint(value))
	return v.path + "?" + query.Encode()
}

// link returns the address of a page with parameters, given as pairs. Empty ones are left out.
func link(page string, pairs ...any) string {
	query := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		value := pair[1]
		if t, ok := value.(time.Time); ok {
			value = policy.InstantOf(t)
		}
		if text := fmt.Sprint(value); text != "" {
			query.Set(fmt.Sprint(pair[0]), text)
		}
	}
	return (&url.URL{Path: Path + page, RawQuery: query.Encode()}).String()
}

// span is how far back a page looks.
type span struct {
	Name, Words  string
	length, step time.Duration
}

const day = 24 * time.Hour

var spans = []span{
	{"15m", "15 minutes", 15 * time.Minute, 15 * time.Second},
	{"1h", "hour", time.Hour, time.Minute},
	{"24h", "24 hours", day, 20 * time.Minute},
	{"7d", "7 days", 7 * day, 3 * time.Hour},
	{"30d", "30 days", 30 * day, 12 * time.Hour},
}

// choice is one of a row of links, or an option in a list.
type choice struct {
	Value, Label, Link string
	Chosen             bool
}

// lookBack is the span that a visit chose, and the others that it could have.
type lookBack struct {
	span
	Window  policy.Window
	Choices []choice
}

func (v *visit) lookBack(otherwise string) (lookBack, error) {
	name := cmp.Or(v.query.Get("span"), otherwise)
	var l lookBack
	for _, s := range spans {
		l.Choices = append(l.Choices, choice{s.Name, s.Words, v.change("span", s.Name), s.Name == name})
		if s.Name == name {
			l.span = s
		}
	}
	if l.Name == "" {
		return l, badInput("%q is not a span. Choose 15m, 1h, 24h, 7d or 30d.", name)
	}
	until, err := v.instant("until", v.now)
	l.Window = policy.Window{Start: until.Add(-l.length), End: until}
	return l, err
}
