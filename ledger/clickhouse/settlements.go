package clickhouse

import (
	"context"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// unkeyedSettlement matches a settlement that is named by its decision. Migration 013 has the same pattern.
var unkeyedSettlement = regexp.MustCompile(`^ticket:[a-z2-7]{16}-[0-9]+$`)

func (r *chargeRow) settles() bool {
	return strings.HasPrefix(r.GetTally().GetName(), string(ledger.ByTicket)+":")
}

// settlesKey reports whether the charge settles a keyed reservation, whose repeats may have tickets of other days.
func (r *chargeRow) settlesKey() bool {
	return r.settles() && !unkeyedSettlement.MatchString(r.GetTally().GetName())
}

// cancelsRepeat is the condition for the rows of `tallies` that cancelOn makes.
const cancelsRepeat = `(startsWith(name, 'ticket:') AND day != fold_day)`

// cancelOn returns a row that has the charge's precedence and no units, and so replaces the later repeats of another day.
func (r chargeRow) cancelOn(day policy.Day) chargeRow {
	r.Charge, r.cancels = proto.CloneOf(r.Charge), &day
	r.Tally.Spent, r.Tally.Refunded, r.Priced = 0, 0, nil
	return r
}

var settlementDayColumns = slices.DeleteFunc(slices.Clone(tallyColumns), func(c column[chargeRow]) bool {
	return !slices.Contains([]string{"name", "tenant", "limit_name", "subject", "shadow", "window_start", "window_end", "day", "precedence"}, c.name)
})

// settlement names a keyed settlement's tally.
type settlement struct {
	ledger.AccountWindow
	name string
}

func (r *chargeRow) settlement() settlement {
	return settlement{ledger.AccountWindowOf(r.Charge), r.GetTally().GetName()}
}

// settledDay is a day on which a settlement was made, with the precedence of that day's earliest.
type settledDay struct {
	day        policy.Day
	precedence *big.Int
}

// withoutRepeats returns the rows to insert so that, of a keyed settlement's repeats on different days,
// only the earliest counts. It drops a repeat of an earlier one, and cancels the later ones that are stored.
//
// Each recorder writes its days before it reads those of others. So of two that race, at least one sees both.
func (s *Store) withoutRepeats(ctx context.Context, tallies []chargeRow) ([]chargeRow, error) {
	if !slices.ContainsFunc(tallies, func(t chargeRow) bool { return t.settlesKey() }) {
		return tallies, nil
	}
	var keyed, rows []chargeRow
	for _, t := range tallies {
		if t.settlesKey() {
			keyed = append(keyed, t)
		} else {
			rows = append(rows, t)
		}
	}
	if err := insertColumns(ctx, s, "settlement_days", settlementDayColumns, keyed); err != nil {
		return nil, err
	}
	repeated, err := s.settledOnSeveralDays(ctx, keyed)
	if err != nil {
		return nil, err
	}
	for _, t := range keyed {
		others := slices.DeleteFunc(slices.Clone(repeated[t.settlement()]), func(d settledDay) bool { return d.day == t.foldDay() })
		if slices.ContainsFunc(others, func(d settledDay) bool { return d.precedence.Cmp(t.precedence()) > 0 }) {
			continue
		}
		rows = append(rows, t)
		for _, later := range others {
			rows = append(rows, t.cancelOn(later.day))
		}
	}
	return rows, nil
}

// settledOnSeveralDays returns the days of those settlements that have more than one.
func (s *Store) settledOnSeveralDays(ctx context.Context, keyed []chargeRow) (map[settlement][]settledDay, error) {
	wanted := make([][]any, len(keyed))
	for i, t := range keyed {
		wanted[i] = []any{micros(t.GetWindowEndUs()), t.GetTally().GetName()}
	}
	const action = "look for repeated settlements"
	ctx, err := chsql.WithTable(ctx, "wanted", []chsql.Column{{Name: "window_end", Type: "DateTime64(6, 'UTC')"}, {Name: "name", Type: "String"}}, wanted)
	if err != nil {
		return nil, s.db().Failed(action, err)
	}
	repeated := map[settlement][]settledDay{}
	var of settlement
	var days []time.Time
	var precedences []*big.Int
	err = s.db().Each(ctx, action, `
		SELECT `+chsql.AccountColumns+`, name, groupArray(day), groupArray(precedence)
		FROM settlement_days WHERE (window_end, name) IN (SELECT window_end, name FROM wanted)
		GROUP BY ALL HAVING min(day) != max(day)`,
		nil, append(chsql.IntoAccount(&of.AccountWindow), &of.name, &days, &precedences), func() error {
			for i, day := range days {
				repeated[of] = append(repeated[of], settledDay{policy.DayOf(day), precedences[i]})
			}
			days, precedences = nil, nil
			return nil
		})
	return repeated, err
}
