package release

import (
	"context"
	"fmt"

	"quotaledger/policy"
)

// KeepPlans decides which tenants the release leaves on the plan of their own records, and returns its policy as
// it would be released now. Publish does so itself if nobody has, and reads both topics again for it.
func (p *Proposal) KeepPlans(history *policy.History, now policy.Instant) (*policy.Policy, error) {
	next, err := p.Policy()
	if err != nil {
		return nil, err
	}
	p.keptPlans = append([]string{}, history.PlansToKeep(next, p.proposed, max(p.Effective, now))...)
	return next.KeepingPlans(p.keptPlans), nil
}

func (l *Log) plansToKeep(ctx context.Context, p *Proposal, now policy.Instant) ([]string, error) {
	// The first release follows no record, and a verdict, which has no author, changes no tenant.
	if p.keptPlans != nil || p.Version == 1 || p.author == nil {
		return p.keptPlans, nil
	}
	next, err := p.Policy()
	if err != nil || len(policy.ImpliedRecords(nil, policy.Release{Policy: next})) == 0 {
		return nil, nil //nolint:nilerr // Whoever follows the log judges the policy.
	}
	history := policy.NewHistory(policy.PrivateKey{})
	follower, err := l.Follow(history, FollowerOptions{NoAuthors: true})
	if err != nil {
		return nil, err
	}
	defer follower.Close()
	// A history that is incomplete must not stop the release that would mend it.
	if err := follower.catchUp(ctx, catchUpTimeout); err != nil {
		return nil, fmt.Errorf("read the tenants' plans: %w", err)
	}
	return history.PlansToKeep(next, p.proposed, max(p.Effective, now)), nil
}
