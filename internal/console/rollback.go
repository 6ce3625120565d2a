package console

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"quotaledger/internal/trial"
	"quotaledger/ledger/release"
)

// whyNoRollback returns why the visitor may not roll the last of the releases back, or nothing.
func (c *console) whyNoRollback(v *visit, releases []trial.Stated) string {
	latest := releases[len(releases)-1]
	target := slices.IndexFunc(releases, func(r trial.Stated) bool { return r.Version == latest.RollbackTo })
	switch {
	case target < 0:
		return "There is no earlier release to go back to."
	case trial.WentBack(latest.Release):
		return "The latest release went back already. To undo that, or to go further, see `quotaledger policy rollback --help`."
	case trial.Waits(releases[target].Release, v.now):
		return fmt.Sprintf("The return that was approved is to release %d, which has never been in force. "+
			"Going back to the one that was needs an approval: run `quotaledger policy rollback --out FILE`.", latest.RollbackTo)
	case slices.ContainsFunc(releases[target+1:], func(r trial.Stated) bool { return r.Trial == nil && r.State == trial.Superseded }):
		return fmt.Sprintf("The return that was approved is to release %d, but a scheduled release took its place before the latest was published. "+
			"Going back to that one needs an approval: run `quotaledger policy rollback --out FILE`.", latest.RollbackTo)
	case !v.caller.May("POST /console/rollback"):
		return "Only an operator can roll back."
	case c.Key == nil:
		return "This console has no key to sign a rollback with. Set `keys.author`, or run `quotaledger policy rollback`."
	}
	return ""
}

// rollback does what `policy rollback` does with one key, so it can bring back only the version
// whose return was approved with the latest release.
func (c *console) rollback(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	c.serve(w, r, c.logPermits, pageWait, func(v *visit) error {
		if r.ParseForm() != nil {
			return badInput("The form is longer than %d bytes.", maxFormBytes)
		}
		seen, reason := r.PostForm.Get("latest"), cmp.Or(strings.TrimSpace(r.PostForm.Get("reason")), "rollback")
		failure := c.rollBack(v, seen, fmt.Sprintf("%s (by %s, in the console)", reason, v.caller.Name))
		if _, made := errors.AsType[seeOther](failure); made {
			return failure
		}
		// An earlier click, or a colleague's, may have done it, even while this one was under way.
		releases, err := c.readReleases(v, 0)
		for _, was := range releases {
			if err == nil && fmt.Sprint(was.Version) == seen && was.UndoneBy != 0 {
				return seeOther(link("release", "version", was.UndoneBy))
			}
		}
		return failure
	})
}

// rollBack undoes the release that the visitor saw as the latest, and no other. It returns a seeOther if it did.
func (c *console) rollBack(v *visit, seen, reason string) error {
	refused := func(cause string) error { return &problem{http.StatusConflict, "The rollback was not made", cause} }
	const overtaken = "Another release was published after that page was drawn. Look at the releases again."
	releases, err := c.readReleases(v, 0)
	if err != nil {
		return err
	}
	if len(releases) == 0 || fmt.Sprint(releases[len(releases)-1].Version) != seen {
		return refused(overtaken)
	}
	if why := c.whyNoRollback(v, releases); why != "" {
		return refused(why)
	}
	proposal, _, err := c.Releases.ProposeRollback(v.ctx, 0, reason, *c.Key, v.now)
	if err != nil {
		return refused(err.Error() + ".")
	}
	if fmt.Sprint(proposal.Version-1) != seen {
		return refused(overtaken)
	}
	if err := c.lint(v, proposal); err != nil {
		return refused(err.Error() + ".")
	}
	published, err := c.Releases.Publish(v.ctx, proposal, v.now)
	if errors.Is(err, release.ErrConflict) {
		return refused(overtaken)
	} else if err != nil {
		return &problem{http.StatusServiceUnavailable, "The rollback was not confirmed", err.Error() + "."}
	}
	c.Log.Info("rolled back", "version", published.Version, "restores", published.Restores, "actor", v.caller.Name)
	return seeOther(link("release", "version", published.Version))
}

// lint refuses a policy that lacks a plan which tenants have moved to since.
func (c *console) lint(v *visit, proposal *release.Proposal) error {
	if err := c.Follower.CatchUp(v.ctx); err != nil {
		return err
	}
	earlier, err := proposal.KeepPlans(c.History, v.now)
	if err != nil {
		return err
	}
	for _, finding := range c.History.LintRelease(earlier, v.now) {
		if finding.Blocks {
			return errors.New(finding.String())
		}
	}
	return nil
}
