package events

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"quotaledger/policy"
)

const document = `
private: [email]
meters:
  cost:
    currency: USD
    sum:
      - {meter: input_tokens, match: {model: large}, price: {amount: 2, per: 1000}}
plans:
  pro:
    currency: USD
    limits:
      daily: {quota: 100/day}
      tokens: {quota: 1000/month, meter: tokens, per: [model]}
      spend: {quota: 5.00/month, meter: cost}
      large: {quota: 10/month, meter: images, match: {model: large}, overage: {price: 1}}
      images: {quota: 100/month, meter: images}
tenants:
  acme: {plan: pro}
`

var now = time.Date(2026, 3, 15, 0, 0, 0, 0, time.UTC)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testConfig(t testing.TB) Config {
	parsed, err := policy.Parse("policy.yaml", []byte(document))
	must(t, err)
	history := policy.NewHistory(policy.PrivateKey{ID: "test", Secret: []byte("a key for tests")})
	must(t, history.AddRelease(policy.Release{Version: 1, Effective: policy.InstantOf(now), Policy: parsed}))
	return Config{History: history, Region: "default", MaxAge: 60 * 24 * time.Hour, Now: func() time.Time { return now }}
}

// describe decodes and prices a body, and says what became of each event.
func describe(s *Service, header http.Header, body string) string {
	events, err := newDecoder(s.config.History).message(httpAttributes(header), []byte(body))
	if fault, ok := errors.AsType[*policy.FieldError](err); ok {
		return "400 " + fault.Field
	}
	s.price(events)
	var lines []string
	for _, e := range events {
		if e.fault != nil {
			lines = append(lines, "rejected "+e.fault.Field)
			continue
		}
		line := e.row.ID()
		for _, c := range e.row.Entry.GetCharges() {
			line += fmt.Sprintf(" %s%s:%d", c.GetLimit(), c.GetSubject(), c.GetUnits())
		}
		for _, note := range e.notes {
			line += " (" + strings.Split(note, ",")[0] + ")"
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "; ")
}

func TestEachEventIsReadOrRejectedByItself(t *testing.T) {
	t.Parallel()
	s := New(testConfig(t))
	const at = `"time": "2026-03-10T09:00:00Z"`
	own := func(rest string) string { return `{"id": "a", "tenant": "acme", ` + at + rest + `}` }
	cloud := func(rest string) string {
		return `{"specversion": "1.0", "id": "a", "source": "/s", "type": "call", "subject": "acme", ` + at + rest + `}`
	}
	for body, want := range map[string]string{
		own(``):                                 "a daily:1",
		"\ufeff[" + own(``) + ", 7, null]":      "a daily:1; rejected events; rejected events",
		`{"events": [` + own(``) + `]}`:         "a daily:1",
		`{"events": []}`:                        "",
		`{"events": {}}`:                        "400 events",
		`{}`:                                    "400 events",
		`{"events": [], "reason": "x"}`:         "400 reason",
		`{"events": [`:                          "400 body",
		`"text"`:                                "400 body",
		``:                                      "400 body",
		`[` + strings.Repeat(`1,`, 1000) + `1]`: "400 events",

		own(`, "usage": {"tokens": "7"}, "attributes": {"model": "m"}`):           "a tokensmodel=m:7",
		own(`, "usage": {"requests": 1e3}, "app": null`):                          "a daily:1000",
		own(`, "usage": {"requests": 2.0}`):                                       "a daily:2",
		own(`, "usage": {"requests": 0}`):                                         "a",
		own(`, "usage": {"cost": 250}`):                                           "a spend:250",
		own(`, "usage": {"input_tokens": 500}, "attributes": {"model": "large"}`): "a spend:1000000000",
		own(`, "usage": {"input_tokens": 500}`):                                   `a spend:0 ("input_tokens" has no price)`,
		own(`, "usage": {"Tokens": 5}`):                                           `a (no quota counts "Tokens")`,
		own(`, "usage": {"images": 5}`):                                           `a images:5 ("images" is free)`,
		own(`, "usage": {"tokens": -1}`):                                          "rejected usage.tokens",
		own(`, "usage": {"tokens": 1.5}`):                                         "rejected usage.tokens",
		own(`, "usage": {"tokens": "1,000"}`):                                     "rejected usage.tokens",
		own(`, "usage": {"tokens": "NaN"}`):                                       "rejected usage.tokens",
		own(`, "usage": {"tokens": 1000000000001}`):                               "rejected usage.tokens",
		own(`, "usage": 5`):                                                       "rejected usage",
		own(`, "attributes": {"model": 4}`):                                       "rejected attributes.model",
		own(`, "app": "` + "\xff" + `"`):                                          "rejected app",
		own(`, "units": 5`):                                                       "rejected units",
		`{"id": 5, "tenant": "acme", ` + at + `}`:                                 "rejected id",
		`{"id": " ", "tenant": "acme", ` + at + `}`:                               "rejected id",
		`{"id": "a\n", "tenant": "acme", ` + at + `}`:                             "rejected id",
		`{"id": "a", ` + at + `}`:                                                 "rejected tenant",
		`{"id": "a", "tenant": "nobody", ` + at + `}`:                             "rejected tenant",
		`{"id": "a", "tenant": "acme"}`:                                           "rejected time",
		`{"id": "a", "tenant": "acme", "time": 1773133200}`:                       "a daily:1",
		`{"id": "a", "tenant": "acme", "time": "2026-03-10T09:00:00"}`:            "rejected time",
		`{"id": "a", "tenant": "acme", "time": "2026-03-15T00:05:01Z"}`:           "rejected time",
		`{"id": "a", "tenant": "acme", "time": "1999-01-01T00:00:00Z"}`:           "rejected time",

		cloud(``):                       "/s a daily:1",
		cloud(`, "data": {"units": 4}`): "/s a daily:4",
		cloud(`, "data": {"meter": "tokens", "quantity": "4", "model": 5}`):       "/s a tokensmodel=5:4",
		cloud(`, "data": {"tokens": 4, "model": "m", "colour": "red"}`):           `/s a tokensmodel=m:4 (ignored the keys ["colour"] of data)`,
		cloud(`, "data": {"usage": {"tokens": 4}, "attributes": {"model": "m"}}`): "/s a tokensmodel=m:4",
		cloud(`, "data": {"cost": 0.25}`):                                         "/s a spend:250000000",
		cloud(`, "data": {"tenant": "nobody"}`):                                   "rejected tenant",
		cloud(`, "data": {"tokens": 4, "usage": {"tokens": 5}}`):                  "rejected data.tokens",
		cloud(`, "data": {"cost": -1}`):                                           "rejected data.cost",
		cloud(`, "data": "text"`):                                                 "rejected data",
		cloud(`, "data_base64": "e30="`):                                          "rejected data_base64",
	} {
		if got := describe(s, nil, body); got != want {
			t.Errorf("%.200s: got %q, want %q", body, got, want)
		}
	}

	binary := http.Header{"Ce-Specversion": {"1.0"}, "Ce-Id": {"a%20b"}, "Ce-Source": {"/s"}, "Ce-Subject": {"acme"}, "Ce-Time": {"2026-03-10T09:00:00Z"}}
	for body, want := range map[string]string{`{"requests": 3}`: "/s a b daily:3", ``: "/s a b daily:1", `{"requests"`: "rejected data"} {
		if got := describe(s, binary, body); got != want {
			t.Errorf("in binary mode, %s: got %q, want %q", body, got, want)
		}
	}
}

// BenchmarkBatch measures all that a batch of 100 costs before it reaches the writer.
func BenchmarkBatch(b *testing.B) {
	s := New(testConfig(b))
	event := `{"id": "e-1", "tenant": "acme", "time": "2026-03-10T09:00:00Z", "attributes": {"model": "large"}, "usage": {"requests": 1, "input_tokens": 500}}`
	body := []byte(`{"events": [` + strings.Repeat(event+",", 99) + event + `]}`)
	for b.Loop() {
		events, err := newDecoder(s.config.History).message(nil, body)
		must(b, err)
		s.price(events)
	}
}
