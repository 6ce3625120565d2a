// Package controls is the Controls service. It checks an override, a budget, a block or a reset against the history, signs it,
// and appends it to the tenants topic. Only Kafka is needed for that, and for the reset of a quota Redis or ClickHouse too.
package controls

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quotaledger/internal/access"
	"quotaledger/internal/api/convert"
	"quotaledger/internal/balances"
	"quotaledger/internal/refusal"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/release"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// kafkaWait bounds each catch-up with the log, and each write to it.
const kafkaWait = 8 * time.Second

// mostInForce is for one tenant. The blocks for every tenant count as a tenant of their own.
var mostInForce = map[policy.ControlKind]int{policy.Override: 1000, policy.Budget: 1000, policy.Block: 10_000}

// Service implements quotaledgerv1.ControlsServer. It is safe for concurrent use.
type Service struct {
	quotaledgerv1.UnimplementedControlsServer

	// History is fed by Follower.
	History  *policy.History
	Follower *release.Follower
	Log      *release.Log
	// Key returns the key with the role tenants. Only a write that is no dry run calls it.
	Key func() (release.Key, error)
	// Ledger and Counters are nil where the config has none.
	Ledger   *clickhouse.Store
	Counters *counter.Redis
	Now      func() policy.Instant
	// NeedsSecondPerson returns what a quota's reset gives away, if that is more than one person may. It may be nil.
	NeedsSecondPerson func(*policy.History, policy.Control) (worth string)

	mu sync.Mutex
	// pending are the controls that are being written, so that writes side by side cannot pass mostInForce together.
	pending []*policy.Control
	// obeying holds the open streams that are known to obey controls, which spares reading their markers again. It is replaced whole.
	obeying map[string]bool
}

// request is what the requests for a new control share.
type request interface {
	GetId() string
	GetReason() string
	GetTenant() string
	GetDryRun() bool
}

// draft is a control on its way to the log, with what its maker is to be warned of.
type draft struct {
	policy.Control
	warnings []string
	// lasts is set if the expiry was given as a length of time.
	lasts time.Duration
}

func (d *draft) warn(format string, args ...any) {
	d.warnings = append(d.warnings, fmt.Sprintf(format, args...))
}

// recipe is what differs among the kinds of control.
type recipe struct {
	kind policy.ControlKind
	// repeats reports whether the request asks for a control that exists already.
	repeats func(policy.Control) bool
	// fill checks the rest of the request, and puts it in the draft.
	fill func(*draft) error
}

// create makes a control, unless the same one has its id. The actor and the reason of a repeat are not compared.
func (s *Service) create(ctx context.Context, r request, how recipe) (policy.Control, *quotaledgerv1.Outcome, error) {
	d, err := begin(ctx, r, how.kind)
	if err == nil {
		err = s.catchUp(ctx)
	}
	if err != nil {
		return policy.Control{}, nil, err
	}
	if earlier, found := s.History.Control(d.Tenant, d.Kind, d.ID); found {
		return s.repeat(ctx, r, how, earlier)
	}
	if err := s.complete(ctx, d, how); err != nil {
		return policy.Control{}, nil, err
	}
	done, err := s.makeRoom(&d.Control)
	if err != nil {
		return policy.Control{}, nil, err
	}
	defer done()
	outcome := &quotaledgerv1.Outcome{DryRun: r.GetDryRun(), Warnings: d.warnings}
	if r.GetDryRun() {
		return d.Control, outcome, nil
	}
	first, err := s.publish(ctx, d.Control)
	if err == nil && (first.At != d.At || !how.repeats(first)) {
		return s.repeat(ctx, r, how, first) // Another write of the id reached the log first.
	}
	return first, outcome, err
}

func begin(ctx context.Context, r request, kind policy.ControlKind) (d *draft, err error) {
	d = &draft{Control: policy.Control{Kind: kind, Actor: access.Actor(ctx), Reason: r.GetReason(), Expires: policy.Forever}}
	if d.Tenant, err = tenantOf(r.GetTenant(), kind == policy.Block); err != nil {
		return nil, err
	}
	if d.ID, err = convert.Name("id", r.GetId()); err != nil {
		return nil, err
	}
	if d.ID == "." || d.ID == ".." {
		return nil, convert.Invalid("id", "cannot be %q, which no URL could name", d.ID)
	}
	return d, cmp.Or(convert.Reason(d.Reason), policy.ValidateField("actor", d.Actor))
}

func tenantOf(text string, optional bool) (string, error) {
	if text == "" && optional {
		return "", nil
	}
	return convert.Name("tenant", text)
}

func (s *Service) checkTenant(tenant string) error {
	if err := balances.CheckTenant(s.History, tenant); err != nil && tenant != "" && len(s.History.Controls(tenant)) == 0 {
		return convert.Invalid("tenant", "%v", err)
	}
	return nil
}

// complete makes a draft ready to be signed.
func (s *Service) complete(ctx context.Context, d *draft, how recipe) error {
	d.At = s.Now()
	if err := s.checkTenant(d.Tenant); err != nil {
		return err
	}
	if err := how.fill(d); err != nil {
		return err
	}
	if err := s.checkObeyed(ctx, d); err != nil {
		return err
	}
	// It starts when it is signed, however long the stores have taken. What expires by then is left to do so.
	if now := s.Now(); d.lasts > 0 {
		d.At, d.Expires = now, now.Add(d.lasts)
	} else if now < d.Expires {
		d.At = now
	}
	return d.Validate()
}

func (s *Service) repeat(ctx context.Context, r request, how recipe, earlier policy.Control) (policy.Control, *quotaledgerv1.Outcome, error) {
	if !how.repeats(earlier) {
		by := fmt.Sprintf(" by %q", earlier.Actor)
		if _, own := access.OwnTenant(ctx); own {
			by = ""
		}
		return earlier, nil, status.Errorf(codes.AlreadyExists, "a different %s has the id %q, made%s at %s: give this one another id",
			earlier.Kind, earlier.ID, by, earlier.At)
	}
	outcome := &quotaledgerv1.Outcome{Repeat: true, DryRun: r.GetDryRun()}
	if state := statusOf(earlier, s.Now()); state != inForce {
		outcome.Warnings = []string{fmt.Sprintf("the %s is %s, and stays so; to make it again, "+refusal.AnotherID, earlier.Kind, state)}
	}
	return earlier, outcome, nil
}

// makeRoom refuses a control that its tenant has no room for, and otherwise holds its place until done is called.
func (s *Service) makeRoom(c *policy.Control) (done func(), err error) {
	most, bounded := mostInForce[c.Kind]
	if !bounded {
		return func() {}, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	others := map[string]bool{}
	count := func(other *policy.Control) {
		if other.Tenant == c.Tenant && other.Kind == c.Kind && other.ID != c.ID && !replaces(c, other) {
			others[other.ID] = true
		}
	}
	for _, other := range s.inForce(c.Tenant, c.Kind) {
		count(&other)
	}
	for _, other := range s.pending {
		count(other)
	}
	if len(others) >= most {
		return nil, convert.Invalid("tenant", "has %d %ss in force, which is the most; end one first", len(others), c.Kind)
	}
	s.pending = append(s.pending, c)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.pending = slices.DeleteFunc(s.pending, func(other *policy.Control) bool { return other == c })
	}, nil
}

func replaces(c, other *policy.Control) bool {
	return c.Kind != policy.Block && c.Limit == other.Limit && c.Subject == other.Subject
}

func (s *Service) inForce(tenant string, kind policy.ControlKind) []policy.Control {
	now := s.Now()
	return slices.DeleteFunc(s.History.Controls(tenant), func(c policy.Control) bool { return c.Kind != kind || statusOf(c, now) != inForce })
}

func (s *Service) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, kafkaWait)
	defer cancel()
	if err := s.Follower.CatchUp(ctx); err != nil {
		return fmt.Errorf("cannot read the tenants' records from Kafka: %w", err)
	}
	return nil
}

// publish appends a control or its end, and returns the control with that id as every reader of the log then has it.
func (s *Service) publish(ctx context.Context, c policy.Control) (policy.Control, error) {
	key, err := s.Key()
	if err != nil {
		return c, err
	}
	writing, cancel := context.WithTimeout(ctx, kafkaWait)
	defer cancel()
	if err = s.Log.PublishBatch(writing, key, release.TenantBatch{Controls: []policy.Control{c}, Signed: max(c.At, c.Ended)}); err == nil {
		err = s.catchUp(writing)
	}
	if err != nil {
		return c, fmt.Errorf("the %s %q is not known to be written, and repeating the request with that id is safe: %w", c.Kind, c.ID, err)
	}
	first, found := s.History.Control(c.Tenant, c.Kind, c.ID)
	if !found || c.Ended != 0 && first.Ended == 0 {
		return c, status.Errorf(codes.FailedPrecondition, "the %s was written, but its signature does not count; check keys.tenants against keys.trusted", c.Kind)
	}
	return first, nil
}
