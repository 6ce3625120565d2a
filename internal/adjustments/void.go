package adjustments

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"quotaledger/billing"
	"quotaledger/internal/api/convert"
	"quotaledger/internal/grants"
	"quotaledger/internal/refusal"
	"quotaledger/internal/restate"
	"quotaledger/internal/tables"
	"quotaledger/policy"
	"quotaledger/reconcile/importer"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const (
	maxVoidedIDs     = 4000
	maxVoidedImports = 100
)

// Void implements the RPC.
func (s *Service) Void(ctx context.Context, r *quotaledgerv1.VoidRequest) (*quotaledgerv1.Correction, error) {
	return s.correct(ctx, func() (write, error) { return s.readVoid(r) })
}

func (s *Service) readVoid(asked *quotaledgerv1.VoidRequest) (w write, err error) {
	w = write{kind: void, id: asked.GetId(), reason: asked.GetReason(), dryRun: asked.GetDryRun()}
	r := proto.CloneOf(asked)
	r.Ids, r.Imports = slices.Compact(slices.Sorted(slices.Values(r.GetIds()))), slices.Compact(slices.Sorted(slices.Values(r.GetImports())))
	field, names, most := "imports", r.GetImports(), maxVoidedImports
	if len(names) == 0 {
		field, names, most = "ids", r.GetIds(), maxVoidedIDs
		if w.tenant, err = convert.Name("tenant", r.GetTenant()); err != nil {
			return w, err
		}
	}
	switch {
	case field == "imports" && (r.GetTenant() != "" || len(r.GetIds()) > 0):
		return w, convert.Invalid(field, "are voided whole, so they take no tenant and no ids")
	case len(names) == 0 || len(names) > most:
		return w, convert.Invalid(field, "there are %d, and a void takes from 1 to %d", len(names), most)
	case r.GetOnly() != "" && r.GetOnly() != "rows" && (r.GetOnly() != "grants" || field == "imports"):
		return w, convert.Invalid("only", "takes rows, or grants if no import is named")
	}
	for _, name := range names {
		if _, err := convert.Name(field, name); err != nil {
			return w, err
		}
	}
	w.request, w.digest = r, digestOf(void, field, names, r.GetOnly())
	w.make = func(ctx context.Context, a *attempt) (made, error) {
		if ofGrants, err := s.namesGrants(ctx, a.tenant, r); err != nil {
			return made{}, err
		} else if ofGrants {
			return s.voidGrants(ctx, a, r.GetIds())
		}
		return s.voidRows(ctx, a, r)
	}
	return w, nil
}

// namesGrants reports whether a void's ids are those of lasting grants. It refuses ids that imported rows have too.
func (s *Service) namesGrants(ctx context.Context, tenant string, r *quotaledgerv1.VoidRequest) (bool, error) {
	named := func(g policy.Grant) bool { return slices.Contains(r.GetIds(), g.ID) }
	if r.GetOnly() != "" || !slices.ContainsFunc(s.History.Grants(tenant), named) {
		return r.GetOnly() == "grants", nil
	}
	return true, tables.Restating(tables.Of(s.Store)).Rows(ctx, restate.Rows{Tenant: tenant, IDs: r.GetIds()}, func(row *restate.Entry) error {
		return convert.Invalid("only", "these ids name a grant, and %q names an imported row: void each kind apart, as grants or as rows", row.Reference)
	})
}

func (s *Service) voidGrants(ctx context.Context, a *attempt, ids []string) (made, error) {
	result := made{description: "a void of the grants " + listed(ids), enforce: backdated(a.tenant)}
	done, err := s.grants().Void(ctx, grants.Void{
		Tenant: a.tenant, IDs: ids, Actor: a.actor, Reason: a.reason,
		Admit: func(done grants.Done) (bool, error) {
			return a.admit(ctx, result.description, gift{effects: done.Effects, credits: done.Credits})
		},
	})
	for _, g := range done.Grants {
		result.notes = append(result.notes, fmt.Sprintf("%q is %s.", g.ID, grants.Describe(g)))
	}
	result.notes = append(result.notes, a.tally("Grants", len(done.Grants), "The grants were void already."))
	result.outcome = convert.Outcome(done.Effects, done.Credits)
	result.outcome.Warnings = done.Warnings
	return result, err
}

func (s *Service) voidRows(ctx context.Context, a *attempt, r *quotaledgerv1.VoidRequest) (_ made, err error) {
	result := made{description: "a void of the rows " + listed(r.GetIds()), enforce: backdated(a.tenant)}
	v := billing.Void{Tenant: a.tenant, IDs: r.GetIds(), Actor: a.actor, Reason: a.reason}
	var warnings []string
	if len(r.GetImports()) > 0 {
		result.description = "a void of the imports " + listed(r.GetImports())
		if v.Imports, warnings, err = importer.WholeImports(ctx, s.Store, r.GetImports()); err != nil {
			return made{}, err
		}
	}
	change, err := s.Biller.NewChange(ctx)
	if err != nil {
		return made{}, err
	}
	done, write, err := change.AddVoid(ctx, v)
	if err != nil {
		return made{}, s.explainIDs(ctx, v, err)
	}
	admitted, err := a.admit(ctx, result.description, gift{effects: done.Effects, credits: done.Credits, room: done.Room})
	if admitted {
		err = write()
	}
	result.notes = []string{a.tally("Rows", done.Rows, "The rows were void already.")}
	result.outcome = convert.Outcome(done.Effects, done.Credits)
	result.outcome.Warnings = append(warnings, done.Warnings...)
	return result, err
}

// tally says how many things a void took out, or would.
func (a *attempt) tally(things string, count int, none string) string {
	switch {
	case count == 0:
		return none
	case a.dryRun || a.worth != "":
		return fmt.Sprintf("%s to void: %d.", things, count)
	}
	return fmt.Sprintf("%s voided: %d.", things, count)
}

// explainIDs adds to a void's unknown ids what the first of them names that cannot be voided.
func (s *Service) explainIDs(ctx context.Context, v billing.Void, failure error) error {
	const most = 10
	for i := 0; status.Code(failure) == codes.NotFound && i < min(len(v.IDs), most); i++ {
		if what := s.grants().Unvoidable(ctx, v.Tenant, v.IDs[i]); what != "" {
			return refusal.NotFound("%w\n%s", failure, what)
		}
	}
	return failure
}
