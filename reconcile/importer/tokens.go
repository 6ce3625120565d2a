package importer

import (
	"slices"

	"quotaledger/internal/usagerow"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
)

// tokenHeaders are the keys under which an access log has a call's token counts. The first of each is the meter's name.
var tokenHeaders = [][]string{
	{"input_tokens", "prompt_tokens"}, {"output_tokens", "completion_tokens"}, {"cached_tokens"}, {"cache_write_tokens"}, {"tokens"},
}

// modelAttribute is what the price of a token depends on.
const modelAttribute = "model"

// lookForTokens adds the columns that an access log is read for unasked: each token count that a quota counts, and
// the model. Flags that name meters or the model take their place.
func (j *job) lookForTokens() {
	l := &j.layout
	l.firstUnasked = len(l.columns)
	if !j.AccessLog {
		return
	}
	limits := j.History.Latest().Policy.AllLimits()
	for _, names := range tokenHeaders {
		counts := func(q *policy.Limit) bool { return q.Kind == policy.Quota && q.Counts(names[0]) }
		if len(l.meters) == 0 && slices.ContainsFunc(limits, counts) && !j.derivesFromTokens(names[0]) {
			l.tokenMeters, l.columns = append(l.tokenMeters, names[0]), append(l.columns, sheet.Column{Names: names})
		}
	}
	if len(l.meters)+len(l.tokenMeters) > 0 && !slices.Contains(l.attributes, modelAttribute) && usagerow.Keeps(j.History, modelAttribute) {
		l.columns = append(l.columns, sheet.Column{Names: []string{modelAttribute}})
	}
}

// derivesFromTokens reports whether the policy works a meter out from the token counts that are read, so that reading it too would charge twice.
func (j *job) derivesFromTokens(meter string) bool {
	return slices.ContainsFunc(j.History.Latest().Policy.AllLimits(), func(q *policy.Limit) bool {
		return q.Meter == meter && slices.ContainsFunc(j.layout.tokenMeters, q.Counts)
	})
}

// addTokens gives a request what those columns hold.
func (j *job) addTokens(request *policy.Request, cells []string) {
	for i, text := range cells[j.layout.firstUnasked:] {
		if text == "" {
			continue
		}
		if i == len(j.layout.tokenMeters) {
			request.Attributes[modelAttribute] = text
			continue
		}
		meter := j.layout.tokenMeters[i]
		if units, err := j.units(meter, meter, text); err == nil {
			request.Usage[meter] = units
		}
	}
}

// hasBadCount reports whether addTokens leaves a count out. It is the upstream's word, and must not keep the rest of the log from being billed.
func (j *job) hasBadCount(cells []string) bool {
	for i, meter := range j.layout.tokenMeters {
		if text := cells[j.layout.firstUnasked+i]; text != "" {
			if _, err := j.units(meter, meter, text); err != nil {
				return true
			}
		}
	}
	return false
}

// loggedCall makes the entry of a call in an access log. The policy chooses which token counts are read, so
// they are no part of what the row is known by: otherwise a new release could make an old row new.
func (j *job) loggedCall(from sheet.Row) (usagerow.Row, error) {
	bare := sheet.Row{Line: from.Line, Cells: slices.Clone(from.Cells)}
	clear(bare.Cells[j.layout.firstUnasked:])
	known, err := j.chargedWithLaterHeaders(bare)
	if err != nil || slices.Equal(bare.Cells, from.Cells) {
		return known, err
	}
	if j.hasBadCount(from.Cells) {
		j.miscounted.add(from.Line)
	}
	r, err := j.chargedWithLaterHeaders(from)
	if err == nil {
		r.Content, r.FormerID, r.Entry.GetImported().Content = known.Content, known.FormerID, known.Entry.GetImported().GetContent()
	}
	return r, err
}
