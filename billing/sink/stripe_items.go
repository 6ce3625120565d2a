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

	"github.com/stripe/stripe-go/v85"

	"quotaledger/billing/internal/wording"
	"quotaledger/ledger/event"
)

const (
	// itemSuffix follows a line's id in the id of its invoice item, and a meter event has none. So no
	// change of config or of release can repeat in one form what was tried in the other.
	itemSuffix = ".item"
	// lineKey is the key of an invoice item's metadata that holds its line's id.
	lineKey = "quotaledger_line_id"
	// maxLines leaves room for adjustments and subscriptions among the 250 items that an invoice can have.
	// A redelivery must find the same messages, so it must never change.
	maxLines = 200
)

func isItem(messageID string) bool { return strings.HasSuffix(messageID, itemSuffix) }

// withinOneInvoice returns a posting as Stripe gets it. If it has too many lines, the first term of each limit
// stands for them all, so that no invoice has the usage without what covered it.
func withinOneInvoice(posting *event.Posting) *event.Posting {
	if len(posting.Lines) <= maxLines {
		return posting
	}
	shorter, firstTerms := *posting, map[string]int{}
	shorter.Lines = nil
	for _, line := range posting.Lines {
		if line.Subkind == event.Term {
			if i, found := firstTerms[line.Limit]; found {
				shorter.Lines[i].Amount = shorter.Lines[i].Amount.Add(line.Amount)
				continue
			}
			firstTerms[line.Limit] = len(shorter.Lines)
			line.Reference, line.Price, line.Units = "all terms", "their prices", 0
		}
		shorter.Lines = append(shorter.Lines, line)
	}
	return &shorter
}

// stripeItems makes invoice items, which wait for the customer's next invoice.
type stripeItems struct{ client *stripe.Client }

// send makes a line's invoice item unless the customer has it. The look-up stops a repeat of any age,
// and the idempotency key, which Stripe keeps for a day, one that overlaps the first call.
func (s stripeItems) send(ctx context.Context, m Message, customer string, now time.Time) result {
	posting := m.Event.Data.(*event.Posting)
	amount, err := strconv.ParseInt(m.Value, 10, 64)
	if err != nil {
		return result{outcome: refused, detail: "the amount is too large for Stripe; invoice it by hand"}
	}
	if _, known := stripeUnitOf(posting.Currency); !known {
		return result{outcome: refused, detail: fmt.Sprintf("Stripe documents no minor unit for %s; invoice it by hand", posting.Currency)}
	}
	// No item is made before its period ends. The weeks before that allow for a close that came early.
	earliest := min(posting.PeriodStart.Time().Unix(), now.Unix()) - int64(meterMaxAge/time.Second)
	switch found, err := s.has(ctx, customer, m.LineID, earliest); {
	case err != nil:
		r := itemResult(err)
		if r.outcome == unsure {
			r.outcome = failed // Nothing was written.
		}
		return r
	case found:
		return result{outcome: accepted}
	}
	line := posting.Lines[slices.IndexFunc(posting.Lines, func(l event.Line) bool { return l.ID == m.LineID })]
	_, err = s.client.V1InvoiceItems.Create(ctx, &stripe.InvoiceItemCreateParams{
		Params:   stripe.Params{IdempotencyKey: &m.ID},
		Customer: &customer, Amount: &amount, Currency: new(strings.ToLower(posting.Currency)), Description: new(describe(line)),
		// Stripe's period includes its end.
		Period:   &stripe.InvoiceItemCreatePeriodParams{Start: new(posting.PeriodStart.Time().Unix()), End: new(posting.PeriodEnd.Time().Unix() - 1)},
		Metadata: map[string]string{lineKey: m.LineID},
	})
	return itemResult(err)
}

// has looks for a line among a customer's invoice items, invoiced or not, from a Unix time on.
func (s stripeItems) has(ctx context.Context, customer, lineID string, earliest int64) (bool, error) {
	params := &stripe.InvoiceItemListParams{
		ListParams: stripe.ListParams{Limit: new(int64(100))},
		Customer:   &customer, CreatedRange: &stripe.RangeQueryParams{GreaterThanOrEqual: earliest},
	}
	for item, err := range s.client.V1InvoiceItems.List(ctx, params).All(ctx) {
		if err != nil || item.Metadata[lineKey] == lineID {
			return err == nil, err
		}
	}
	return false, nil
}

// probe returns an error unless the key can read invoice items, as one that may write them can.
func (s stripeItems) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	return s.client.V1InvoiceItems.List(ctx, &stripe.InvoiceItemListParams{ListParams: stripe.ListParams{Limit: new(int64(1))}}).Err()
}

// itemResult does not wait out the retries for a key that was made for meter events alone.
func itemResult(err error) result {
	if answer, ok := errors.AsType[*stripe.Error](err); ok && answer.HTTPStatusCode == http.StatusForbidden {
		return result{outcome: refused, detail: "the key may not write invoice items; let it, then use `billing redeliver`. HTTP 403 " + answer.Msg}
	}
	return stripeResult(err)
}

// describe returns the words that a customer reads on the invoice.
func describe(line event.Line) string {
	text := fmt.Sprintf("%s %s", cmp.Or(line.Limit, line.Plan), line.Kind)
	switch {
	case line.Subkind != "":
		text = wording.Of(line)
	case line.Kind == event.Credit || line.Kind == event.Debit:
		text = fmt.Sprintf("%s %s", line.Kind, line.Reference)
	case line.Limit != "":
		text += fmt.Sprintf(", units: %d", line.Units)
	case line.Kind == event.Fee:
		text += fmt.Sprintf(", days: %d", line.Units)
	}
	if line.Adjusts != "" {
		return "adjustment: " + text
	}
	return text
}
