package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bojanz/currency"
	"github.com/stripe/stripe-go/v85"

	"quotaledger/billing/books"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// StripeName is the name of the Stripe sink.
const StripeName = "stripe"

// StripeConfig sends the lines of closes and adjustments to Stripe, as invoice items or as meter events.
type StripeConfig struct {
	// Key is a secret key, or a restricted one that may write invoice items. For meter events it must
	// also write those, and should read meters.
	Key string `yaml:"key,omitempty" env:"KEY"`
	// URL stands in for Stripe's own, for a proxy.
	URL string `yaml:"url,omitempty" env:"URL"`
	// Customers is a CSV file with the columns tenant and customer. A tenant named cus_… needs no row.
	Customers string `yaml:"customers,omitempty" env:"CUSTOMERS"`
	// Meters gives limits the event name of a meter, which gets their billed units for Stripe to price.
	Meters map[string]string `yaml:"meters,omitempty" env:"METERS"`
	// Amounts gives currencies the event name of a meter, which gets every other line's amount in minor units.
	Amounts map[string]string `yaml:"amounts,omitempty" env:"AMOUNTS"`
	// Since leaves out the events that were emitted before it.
	Since time.Time `yaml:"since,omitempty" env:"SINCE"`
	// InvoiceItemsSince makes an invoice item of every line that is emitted from then on. Meters and
	// Amounts then apply only to earlier events.
	InvoiceItemsSince time.Time `yaml:"invoice_items_since,omitempty" env:"INVOICE_ITEMS_SINCE"`
	// InvoiceGrace is the account's invoice finalization grace period: for how long after a cycle its
	// invoice takes meter events. The default is Stripe's, an hour. Too long a value loses closes.
	InvoiceGrace time.Duration `yaml:"invoice_grace,omitempty" env:"INVOICE_GRACE"`
}

func (c StripeConfig) sendsSomething() bool {
	return len(c.Meters)+len(c.Amounts) > 0 || !c.InvoiceItemsSince.IsZero()
}

// stripeSink decides in which form each line goes to Stripe.
type stripeSink struct {
	// byLimit and byCurrency hold the event names of meters.
	byLimit, byCurrency map[string]string
	since, itemsSince   time.Time
	customers           *customers
	meters              *stripeMeters
	items               stripeItems
}

func newStripe(c StripeConfig) (*stripeSink, error) {
	switch {
	case !strings.HasPrefix(c.Key, "sk_") && !strings.HasPrefix(c.Key, "rk_"):
		return nil, errors.New("the key must be a secret or a restricted one, starting with sk_ or rk_")
	case !c.sendsSomething():
		return nil, errors.New("nothing would be sent: set `invoice_items_since`, or name a meter for a limit under `meters` or for a currency under `amounts`")
	case c.InvoiceGrace < 0 || c.InvoiceGrace > maxInvoiceGrace:
		return nil, fmt.Errorf("invoice_grace is %s, and Stripe allows from 0 to 72h; copy it from the account's invoice settings", c.InvoiceGrace)
	}
	s := &stripeSink{
		byLimit: map[string]string{}, byCurrency: map[string]string{}, since: c.Since, itemsSince: c.InvoiceItemsSince,
		customers: &customers{path: c.Customers},
	}
	for limit, name := range c.Meters {
		if name == "" || len(name) > maxEventName {
			return nil, fmt.Errorf("meters: limit %q needs an event name of 1 to %d characters", limit, maxEventName)
		}
		s.byLimit[policy.Normalize(limit)] = name
	}
	for code, name := range c.Amounts {
		if code = strings.ToUpper(code); code == "" || !currency.IsValid(code) || name == "" || len(name) > maxEventName {
			return nil, fmt.Errorf("amounts: %q must be a currency, with an event name of 1 to %d characters", code, maxEventName)
		}
		s.byCurrency[code] = name
	}
	if err := s.customers.refresh(); err != nil {
		return nil, err
	}
	// The library must not retry: only the courier knows when a repeat is safe.
	backend := &stripe.BackendConfig{
		HTTPClient: newHTTPClient(), MaxNetworkRetries: new(int64(0)), EnableTelemetry: new(false),
		LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
	}
	if c.URL != "" {
		if err := checkURL(c.URL); err != nil {
			return nil, err
		}
		backend.URL = &c.URL
	}
	client := stripe.NewClient(c.Key, stripe.WithBackends(stripe.NewBackendsWithConfig(backend)))
	s.meters, s.items = &stripeMeters{client: client, invoiceGrace: cmp.Or(c.InvoiceGrace, defaultInvoiceGrace)}, stripeItems{client}
	return s, nil
}

// SendsMeterEvents reports whether a sink is Stripe's, with a meter in its config.
func SendsMeterEvents(to Sink) bool {
	s, ok := to.(*stripeSink)
	return ok && len(s.byLimit)+len(s.byCurrency) > 0
}

func (*stripeSink) Name() string { return StripeName }

func (*stripeSink) dedupWindow(messageID string) time.Duration {
	if isItem(messageID) {
		return 0
	}
	return meterDedupWindow
}

func (s *stripeSink) allItems(e event.Event) bool {
	return !s.itemsSince.IsZero() && !e.Time.Time().Before(s.itemsSince)
}

func (s *stripeSink) Messages(e event.Event) []Message {
	posting, ok := e.Data.(*event.Posting)
	if !ok || e.Time.Time().Before(s.since) {
		return nil
	}
	posting = withinOneInvoice(posting)
	e.Data = posting
	var messages []Message
	amounts := stripeAmounts(posting)
	for i, line := range posting.Lines {
		m := Message{ID: line.ID + itemSuffix, LineID: line.ID, Event: e, Value: amounts[i].String()}
		// Stripe has no price for a term, a grant or a discount. And as items, the lines that cancel each other reach one invoice.
		if !s.allItems(e) && line.Subkind == "" {
			m = s.metered(m, line, posting.Currency)
		}
		if m.Value != "0" {
			messages = append(messages, m)
		}
	}
	return messages
}

// metered returns what Meters and Amounts make of a line, given its invoice item. What no meter can
// carry stays an invoice item, and what is not to be sent has a value of 0.
func (s *stripeSink) metered(item Message, line event.Line, code string) Message {
	m := Message{ID: line.ID, LineID: line.ID, Event: item.Event, Meter: s.byCurrency[code], Value: minorUnits(line.Amount, code)}
	entered := line.Kind == event.Credit || line.Kind == event.Debit
	switch units := s.byLimit[line.Limit]; {
	case line.Limit != "" && units != "":
		m.Meter, m.Value = units, strconv.FormatInt(line.Units, 10)
		if line.Units < 0 {
			m.refusal = fmt.Sprintf("it takes %d units back, worth %s %s here, and Stripe bills a meter whose total is negative as 0; credit it by hand",
				-line.Units, line.Amount.Neg(), code)
		}
	case m.Meter != "":
		// Stripe floors each meter's total at 0. And where its minor unit is not ISO's, the meter may
		// have been priced at either.
		if line.Amount.Sign() < 0 || !hasISOMinorUnit(code) {
			return item
		}
	case len(s.byCurrency) > 0, len(s.byLimit) > 0 && entered:
		m.refusal = fmt.Sprintf("billing.stripe.amounts has no meter for this %s of %s %s; enter it by hand", line.Kind, line.Amount, code)
	default:
		m.Value = "0"
	}
	return m
}

// billedBy reports whether another message of the same event may have billed m's line in the other form.
func (s *stripeSink) billedBy(m Message, other books.Delivery) bool {
	if isItem(other.MessageID) == isItem(m.ID) || other.SentSince == 0 && other.State != books.Dismissed {
		return false
	}
	// Beside a meter event, a line that had none was billed in some other way, as by a subscription's price.
	return strings.TrimSuffix(other.MessageID, itemSuffix) == m.LineID || s.allItems(m.Event)
}

func (s *stripeSink) send(ctx context.Context, a attempt) result {
	if i := slices.IndexFunc(a.ofEvent, func(other books.Delivery) bool { return s.billedBy(a.Message, other) }); i >= 0 {
		return result{outcome: refused, detail: fmt.Sprintf("message %s, which is %s, may have billed it already; look in Stripe, then use `billing dismiss`",
			a.ofEvent[i].MessageID, a.ofEvent[i].State)}
	}
	if a.refusal != "" {
		return result{outcome: refused, detail: a.refusal}
	}
	// The history that a new sink reads may have been billed by hand. Only `invoice_items_since` says that it was not.
	if at := billedAt(a.Event); !s.allItems(a.Event) && a.now.Sub(at) > meterMaxAge {
		return result{outcome: refused, detail: fmt.Sprintf("it is dated %s, and Stripe's meters take nothing older than 35 days; invoice it by hand", at.Format(time.DateOnly))}
	}
	customer, err := s.customers.of(a.Event.Tenant())
	if err != nil {
		return result{outcome: failed, detail: err.Error()}
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	if isItem(a.ID) {
		return s.items.send(ctx, a.Message, customer, a.now)
	}
	return s.meters.send(ctx, a.Message, customer, a.now)
}

// stripeResult is the result of a call that writes.
func stripeResult(err error) result {
	if err == nil {
		return result{outcome: accepted}
	}
	answer, ok := errors.AsType[*stripe.Error](err)
	if !ok {
		return unanswered(err)
	}
	r := result{outcome: refused, detail: fmt.Sprintf("HTTP %d %s", answer.HTTPStatusCode, answer.Msg)}
	switch status := answer.HTTPStatusCode; {
	// Version 1 of the API has no code for this, only the words.
	case answer.Code == "duplicate_meter_event", strings.Contains(answer.Msg, "already exists with identifier"):
		return result{outcome: accepted}
	case status == http.StatusTooManyRequests:
		r.outcome = throttled
	case status == http.StatusUnauthorized, status == http.StatusForbidden, status == http.StatusConflict:
		r.outcome = failed
	case status >= http.StatusInternalServerError:
		r.outcome = unsure
	}
	return r
}
