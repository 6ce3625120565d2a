package console

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"quotaledger/policy"
)

func TestAmountsAreReadAsPeopleTypeThem(t *testing.T) {
	for _, c := range []struct{ typed, currency, want string }{
		{"1,000", "", "1000"}, {"1 000 000", "", "1000000"}, {"010", "", "10"}, {"10k", "", "10000"}, {"1.5M", "", "1500000"}, {"0", "", "0"},
		{"2.5", "", ""}, {"1.000", "", ""}, {"$5", "", ""}, {"5 USD", "", ""}, {"-5", "", ""}, {"1e3", "", ""}, {"k", "", ""}, {"five", "", ""},
		{"$1,234.50", "USD", "1234.5"}, {"12.50 usd", "USD", "12.5"}, {"USD12", "USD", "12"}, {"1,250", "USD", "1250"}, {"0.125", "USD", "0.125"},
		{"1.234,50 €", "EUR", "1234.5"}, {"12,5", "EUR", "12.5"}, {"$5", "CAD", "5"}, {"5 DKK", "DKK", "5"},
		{"1.250", "EUR", ""}, {"€5", "USD", ""}, {"5 EUR", "USD", ""}, {"(5.00)", "USD", ""}, {"$", "USD", ""}, {"1/2", "USD", ""},
	} {
		if got, err := readAmount(c.typed, c.currency); got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestTimesAreReadInTheTenantsZone(t *testing.T) {
	paris, err := time.LoadLocation("Europe/Paris")
	must(t, err)
	now := time.Date(2027, 1, 31, 10, 30, 0, 0, paris)
	for typed, want := range map[string]string{
		"now": "2027-01-31 10:30", "for 2 hours": "2027-01-31 12:30", "In an hour": "2027-01-31 11:30", "1h30m": "2027-01-31 12:00", "30m": "2027-01-31 11:00",
		"2 weeks": "2027-02-14 10:30", "1 month": "2027-02-28 10:30", "90 days": "2027-05-01 10:30", "a year": "2028-01-31 10:30", "3 days ago": "2027-01-28 10:30",
		"tomorrow": "2027-02-01 00:00", "tomorrow at 9:00": "2027-02-01 09:00", "until 5:15 pm": "2027-01-31 17:15",
		"2027-03-01": "2027-03-01 00:00", "1 March 2027 14:30": "2027-03-01 14:30", "2027-03-01T12:00:00Z": "2027-03-01 13:00",
		"tomorrow 9am": "2027-02-01 09:00", "Tomorrow at 12 AM": "2027-02-01 00:00", "5pm": "2027-01-31 17:00", "1 March 2027 at 2pm": "2027-03-01 14:00",
		"1.5 hours": "2027-01-31 12:00", "for .5 days": "2027-01-31 22:30", "1.5h ago": "2027-01-31 09:00", "1.500 hours": "", "1.5 months": "", "13pm": "",
		"01/02/2027": "", "soon": "", "2": "", "-2h": "", "1969-01-01": "", "9999 years": "", "25:00": "",
	} {
		at, err := readTime(typed, now)
		if got := at.Time().In(paris).Format("2006-01-02 15:04"); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q: got %s, %v; want %q", typed, got, err, want)
		}
	}
	if at, _ := readTime("Never", now); at != policy.Forever {
		t.Errorf("never is %s", at)
	}
}

func TestAnAccountIsReadAsMeantOrRefused(t *testing.T) {
	for typed, want := range map[string]string{
		"web": "map[app:web]", "app = web": "map[app:web]", "App = Web": "map[app:Web]", "app: web": "map[app:web]", "org:7": "map[app:org:7]",
		"app=a%2Cb": "map[app:a,b]", "a2V5==": "map[app:a2V5==]", "app=a=b": "map[app:a=b]", "app": "map[app:app]",
		"project=web": `does not count per "project"`, "app=": "name one account", "web, api": "name one account", "app=web,app=api": "given twice",
	} {
		if got := fmt.Sprint(readSubject(typed, []string{"app"})); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", typed, got, want)
		}
	}
	if got := fmt.Sprint(readSubject("User = 7, app=web", []string{"app", "user"})); got != "map[app:web user:7] <nil>" {
		t.Errorf("two keys: got %s", got)
	}
}
