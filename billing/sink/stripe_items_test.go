package sink_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	bt "quotaledger/billing/internal/billingtest"
	"quotaledger/billing/sink"
	"quotaledger/ledger/event"
	"quotaledger/ledger/money"
)

func TestAnInvoiceItemIsMadeOnceHoweverLateItIsRepeated(t *testing.T) {
	t.Parallel()
	l := bt.BilledMarch(t)
	l.SetClock("2026-06-01") // Too late for any meter.
	stripe, config := startStripe(t, l, everyCustomer)
	config.InvoiceItemsSince = bt.At("2026-01-01").Time()
	billed := map[string]int64{"cus_A items usd": 12400, "cus_B items usd": 105150, "cus_C items jpy": 10000}
	stripe.set(lostAnswer)
	c := courierOf(t, l, sink.Config{Stripe: config}, sink.StripeName)
	start(t, c)
	l.Await(states("stripe"), "retrying 1 9")

	// Stripe has forgotten the idempotency keys.
	stripe.set(0)
	l.SetClock("2026-06-03")
	l.Await(states("stripe"), "delivered 2 9")
	stripe.want(billed)

	l.SetClock("2027-06-03")
	queued, held, err := c.Redeliver(t.Context(), sink.Letters{IDs: strings.Split(l.SQL(`SELECT DISTINCT event_id FROM deliveries`), "; ")}, false)
	if queued != 9 || held != 0 || err != nil {
		t.Fatalf("queued %d and held %d; error %v", queued, held, err)
	}
	l.Await(states("stripe"), "delivered 3 9")
	stripe.want(billed)

	var got []string
	stripe.locked(func() {
		for _, item := range stripe.items {
			if item.Customer == "cus_A" {
				got = append(got, strings.TrimSuffix(item.summary, "; 2026-03-01 00:00:00 to 2026-03-31 23:59:59"))
			}
		}
	})
	slices.Sort(got)
	if want := []string{"adjustment: calls overage, units: 1", "calls overage, units: 15", "credit ticket-7", "volume fee, days: 31"}; !slices.Equal(got, want) {
		t.Errorf("acme's items are %q, want %q, each for March", got, want)
	}
}

func TestSwitchingToInvoiceItemsBillsNoOldCloseAgain(t *testing.T) {
	t.Parallel()
	for since, want := range map[string]string{
		"2026-04-04": "dead 0 2; delivered 0 3; delivered 1 1",
		// By mistake, the time is before the closes. Only tokyo's, for which nothing was ever sent, goes.
		"2026-01-01": "dead 0 5; dead 1 8; delivered 1 2",
	} {
		t.Run(since, func(t *testing.T) {
			t.Parallel()
			l := bt.BilledMarch(t)
			stripe, config := startStripe(t, l, everyCustomer)
			config.Meters = map[string]string{"calls": "calls"}
			stripe.set(lostAnswer)
			stop := start(t, courierOf(t, l, sink.Config{Stripe: config}, sink.StripeName))
			l.Await(states("stripe"), "dead 1 2; retrying 1 3")
			stop()

			// The meter events are in doubt, and Kafka has forgotten how far the sink had read.
			stripe.set(0)
			forgetOffsets(t, l, sink.StripeName)
			config.InvoiceItemsSince = bt.At(since).Time()
			l.SetClock("2026-04-03 01:00")
			start(t, courierOf(t, l, sink.Config{Stripe: config}, sink.StripeName))
			l.Await(`SELECT count() FROM deliveries WHERE state = 'retrying'`, "0")
			l.Enforcer().Use("acme", "2026-03-12", 1).Record()
			l.Close("2026-04-04")
			l.Await(`SELECT state, toUInt8(message_id LIKE '%.item'), count() FROM deliveries GROUP BY ALL ORDER BY ALL`, want)
			billed := map[string]int64{"cus_A calls Apr 3": 16, "cus_B calls Apr 3": 800, "cus_A items usd": 500}
			if since == "2026-01-01" {
				billed["cus_C items jpy"] = 10000
			}
			stripe.want(billed)
		})
	}
}

func TestAmountsAreWrittenAsStripeReadsThem(t *testing.T) {
	const key = "sk_test"
	items, err := sink.Named(sink.Config{Stripe: sink.StripeConfig{Key: key, InvoiceItemsSince: bt.At("2026-01-01").Time()}}, sink.StripeName)
	bt.Must(t, err)
	for _, c := range []struct{ currency, amounts, asItems, withAMeter string }{
		{"USD", "10.99 -50 0", "1099 -5000", "m:1099 -5000"},
		{"JPY", "500", "500", "m:500"},
		{"ISK", "5 -2", "500 -200", "500 -200"},
		{"UGX", "5", "500", "500"},
		{"HUF", "10.45", "1045", "m:1045"},
		{"TWD", "800.45", "80045", "m:80045"},
		// What is rounded is the running total, so the lines add up to the rounded 3301.20.
		{"MGA", "1100.40 1100.40 1100.40", "1100 1101 1100", "1100 1101 1100"},
		{"KWD", "5.124 5.124 -0.004", "5120 5130 -10", "m:5124 m:5124 -10"},
	} {
		posting := &event.Posting{Currency: c.currency, Revision: 1}
		for text := range strings.FieldsSeq(c.amounts) {
			amount, err := money.Parse(text)
			bt.Must(t, err)
			posting.Lines = append(posting.Lines, event.Line{Item: event.Item{Kind: event.Fee}, Amount: amount})
		}
		metered, err := sink.Named(sink.Config{Stripe: sink.StripeConfig{Key: key, Amounts: map[string]string{c.currency: "m:"}}}, sink.StripeName)
		bt.Must(t, err)
		for to, want := range map[sink.Sink]string{items: c.asItems, metered: c.withAMeter} {
			var got []string
			for _, m := range to.Messages(event.Event{Time: bt.At("2026-04-01"), Data: posting}) {
				got = append(got, m.Meter+m.Value)
			}
			if strings.Join(got, " ") != want {
				t.Errorf("%s %s is sent as %s, want %s", c.amounts, c.currency, got, want)
			}
		}
	}
}

func TestLinesWithASubkindAreItemsWhateverTheMeters(t *testing.T) {
	to, err := sink.Named(sink.Config{Stripe: sink.StripeConfig{
		Key: "sk_test", Meters: map[string]string{"calls": "calls:", "spend": "spend:"}, Amounts: map[string]string{"USD": "usd:"},
	}}, sink.StripeName)
	bt.Must(t, err)
	line := func(kind event.LineKind, subkind event.Subkind, limit string, units, dollars int64) event.Line {
		return event.Line{Item: event.Item{Kind: kind, Subkind: subkind, Limit: limit}, Units: units, Amount: money.OfBillionths(dollars*1e9, "USD")}
	}
	others := []event.Line{
		line(event.Credit, event.Allowance, "spend", 0, -5), line(event.Overage, "", "calls", 7, 1), line(event.Credit, event.Grant, "calls", 90, 0),
		line(event.Debit, event.Purchase, "calls", 0, 8), line(event.Debit, event.Expiry, "calls", 10, 0), line(event.Credit, event.Discount, "", 0, -2),
	}
	for terms, want := range map[int]string{2: "300 300 -500 calls:7 800 -200", 300: "90000 -500 calls:7 800 -200"} {
		posting := &event.Posting{Currency: "USD", Revision: 1, Lines: append(slices.Repeat([]event.Line{line(event.Overage, event.Term, "spend", 1000, 3)}, terms), others...)}
		posting.Seal()
		var got []string
		for _, m := range to.Messages(event.Event{Time: bt.At("2026-04-01"), Data: posting}) {
			got = append(got, m.Meter+m.Value)
		}
		if strings.Join(got, " ") != want || posting.ComputeDigest() != posting.Digest {
			t.Errorf("%d terms are sent as %s, want %s and the posting unchanged", terms, got, want)
		}
	}
}

func TestAnItemThatStripeCannotTakeIsADeadLetter(t *testing.T) {
	t.Parallel()
	l := bt.New(t, "2026-03-01", `
plans: {dinar: {currency: IQD, fee: 5}, pro: {currency: USD, fee: 5}}
tenants: {acme: {plan: dinar}, tokyo: {plan: pro}}`)
	l.Close("2026-04-01")
	stripe, config := startStripe(t, l, everyCustomer)
	config.InvoiceItemsSince = bt.At("2026-01-01").Time()
	stripe.set(http.StatusBadRequest)
	start(t, courierOf(t, l, sink.Config{Stripe: config}, sink.StripeName))
	l.Await(`SELECT state, detail FROM deliveries ORDER BY tenant`,
		fmt.Sprintf("dead Stripe documents no minor unit for IQD; invoice it by hand; dead HTTP 400 %s", http.StatusText(http.StatusBadRequest)))
	stripe.want(map[string]int64{})
}
