// Package usagerow makes the entry of usage that no enforcer saw, whether a file's row or an event brought it,
// and tells whether the ledger has it already. It does no I/O.
package usagerow

import (
	"encoding/binary"
	"strings"
	"time"

	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// A time outside these bounds was misread, or comes from a wrong clock.
const (
	EarliestYear = 2000
	MaxAhead     = 5 * time.Minute
)

// Row is usage as an entry. Its charges have no tally until it is named.
type Row struct {
	Entry *ledgerv1.Entry
	// Content is the digest of all that the row says but its id.
	Content Digest
	// FormerID is the id that the first release gave the row, if that was another.
	FormerID string
}

// New charges a request to every quota of its match.
func New(id string, at policy.Instant, request *policy.Request, match *policy.Match) Row {
	imported := &ledgerv1.ImportedUsage{
		Id: id, App: match.App, Endpoint: match.Endpoint, Method: strings.ToUpper(request.Method), Plan: match.Plan, PolicyVersion: match.Version,
	}
	for _, a := range match.Attributes {
		imported.Attributes = append(imported.Attributes, &ledgerv1.Attribute{Key: a.Key, Value: a.Value})
	}
	for _, amount := range match.Usage {
		if amount.Units > 0 {
			imported.Usage = append(imported.Usage, &ledgerv1.Amount{Meter: amount.Meter, Units: amount.Units})
		}
	}
	entry := &ledgerv1.Entry{TimeUs: int64(at), Tenant: match.Tenant, Basis: match.Basis, Body: &ledgerv1.Entry_Imported{Imported: imported}}
	for _, applied := range match.Limits {
		if limit := applied.Limit; limit.Kind == policy.Quota && (applied.Units > 0 || len(applied.Priced) > 0) {
			account := ledger.Account{Tenant: applied.Tenant, Limit: limit.Name, Subject: applied.Subject, Shadow: limit.Mode == policy.Shadow}
			charge := ledger.NewCharge(ledger.AccountWindow{Account: account, Window: applied.Window}, applied.Day, limit.Meter, applied.Terms)
			charge.Units, charge.Priced = applied.Units, ledger.PricedOf(applied.Priced)
			entry.Charges = append(entry.Charges, charge)
		}
	}
	r := Row{Entry: entry}
	r.Content = contentOf(r, match)
	// A row of the first release has 0.
	imported.Content = binary.BigEndian.Uint64(r.Content[:]) | 1
	return r
}

// Tenant is normalized.
func (r Row) Tenant() string { return r.Entry.GetTenant() }

// ID is empty for a file's row that has none, until the importer gives it one.
func (r Row) ID() string { return r.Entry.GetImported().GetId() }

// TraceID is the request's id in a gateway's log.
func (r Row) TraceID() string { return r.Entry.GetImported().GetTraceId() }

// At is when the usage happened.
func (r Row) At() policy.Instant { return policy.Instant(r.Entry.GetTimeUs()) }

// Line is where in its file the row starts, and 0 for an event.
func (r Row) Line() int { return int(r.Entry.GetImported().GetLine()) } //nolint:gosec // It was an int.

// Amounts has at least one element: a row of no units counts none of a meter with no name.
func (r Row) Amounts() []*ledgerv1.Amount {
	if usage := r.Entry.GetImported().GetUsage(); len(usage) > 0 {
		return usage
	}
	return []*ledgerv1.Amount{{}}
}
