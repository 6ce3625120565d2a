package console

import (
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"quotaledger/billing"
	"quotaledger/internal/explain"
	"quotaledger/internal/tables"
	"quotaledger/policy"
)

func marchAt(day, hour int) time.Time { return time.Date(2026, 3, day, hour, 0, 0, 0, time.UTC) }

func TestAListLeadsToItsRestOrSaysThatItIsCut(t *testing.T) {
	rows := make([]int, 3*lastPage+1)
	page := func(number string) listing[int] {
		p, err := (&visit{path: "/p", query: url.Values{"a_page": {number}, "page": {"7"}}}).pager("a", 3)
		must(t, err)
		return pageAmong(p, rows)
	}
	for name, c := range map[string]struct {
		list listing[int]
		rows int
		want string
	}{
		"a middle page":  {page("2"), 3, `href="/p?a_page=3&amp;page=7#a" rel="next"`},
		"the last page":  {page("200"), 3, "Only the first 600 are shown"},
		"a cut list":     {topOf(10, rows[:11]), 10, "Only the first 10 are shown"},
		"one that fits":  {topOf(10, rows[:10]), 10, ""},
		"one with fewer": {topOf(10, rows[:2]), 2, ""},
	} {
		var html strings.Builder
		must(t, draw(&html, "tenants", "pages", time.UTC, c.list))
		if got := html.String(); len(c.list.Rows) != c.rows || !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s has %d rows and says %q; want %d and %q", name, len(c.list.Rows), got, c.rows, c.want)
		}
	}
}

func TestEachCellIsLabelledWithItsColumn(t *testing.T) {
	got := labelCells([]byte(`<table><thead><tr><th>A <b>"1"</b></th><th class="n">B</th><th>C</th></tr></thead>` +
		`<tr><td>&lt;td</td><td class="n">2</td></tr><tr><td colspan="2">x</td><td>3</td></tr><tfoot><tr><td>sum</td></tr></tfoot></table><table><tr><td>4</td></tr></table>`))
	want := `<table><thead><tr><th>A <b>"1"</b></th><th class="n">B</th><th>C</th></tr></thead>` +
		`<tr><td data-label="A 1">&lt;td</td><td data-label="B" class="n">2</td></tr><tr><td colspan="2">x</td><td data-label="C">3</td></tr>` +
		`<tfoot><tr><td>sum</td></tr></tfoot></table><table><tr><td>4</td></tr></table>`
	if string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAChangeWritesItsAmountsAsOtherPagesDo(t *testing.T) {
	now, earlier := policy.InstantOf(marchAt(10, 0)), policy.InstantOf(marchAt(2, 0))
	for want, c := range map[string]tables.Change{
		"-1,234.50 EUR": {Kind: "credit", Amount: "-1234.5", AmountCurrency: "EUR", First: now, Last: now},
		"5,000 units of daily, dated 2026-03-02 00:00:00":           {Kind: "top-up", Limit: "daily", Units: 5000, First: earlier, Last: earlier},
		"2,000.00 USD of spend, for 1,800.00 USD":                   {Kind: "lasting grant", Limit: "spend", Units: 2000e9, Currency: "USD", Amount: "1800", AmountCurrency: "USD", First: now, Last: policy.Forever},
		"spend for app=x to 0.00 USD, until 2026-03-10 00:00:00":    {Kind: "override", Limit: "spend", Subject: "app=x", Currency: "USD", Expires: now},
		"plan pro, from 2026-03-02 00:00:00":                        {Kind: "plan change", Detail: "plan pro", First: earlier, Last: policy.Forever},
		"every call":                                                {Kind: "block"},
		`a top-up of 1,500 units to "1000 USD"; worth 1,234.50 EUR`: {Kind: "request for approval", Detail: `a top-up of 1500 units to "1000 USD"; worth 1234.50 EUR`},
	} {
		c.Time = now.Time()
		if got := inWords(c).Text; got != want {
			t.Errorf("a %s reads %q, and should read %q", c.Kind, got, want)
		}
	}
}

func TestAnAdjustmentIsTracedToWhatChangedSinceThePostingBeforeIt(t *testing.T) {
	february := policy.Window{Start: policy.InstantOf(marchAt(1, 0).AddDate(0, -1, 0)), End: policy.InstantOf(marchAt(1, 0))}
	made := func(id, kind string, day int, bearsOn policy.Instant) tables.Change {
		return tables.Change{ID: id, Kind: kind, Time: marchAt(day, 0), First: bearsOn, Last: bearsOn}
	}
	byItself := made("by itself", "restatement", 4, february.Start)
	byItself.Actor = "biller"
	changes := []tables.Change{
		made("late", "import", 2, february.Start), made("c1", "credit", 2, february.Start), made("january", "import", 2, february.Start-1),
		made("plan", "plan change", 4, february.Start), byItself, made("borrowed", "void", 6, february.Start-1), made("deal", "discount", 0, february.Start),
	}
	posted := func(day int, item, subkind, reference string) line {
		return line{ChargeLine: tables.ChargeLine{
			Kind: "adjustment", Item: item, Subkind: subkind, Reference: reference, PostedBefore: marchAt(day-2, 1), PostedAt: marchAt(day, 1),
		}}
	}
	for name, c := range map[string]struct {
		line line
		want []string
	}{
		"late usage":                 {posted(2, "overage", "", ""), []string{"late"}},
		"a credit":                   {posted(2, "credit", "", "c1"), []string{"c1"}},
		"a discount of late usage":   {posted(2, "credit", "discount", "deal"), []string{"late", "deal"}},
		"a back-dated plan":          {posted(4, "fee", "", ""), []string{"plan"}},
		"an earlier period's change": {posted(6, "overage", "", ""), []string{"borrowed"}},
		"late calls":                 {posted(9, "overage", "", ""), nil},
		"a credit in the close":      {line{ChargeLine: tables.ChargeLine{Kind: "credit", Item: "credit", Reference: "c1"}}, []string{"c1"}},
		"a fee in the close":         {line{ChargeLine: tables.ChargeLine{Kind: "fee", Item: "fee"}}, nil},
	} {
		if got := shown(causesOf(c.line, february, changes), func(c tables.Change) string { return c.ID }); !slices.Equal(got, c.want) {
			t.Errorf("%s is traced to %q, and should be to %q", name, got, c.want)
		}
	}
}

func TestAPeriodThatHasEndedIsNotCalledOpen(t *testing.T) {
	span := policy.Window{Start: 100, End: 200}
	held := func(end policy.Instant) []billing.Standing {
		return []billing.Standing{{PeriodEnd: end, State: billing.Held, Reasons: []string{"an import"}}}
	}
	for _, c := range []struct {
		now       policy.Instant
		standings []billing.Standing
		state     string
		holds     int
	}{
		{99, nil, "not begun", 0}, {199, nil, "open", 0}, {200, held(200), "held", 1}, {200, held(100), "held", 2}, {200, held(300), "ended", 0},
	} {
		if state, holds := stateOf(span, c.now, c.standings); !strings.HasPrefix(state, c.state) || len(holds) != c.holds {
			t.Errorf("at %d with %v the period is %q, held by %q", c.now, c.standings, state, holds)
		}
	}
}

func TestATenantReadsAnExplanationInItsOwnZone(t *testing.T) {
	v := &visit{zone: time.FixedZone("Asia/Kolkata", 19800)}
	got := v.inOwnZone([]explain.Line{{Text: `"2026-03-01T00:00:00Z", at 2026-03-01T20:00:00.25Z, until 2026-03-31T18:30:00Z.`}})[0].Text
	if want := `"2026-03-01T00:00:00Z", at 2026-03-02 01:30:00 Asia/Kolkata, until 2026-04-01 00:00:00 Asia/Kolkata.`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
