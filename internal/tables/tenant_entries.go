package tables

import (
	"context"
	"strconv"
	"strings"
	"time"

	"quotaledger/internal/tables/chsql"
	"quotaledger/policy"
)

const (
	// tenantEntryColumns are those of `tenant_entries`. They have the same names in `entries`.
	tenantEntryColumns = `tenant, time, stream, seq, kind, name, reference, reason, repeat, ambiguous, basis, policy_version,
		app, endpoint, method, attribute_keys, attribute_values, usage_meters, usage_units,
		charged_meters, charged_units, charged_version, charged_day, charged_until`
	// copyReader names the copy's bookmarks. Their version is the time at which a copy began.
	copyReader = "copy entries by tenant"
	// maxUncopiedHours bounds the list of hours in a query's text.
	maxUncopiedHours = 500
)

// CopyByTenant adds the new rows of `entries` to `tenant_entries`. It changes no answer, only what a usage history costs.
// It does nothing if another process is at it, or began a copy within the pause.
func (t Tables) CopyByTenant(ctx context.Context, pause time.Duration) error {
	now, err := t.db.Now(ctx)
	if err != nil {
		return err
	}
	last, err := t.db.LoadBookmark(ctx, copyReader, now, 0)
	if err != nil || last.Cursor > chsql.CursorAfter(now.Add(-pause), chsql.PollOverlap) {
		return err
	}
	since, next, err := t.db.Resume(ctx, last, chsql.PollOverlap)
	if err != nil {
		return err
	}
	where := `tenant != '' AND ` + mayCharge
	// The first copy also takes the rows that have no stamp.
	if since != 0 {
		where += ` AND ` + chsql.NewSince(since)
	}
	ran, err := t.db.InsertSelectAlone(ctx, copyReader,
		`INSERT INTO tenant_entries (`+tenantEntryColumns+`) SELECT `+tenantEntryColumns+` FROM entries WHERE `+where+` SETTINGS max_threads = 1`)
	if !ran {
		return err
	}
	return t.db.SaveBookmark(ctx, copyReader, now, next)
}

// tenantEntries writes queries of one tenant's entries, whose name is $1. Each hour comes from `tenant_entries` if that
// has all of it, and otherwise from `entries`.
type tenantEntries struct {
	// uncopied is the condition that a row's hour comes from `entries`, or else never or always.
	uncopied string
}

const (
	never  = "false"
	always = "true"
)

func (t Tables) tenantEntries(ctx context.Context, tenant string) (tenantEntries, error) {
	now, err := t.db.Now(ctx)
	if err != nil {
		return tenantEntries{}, err
	}
	last, err := t.db.LoadBookmark(ctx, copyReader, now, 0)
	if err != nil {
		return tenantEntries{}, err
	}
	since, _, err := t.db.Resume(ctx, last, chsql.PollOverlap)
	if err != nil || since == 0 {
		return tenantEntries{always}, err
	}
	hours, err := chsql.All(ctx, t.db, "look for a tenant's new entries", `
		SELECT DISTINCT toString(toUnixTimestamp(toStartOfHour(time))) FROM entries
		WHERE tenant = $1 AND `+chsql.NewSince(since)+` LIMIT `+strconv.Itoa(maxUncopiedHours),
		[]any{tenant}, intoName)
	switch len(hours) {
	case 0:
		return tenantEntries{never}, err
	case maxUncopiedHours:
		return tenantEntries{always}, nil
	}
	return tenantEntries{`toStartOfHour(time) IN (` + strings.Join(hours, ", ") + `)`}, nil
}

// once returns a subquery that has each of the entries that meet a condition once.
func (e tenantEntries) once(where string) string { return e.subquery(" FINAL", where) }

// atLeastOnce is once for a reader that redeliveries do not mislead. Unlike that, it can use the skipping indexes.
func (e tenantEntries) atLeastOnce(where string) string { return e.subquery("", where) }

func (e tenantEntries) subquery(final, where string) string {
	var parts []string
	add := func(table, hours string) {
		parts = append(parts, `SELECT `+tenantEntryColumns+` FROM `+table+final+` WHERE tenant = $1 AND `+hours+` AND `+where)
	}
	if e.uncopied != always {
		add("tenant_entries", `NOT (`+e.uncopied+`)`)
	}
	if e.uncopied != never {
		add("entries", e.uncopied+` AND `+mayCharge)
	}
	return `(` + strings.Join(parts, ` UNION ALL `) + `)`
}

// dayLiteral writes a day as an expression.
func dayLiteral(d policy.Day) string { return `toDate32('` + d.String() + `')` }
