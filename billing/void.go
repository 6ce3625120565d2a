package billing

import (
	"context"
	"maps"
	"slices"
	"strings"

	"quotaledger/internal/refusal"
	"quotaledger/internal/restate"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// maxVoidedIDs is how many ids one void may name.
const maxVoidedIDs = 4000

// Void asks for imported rows to be taken out: all those of some imports, or else a tenant's rows with certain ids.
type Void struct {
	// Imports are the imports' streams.
	Imports       []string
	Tenant        string
	IDs           []string
	Actor, Reason string
	DryRun        bool
}

// Void returns once the ledger shows the rows as void, and leaves the adjustments to the next close. A row that is
// void already is passed over, so after an error it may be run again. If an id is unknown, it writes nothing.
func (b *Biller) Void(ctx context.Context, v Void) (Correction, error) {
	change, err := b.NewChange(ctx)
	if err != nil {
		return Correction{}, err
	}
	done, write, err := change.AddVoid(ctx, v)
	if err != nil || v.DryRun {
		return done, err
	}
	return done, write()
}

// AddVoid ends a change with a void. It returns what the whole change does, and a function that writes the void alone.
func (c *Change) AddVoid(ctx context.Context, v Void) (done Correction, write func() error, err error) {
	if err := refusal.CheckActor(v.Actor, v.Reason); err != nil {
		return done, nil, err
	}
	if len(v.IDs) > maxVoidedIDs {
		return done, nil, invalid("ids", "there are %d ids, and the most is %d at a time", len(v.IDs), maxVoidedIDs)
	}
	v.Tenant = policy.Normalize(v.Tenant)
	scopes, rows, err := c.addVoids(ctx, v)
	if err != nil {
		return done, nil, err
	}
	unvoided := map[string]*restate.Scope{}
	for tenant, scope := range scopes {
		unvoided[tenant] = new(*scope)
		unvoided[tenant].Voiding = nil
	}
	if err := c.readPending(ctx, unvoided); err != nil {
		return done, nil, err
	}
	done, _, err = c.conclude(ctx, scopes)
	done.Rows = rows
	return done, func() error { return c.biller.writeVoids(ctx, v, scopes) }, err
}

func (b *Biller) writeVoids(ctx context.Context, v Void, scopes map[string]*restate.Scope) error {
	err := b.write(ctx, func(add func(*ledgerv1.Entry) error) error {
		return b.rowsOf(ctx, v, func(row *restate.Entry) error {
			if row.Voided {
				return nil
			}
			return add(restate.VoidOf(row, v.Actor, v.Reason))
		})
	})
	if err != nil {
		return err
	}
	for _, scope := range scopes {
		scope.Voiding = nil
	}
	return b.write(ctx, func(add func(*ledgerv1.Entry) error) error { return b.restateAll(ctx, scopes, add) })
}

func (b *Biller) rowsOf(ctx context.Context, v Void, visit func(*restate.Entry) error) error {
	if len(v.Imports) == 0 {
		return b.entries.Rows(ctx, restate.Rows{Tenant: v.Tenant, IDs: v.IDs}, visit)
	}
	for _, stream := range v.Imports {
		if err := b.entries.Rows(ctx, restate.Rows{Stream: stream}, visit); err != nil {
			return err
		}
	}
	return nil
}

// addVoids adds the voids of the rows that have never been restated, and returns the hours of the others.
// rows counts all that are not yet void.
func (c *Change) addVoids(ctx context.Context, v Void) (scopes map[string]*restate.Scope, rows int, err error) {
	ids := map[string]bool{}
	for _, id := range v.IDs {
		ids[id] = true
	}
	picked := func(e *restate.Entry) bool {
		return e.Kind == restate.Import && (slices.Contains(v.Imports, e.ID.Stream) || ids[e.Reference])
	}
	unknown, found := maps.Clone(ids), false
	// Two imports that raced may each hold a copy of a row. One import never holds two, so the last one's need not be kept.
	copies := map[string]bool{}
	scopes = map[string]*restate.Scope{}
	err = c.biller.rowsOf(ctx, v, func(row *restate.Entry) error {
		found = true
		delete(unknown, row.Reference)
		if row.Restated {
			if scopes[row.Tenant] == nil {
				scopes[row.Tenant] = &restate.Scope{Tenant: row.Tenant, Hours: map[policy.Instant]bool{}, Actor: v.Actor, Reason: v.Reason, Voiding: picked}
			}
			scopes[row.Tenant].Hours[restate.HourOf(row.At)] = true
		}
		if row.Voided || copies[row.Name] {
			return nil
		}
		if rows++; len(v.Imports) == 0 || row.ID.Stream != v.Imports[len(v.Imports)-1] {
			copies[row.Name] = true
		}
		if row.Restated {
			return nil
		}
		return c.AddEntry(restate.VoidOf(row, v.Actor, v.Reason))
	})
	switch {
	case err != nil:
	case len(unknown) > 0:
		err = refusal.NotFound("tenant %q has no imported row with the id %q, nor an event, so nothing was voided; a CloudEvent's id is its source, a space and its id; "+
			"`grants` lists the lasting grants, which can be voided too, and an adjustment of usage corrects calls that an enforcer decided",
			v.Tenant, slices.Sorted(maps.Keys(unknown)))
	case !found:
		err = refusal.NotFound("the ledger has no rows of an import %q; `streams` lists the imports", strings.Join(v.Imports, ", "))
	}
	return scopes, rows, err
}
