package adjustments

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"quotaledger/billing"
	"quotaledger/internal/api/convert"
	"quotaledger/ledger/release"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// Restate implements the RPC.
func (s *Service) Restate(ctx context.Context, r *quotaledgerv1.RestateRequest) (*quotaledgerv1.Correction, error) {
	return s.correct(ctx, func() (write, error) { return s.readRestatement(r) })
}

func (s *Service) readRestatement(asked *quotaledgerv1.RestateRequest) (w write, err error) {
	w = write{kind: restatement, id: asked.GetId(), reason: asked.GetReason(), dryRun: asked.GetDryRun()}
	r := proto.CloneOf(asked)
	if !r.GetAll() {
		if w.tenant, err = convert.Name("tenant", r.GetTenant()); err != nil {
			return w, err
		}
	}
	switch {
	case r.GetAll() && r.GetTenant() != "":
		return w, convert.Invalid("all", "takes the place of a tenant")
	case r.GetFrom() == "" && (!r.GetAll() || r.GetRelease() != 0):
		return w, convert.Invalid("from", "is missing; only a restatement of all tenants with no release may leave it out")
	}
	var span policy.Window
	calendar := convert.CalendarOf(s.History, w.tenant, s.now())
	if span.Start, err = calendar.Time("from", r.GetFrom(), 0); err != nil {
		return w, err
	}
	if span.End, err = calendar.Time("to", r.GetTo(), 0); err != nil {
		return w, err
	}
	r.From, r.To = convert.Exactly(span.Start), convert.Exactly(span.End)
	w.request, w.digest = r, digestOf(restatement, span.Start, span.End, int64(r.GetRelease()))
	w.make = func(ctx context.Context, a *attempt) (made, error) {
		result, err := s.restate(ctx, a, span, r.GetRelease())
		if r.GetAll() && r.GetRelease() != 0 && (lacksZone(asked.GetFrom()) || lacksZone(asked.GetTo())) {
			result.outcome.Warnings = append(result.outcome.Warnings, "a time without a zone is UTC for all tenants, so in other zones the corrected prices "+
				"start or end within a day; restate such a tenant by name to use its own midnight")
		}
		return result, err
	}
	return w, nil
}

// lacksZone reports whether a time depends on the zone in which it is read.
func lacksZone(text string) bool {
	here, _ := convert.Calendar{Zone: time.UTC}.Time("", text, 0)
	there, _ := convert.Calendar{Zone: time.FixedZone("", 3600)}.Time("", text, 0)
	return here != there
}

func (s *Service) restate(ctx context.Context, a *attempt, span policy.Window, version uint32) (made, error) {
	result := made{description: describeRestatement(a.tenant, span, version), enforce: backdated(a.tenant)}
	done, err := s.Biller.Restate(ctx, billing.Restatement{
		Tenant: a.tenant, Span: span, Actor: a.actor, Reason: a.reason, Region: s.Region, Release: version,
		Publish: func(ctx context.Context, corrections ...policy.PriceCorrection) error {
			return s.publish(ctx, release.TenantBatch{Corrections: corrections, Signed: s.now(), Actor: a.actor})
		},
		Admit: func(done billing.Correction) (bool, error) {
			return a.admit(ctx, result.description, gift{effects: done.Effects, credits: done.Credits, room: done.Room})
		},
	})
	if version != 0 {
		result.notes = []string{fmt.Sprintf("Release %d governs from %s to %s.", version, done.Span.Start, done.Span.End)}
	}
	switch {
	case a.dryRun || a.worth != "":
	case done.Entries == 0 && len(done.Effects) == 0:
		result.notes = append(result.notes, "No usage had to be restated.")
	default:
		result.notes = append(result.notes, "Restated.")
	}
	result.outcome = convert.Outcome(done.Effects, done.Credits)
	result.outcome.Warnings = done.Warnings
	return result, err
}

func describeRestatement(tenant string, span policy.Window, version uint32) string {
	text := "a restatement"
	if tenant == "" {
		text += " of all tenants"
	}
	if span.Start != 0 {
		text += " from " + span.Start.String()
	}
	if span.End != 0 {
		text += " to " + span.End.String()
	}
	if version != 0 {
		text += fmt.Sprintf(" under release %d", version)
	}
	return text
}
