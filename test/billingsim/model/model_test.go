package model_test

import (
	"go/build"
	"maps"
	"strings"
	"testing"
	"time"

	"quotaledger/test/billingsim/model"
)

func TestItImportsOnlyTheStandardLibrary(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	if err != nil || len(pkg.Imports) == 0 {
		t.Fatalf("found no imports: %v", err)
	}
	for _, path := range pkg.Imports {
		if top, _, _ := strings.Cut(path, "/"); top == "quotaledger" || strings.Contains(top, ".") {
			t.Errorf("the model imports %s", path)
		}
	}
}

// april returns an hour of a day in April 2026, which has 30 days.
func april(day, hour int) model.Time {
	return model.Time(time.Date(2026, time.April, day, hour, 0, 0, 0, time.UTC).UnixMicro())
}

func plan(name string, fee model.Money, units int64, price model.Price) model.Plan {
	calls := model.Quota{Name: "calls", Shape: model.Shape{Meter: "requests", Window: "month"}, Units: units, OverageMax: model.Unbounded, Price: price}
	return model.Plan{Name: name, Fee: fee, Quotas: []model.Quota{calls}}
}

func each(amount model.Money) model.Price {
	return model.Price{Form: "unit", Tiers: []model.Tier{{Per: 1, Amount: amount}}}
}

func TestTheManualsExamples(t *testing.T) {
	prorated := plan("prorated", "30", 1000, each("0.05"))
	prorated.Prorate = true
	policy := &model.Policy{Currency: "USD", Digits: 2, Releases: []model.Release{{Plans: map[string]model.Plan{
		"trial": plan("trial", "", 5000, model.Price{}), "starter": plan("starter", "30", 1000, each("0.05")), "prorated": prorated,
		"pro":    plan("pro", "300", 20000, each("0.02")),
		"volume": plan("volume", "", 0, model.Price{Form: "volume", Tiers: []model.Tier{{UpTo: 15, Per: 1, Amount: "10"}, {Per: 1, Amount: "5"}}}),
	}}}}
	on := func(plan string, day, hour int) model.Record { return model.Record{At: april(day, hour), Plan: plan} }
	calls := func(units int64, day, hour int) model.Usage {
		return model.Usage{At: april(day, hour), Units: map[string]int64{"requests": units}}
	}
	for name, c := range map[string]struct {
		records []model.Record
		usage   []model.Usage
		cents   int64
	}{
		"a plan that was entered late": {[]model.Record{on("starter", 1, 0), on("pro", 1, 0)}, []model.Usage{calls(15000, 10, 0)}, 300_00},
		"keep":                         {[]model.Record{on("trial", 1, 0), on("starter", 15, 0)}, []model.Usage{calls(4000, 2, 0), calls(800, 20, 0)}, 56_00},
		"prorate":                      {[]model.Record{on("trial", 1, 0), on("prorated", 15, 0)}, []model.Usage{calls(4000, 2, 0), calls(800, 20, 0)}, 29_30},
		"a plan of a few hours":        {[]model.Record{on("starter", 1, 0), on("pro", 9, 9), on("starter", 9, 17)}, []model.Usage{calls(20000, 9, 12)}, 39_00},
		"a volume tier's last unit":    {[]model.Record{on("volume", 1, 0)}, []model.Usage{calls(15, 2, 0)}, 150_00},
		"one more":                     {[]model.Record{on("volume", 1, 0)}, []model.Usage{calls(16, 2, 0)}, 80_00},
	} {
		tenant := model.Tenant{Policy: policy, Records: c.records, Usage: c.usage}
		bills := tenant.Work(model.Span{Start: april(1, 0), End: april(30, 0)}).Bills()
		if last := bills[len(bills)-1]; last.Start != april(1, 0) || last.Lines.Total() != c.cents {
			t.Errorf("%s: got %v, want %d cents", name, last.Lines, c.cents)
		}
	}
}

func TestMoneyAndCreditAsWorkedOutOnPaper(t *testing.T) {
	const dollar = 1_000_000_000
	faceValue := model.Price{Form: "money", Tiers: []model.Tier{{Per: dollar, Amount: "1"}}}
	spend := model.Quota{
		Name: "spend", Shape: model.Shape{Meter: model.Cost, Window: "week"}, Units: 5 * dollar,
		OverageMax: model.Unbounded, Price: faceValue, RolloverMax: 3 * dollar, RolloverWindows: 1,
	}
	release := model.Release{Plans: map[string]model.Plan{"llm": {Name: "llm", Quotas: []model.Quota{spend}}}, Table: []model.Term{
		{Meter: "tokens", Less: "cached", UpTo: 10, Each: dollar}, {Meter: "tokens", Less: "cached", Above: 10, Each: 2 * dollar}, {Meter: "cached", Each: dollar / 10},
	}}
	call := func(day int, tokens, cached int64) model.Usage {
		return model.Usage{At: april(day, 0), Units: map[string]int64{"tokens": tokens, "cached": cached}}
	}
	grant := func(id string, dollars int64, start, end model.Time, paid model.Money) model.Grant {
		return model.Grant{ID: id, Account: model.Account{Quota: "spend"}, Meter: model.Cost, Span: model.Span{Start: start, End: end}, Units: dollars * dollar, Paid: paid}
	}
	tenant := model.Tenant{
		Policy: &model.Policy{Currency: "USD", Digits: 2, Releases: []model.Release{release}}, Records: []model.Record{{At: april(6, 0), Plan: "llm"}},
		// The week of the 6th uses $1 and passes on $3. The next uses $10 on the 14th, of which $2 is overage, and $12.50 on the 16th.
		Usage:  []model.Usage{call(7, 1, 0), call(14, 10, 0), call(16, 11, 5)},
		Grants: []model.Grant{grant("lasting", 20, april(15, 0), model.Never, "18"), grant("brief", 4, april(15, 0), april(17, 0), "")},
	}
	books := tenant.Work(model.Span{Start: april(1, 0), End: april(30, 0)})
	if bills := books.Bills(); bills[len(bills)-1].Lines.Total() != 20_00 {
		t.Errorf("got %v, want $2 of overage and $18 for the grant", bills[len(bills)-1].Lines)
	}
	used := map[model.Span]int64{}
	for _, b := range books.Balances(april(30, 0)) {
		if b.Used > 0 {
			used[b.Span] = b.Used
		}
	}
	want := map[model.Span]int64{
		{Start: april(13, 0), End: april(20, 0)}: 3 * dollar, {Start: april(15, 0), End: april(17, 0)}: 4 * dollar, {Start: april(15, 0), End: model.Never}: 8.5 * dollar,
	}
	if !maps.Equal(used, want) {
		t.Errorf("the grants' use is %v, want %v", used, want)
	}
}
