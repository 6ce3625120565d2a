package restate

import (
	"context"
	"maps"
	"slices"
	"strings"

	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// correctingBasis marks a settlement that corrects a call. Migration 028 has the same number. No history gives this
// digest, so the entry is always matched again, and a biller restates its hour if its writer did not.
const correctingBasis = 1

func (e *Entry) corrects() bool { return e.Kind == Settlement && e.Digest == correctingBasis }

// Resettlement corrects a reserved call's usage. It is a settlement with no charges, dated before the call's other
// settlements. Only the earliest of those counts, so restating its hour moves each quota to the real usage.
type Resettlement struct {
	Call *Entry
	At   policy.Instant
	// Usage has every meter, and not only those that change.
	Usage         map[string]int64
	Actor, Reason string
}

// name is the one that the call's ticket gives to its settlements.
func (r Resettlement) name() string {
	name, keyed := strings.CutPrefix(r.Call.Name, string(ledger.ByKey)+":")
	if !keyed {
		name = r.Call.ID.String()
	}
	return ledger.NamedTally(ledger.ByTicket, name, 0).GetName()
}

// Entry returns it as the log takes it.
func (r Resettlement) Entry() *ledgerv1.Entry {
	body := &ledgerv1.Settlement{DecisionId: r.Call.ID.String(), Actor: r.Actor, Reason: r.Reason}
	for _, meter := range slices.Sorted(maps.Keys(r.Usage)) {
		body.Usage = append(body.Usage, &ledgerv1.Amount{Meter: meter, Units: r.Usage[meter]})
	}
	return &ledgerv1.Entry{
		TimeUs: int64(r.At), Tenant: r.Call.Tenant, Region: r.Call.Region, Name: r.name(), Basis: correctingBasis,
		Body: &ledgerv1.Entry_Settlement{Settlement: body},
	}
}

// AddedTo returns a ledger whose Entries are as they would be once it is recorded. Their span must hold its time.
func (r Resettlement) AddedTo(l Ledger) Ledger { return resettled{l, r} }

type resettled struct {
	Ledger
	Resettlement
}

func (r resettled) Entries(ctx context.Context, tenant string, span policy.Window, visit func(*Entry) error) error {
	// It has no id yet, so a refusal names its call.
	added := &Entry{
		ID: r.Call.ID, At: r.At, Kind: Settlement, Tenant: tenant, Region: r.Call.Region, Name: r.name(), Basis: policy.Basis{Digest: correctingBasis},
		Meters: slices.Sorted(maps.Keys(r.Usage)), Repeated: true, Settled: r.Call,
	}
	for _, meter := range added.Meters {
		added.Units = append(added.Units, r.Usage[meter])
	}
	visited := false
	err := r.Ledger.Entries(ctx, tenant, span, func(e *Entry) error {
		if !visited && e.At > added.At {
			visited = true
			if err := visit(added); err != nil {
				return err
			}
		}
		e.Repeated = e.Repeated || e.Name == added.Name
		return visit(e)
	})
	if err != nil || visited {
		return err
	}
	return visit(added)
}
