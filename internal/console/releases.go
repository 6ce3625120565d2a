package console

import (
	"context"
	"net/http"
	"slices"
	"strconv"

	"quotaledger/internal/trial"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

const (
	mostChanges = 500
	// mostPolicyBytes is as much of a policy as a page shows. `policy show` prints all of it.
	mostPolicyBytes = 256 << 10
)

func (c *console) coverage(ctx context.Context, now policy.Instant) (trial.Coverage, error) {
	return trial.ReadCoverage(ctx, c.Store, c.History.Version(now), now)
}

// readReleases returns every release with its state, oldest first. Only the version named keeps its policy.
func (c *console) readReleases(v *visit, withPolicy uint32) ([]trial.Stated, error) {
	var all []*release.Release
	_, err := c.Releases.Walk(v.ctx, func(r *release.Release) {
		if r.Version != withPolicy {
			r = trial.WithoutPolicy(r)
		}
		all = append(all, r)
	}, nil)
	return trial.States(all, v.now), err
}

type releasesPage struct {
	listing[trial.Stated]
	// Coverage is nil while ClickHouse is away, which must not keep anyone from rolling back.
	Coverage *trial.Coverage
	Latest   *trial.Stated
	Running  *tried
	// Refusal says why this visitor has no rollback button.
	Refusal string
}

func (c *console) releases(v *visit) (p releasesPage, err error) {
	all, err := c.readReleases(v, 0)
	if err != nil || len(all) == 0 {
		return p, err
	}
	p.Refusal = c.whyNoRollback(v, all)
	slices.Reverse(all)
	p.listing, p.Latest, p.Running = pageAmong(v.mainList(), all), &all[0], trialOf(all[0])
	begun := all[slices.IndexFunc(all, func(r trial.Stated) bool { return r.State == trial.InForce || r.State == trial.OnTrial })]
	c.readOptional(v, func(ctx context.Context) {
		c.readFigures(ctx, p.Running)
		p.Coverage = c.coverageOf(ctx, v, begun.Version)
	})
	return p, nil
}

// coverageOf returns nil while ClickHouse is away.
func (c *console) coverageOf(ctx context.Context, v *visit, version uint32) *trial.Coverage {
	coverage, err := trial.ReadCoverage(ctx, c.Store, version, v.now)
	if err != nil {
		return nil
	}
	return &coverage
}

type releasePage struct {
	trial.Stated
	Tried *tried
	// Coverage is read only for the latest release, once that has begun.
	Coverage *trial.Coverage
	// Base is the version that was in force before it, or the canary that it rolled back. It is 0 for the first release.
	Base        uint32
	Changes     []policy.Change
	MoreChanges int
	// Warnings say which waiting changes the release brought forward or cancelled.
	Warnings     []string
	MoreWarnings int
	// Text is the policy, for those who may see prices.
	Text string
	Cut  bool
}

func (c *console) release(v *visit) (p releasePage, err error) {
	version, err := strconv.ParseUint(v.query.Get("version"), 10, 32)
	if err != nil {
		return p, badInput("A version is a number, from the list of releases.")
	}
	all, err := c.readReleases(v, uint32(version))
	if err != nil {
		return p, err
	}
	i := slices.IndexFunc(all, func(r trial.Stated) bool { return r.Version == uint32(version) })
	if i < 0 {
		return p, &problem{http.StatusNotFound, "There is no such release", "The list of releases has every version that the trusted keys signed."}
	}
	p.Stated, p.Tried = all[i], trialOf(all[i])
	if current := i == len(all)-1 && p.State != trial.Scheduled; current || p.Tried != nil {
		// This is deferred because it gives back the visit's permit, which must be held while the policies are compared.
		defer c.readOptional(v, func(ctx context.Context) {
			if c.readFigures(ctx, p.Tried); current {
				p.Coverage = c.coverageOf(ctx, v, p.Version)
			}
		})
	}
	money := v.caller.May("GET /console/periods")
	if money {
		p.Text, p.Cut = string(p.Document[:min(len(p.Document), mostPolicyBytes)]), len(p.Document) > mostPolicyBytes
	}
	replaced, err := c.replacedBy(v, p.Release, all[:i])
	if err != nil || len(replaced) == 0 {
		return p, err
	}
	next, err := p.Compile()
	if err != nil {
		return p, err
	}
	compared := policy.Compare(replaced, next)
	p.Base, p.Changes = compared.Base, compared.Changes[:min(len(compared.Changes), mostChanges)]
	p.Warnings = compared.Warnings[:min(len(compared.Warnings), mostChanges)]
	p.MoreChanges, p.MoreWarnings = len(compared.Changes)-len(p.Changes), len(compared.Warnings)-len(p.Warnings)
	if !money {
		p.Changes = shown(p.Changes, withoutPrices)
	}
	return p, nil
}

// replacedBy returns the policies that a release is compared with. The rollback of a canary has the live
// release's own policy, so it is compared with the canary, whose tenants it changes.
func (c *console) replacedBy(v *visit, r *release.Release, earlier []trial.Stated) ([]policy.Release, error) {
	if len(earlier) > 0 {
		if before := earlier[len(earlier)-1]; before.Stage() == release.Canary && r.Restores == before.RollbackTo {
			canary, err := c.Releases.Find(v.ctx, before.Version)
			if err != nil {
				return nil, err
			}
			compiled, err := canary.Compile()
			return []policy.Release{compiled}, err
		}
	}
	return c.Releases.Replaced(v.ctx, r.Version, r.Effective)
}
