package importer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"quotaledger/internal/tables"
	"quotaledger/internal/usagerow"
	"quotaledger/policy"
)

// oddRows counts the rows that share a warning.
type oddRows struct{ count, firstLine int }

func (o *oddRows) add(line int) {
	if o.count++; o.count == 1 {
		o.firstLine = line
	}
}

type oddUnits struct {
	oddRows
	units int64
	// attributes are those of the first row that may be shown, each as KEY=VALUE.
	attributes []string
}

type unitsByMeter map[string]*oddUnits

func (u unitsByMeter) add(meter string, line int, units int64) {
	if u[meter] == nil {
		u[meter] = &oddUnits{}
	}
	u[meter].add(line)
	u[meter].units += units
}

// oddities is what the rows of a file have given cause to warn of.
type oddities struct {
	// unitless rows lack units, which matters only if hasUnits says that another row gave them.
	unitless oddRows
	hasUnits bool
	// respelled rows have a tenant or meter in other letter case.
	respelled oddRows
	// uncharged rows match no quota.
	uncharged oddRows
	// free has, by meter, the rows that match none of their plan's priced quotas of it.
	free unitsByMeter
	// unpriced has, by meter, the rows that no term of a money meter prices.
	unpriced unitsByMeter
	// partial rows have one meter, under a term that reads another too.
	partial oddRows
	// differing rows reuse an id with another time or amount, and redescribed ones with other fields or attributes.
	differing, redescribed oddRows
	// voided rows were imported before, and taken out. The first came from the stream voidedFrom.
	voided      oddRows
	firstVoided tables.ImportedRow
	voidedFrom  string
	// readBy lists the imports of the same file that the new rows may repeat.
	readBy []string
	// unanswered calls of an access log have no status, and planless ones a tenant with no plan.
	unanswered, planless oddRows
	firstPlanless        string
	// miscounted calls have a count from the upstream that cannot be read.
	miscounted oddRows
	// hasTenant and hasDecision say that some call of an access log named one.
	hasTenant, hasDecision bool
	// matched says of a log's tenants whether a request id found a decision. The unmatched have decisions, and none was found.
	matched   map[string]bool
	unmatched []string
}

// noteNew notes what is odd about a row that is to be imported.
func (j *job) noteNew(r usagerow.Row) {
	if j.AccessLog && !j.matched[r.Tenant()] {
		j.matched[r.Tenant()] = false
	}
	charges, imported := r.Entry.GetCharges(), r.Entry.GetImported()
	if len(charges) == 0 {
		if r.Amounts()[0].GetUnits() > 0 {
			j.uncharged.add(r.Line())
		}
		return
	}
	limits := r.Limits(j.History)
	for _, amount := range imported.GetUsage() {
		if meter := amount.GetMeter(); usagerow.IsUnpriced(meter, charges) {
			j.unpriced.add(meter, r.Line(), amount.GetUnits())
			if rows := j.unpriced[meter]; rows.count == 1 {
				rows.attributes = j.publicAttributes(r)
			}
		} else if usagerow.MissesItsPrice(meter, limits, charges) {
			j.free.add(meter, r.Line(), amount.GetUnits())
		}
	}
}

// publicAttributes leaves out those that were private at the row's time, or are in the latest release.
func (j *job) publicAttributes(r usagerow.Row) (public []string) {
	for _, a := range r.Entry.GetImported().GetAttributes() {
		if !usagerow.IsPrivate(j.History, a.GetKey(), policy.Instant(r.Entry.GetTimeUs())) && !usagerow.IsPrivate(j.History, a.GetKey(), j.History.Latest().Effective) {
			public = append(public, a.GetKey()+"="+a.GetValue())
		}
	}
	return public
}

// needsOtherMeters reports whether a quota's term for one of a call's meters depends on another.
func needsOtherMeters(m *policy.Match, meter string) bool {
	return slices.ContainsFunc(m.Limits, func(l policy.Applied) bool {
		return l.Limit.Kind == policy.Quota && l.Formula != nil && slices.ContainsFunc(l.Formula.Addends, func(a *policy.Addend) bool {
			return a.Meter == meter && (a.Less != nil || slices.ContainsFunc(a.When, func(r policy.Range) bool { return r.Meter != meter }))
		})
	})
}

// warnings is called once every row has been read and compared.
func (j *job) warnings() []string {
	var warnings []string
	for _, text := range j.fileWarnings() {
		warnings = append(warnings, j.name+": "+text)
	}
	warn := func(rows oddRows, what string, remedy ...string) {
		if rows.count == 0 {
			return
		}
		warning := fmt.Sprintf("%s:%d: %s this row", j.name, rows.firstLine, what)
		if rows.count > 1 {
			warning += fmt.Sprintf(" and %d more", rows.count-1)
		}
		warnings = append(warnings, strings.Join(append([]string{warning}, remedy...), "; "))
	}
	if j.hasUnits {
		warn(j.unitless, "units are missing, and count as 1, in")
	}
	warn(j.respelled, "a tenant or meter in other letter case was read as the known one in")
	warn(j.uncharged, "no quota counts")
	for _, meter := range slices.Sorted(maps.Keys(j.free)) {
		warn(j.free[meter].oddRows, fmt.Sprintf("%d units of %q are free, since none of the plan's priced quotas of that meter matches", j.free[meter].units, meter))
	}
	for _, meter := range slices.Sorted(maps.Keys(j.unpriced)) {
		rows, remedy := j.unpriced[meter], "they are kept and flagged, and `restate --release` charges them once a release has their price"
		if len(rows.attributes) > 0 {
			remedy = fmt.Sprintf("line %d has %q; %s", rows.firstLine, rows.attributes, remedy)
		}
		warn(rows.oddRows, fmt.Sprintf("%d units of %q are unpriced, since no term of the money meter applies to", rows.units, meter), remedy)
	}
	warn(j.partial, "a term's `less` or `when` reads another meter of the call, which counts as 0, in", "give each call one row, with --meter for each column")
	const toCorrect = "--replaces STREAM corrects an earlier import"
	warn(j.differing, "a known id comes with another time or amount, which was ignored, in", toCorrect)
	warn(j.redescribed, "a known id comes with other fields or attributes, which were ignored, in", toCorrect)
	warn(j.voided, "a void keeps out", fmt.Sprintf("--replaces %s puts this file in place of that import", cmp.Or(j.voidedFrom, "STREAM")))
	warn(j.miscounted, "a count that is not a whole number from 0 to 10^12 was read as absent in")
	warn(j.unanswered, "a call that has no status was skipped in")
	warn(j.planless, "a call whose tenant had no plan was skipped in", fmt.Sprintf("the first such tenant is %q", j.firstPlanless))
	return warnings
}

func (j *job) fileWarnings() (warnings []string) {
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	ignored := j.table.Ignored()
	if len(ignored) > 0 {
		warn("ignored the columns %q; --column FIELD=HEADER or --attribute reads one", ignored)
	}
	for _, header := range ignored {
		key := strings.Join(strings.Fields(strings.ToLower(header[strings.LastIndex(header, ".")+1:])), "_")
		if !slices.Contains(j.layout.attributes, key) && usagerow.Keeps(j.History, key) {
			warn("the policy reads the attribute %q, and these rows go without it; pass --attribute %q", key, key+"="+header)
		}
		if known := j.meters[key]; len(known) > 0 && !slices.Contains(j.layout.meters, known[0]) && !j.derivesFromTokens(known[0]) {
			warn("the policy has the meter %q, and these rows go without it; pass --meter %q", known[0], known[0]+"="+header)
		}
	}
	for _, stream := range j.readBy {
		warn("the import %s read this same file, so rows that other flags make new count twice; --replaces %[1]s puts this reading in its place", stream)
	}
	for _, key := range j.layout.attributes {
		if !usagerow.Keeps(j.History, key) {
			warn("the policy neither reads nor keeps the attribute %q, so it only tells rows apart", key)
		}
	}
	for _, meter := range j.layout.meters {
		counts := func(l *policy.Limit) bool { return l.Kind == policy.Quota && l.Counts(policy.Normalize(meter)) }
		if !slices.ContainsFunc(j.History.Latest().Policy.AllLimits(), counts) {
			warn("no quota of the policy counts the meter %q", meter)
		}
	}
	switch {
	case !j.AccessLog:
	case !j.hasTenant && j.result.Skipped > 0 && j.result.Known == 0:
		warn("no call names a tenant; pass --column tenant=HEADER or --set tenant=NAME")
	case !j.table.Has(decisionCell) && !j.table.Has(traceCell) && j.result.Imported > 0:
		warn("no call has a decision id or a request id, so one that an enforcer has charged would be charged again")
	case len(j.unmatched) > 0:
		warn("enforcers charged %q while this log ran, and no request id in it is one of those checks' trace_id, so their calls would be charged again",
			j.unmatched[:min(len(j.unmatched), maxBadRows)])
	}
	return warnings
}
