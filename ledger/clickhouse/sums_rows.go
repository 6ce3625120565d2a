package clickhouse

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"quotaledger/internal/sums"
	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// The rows of one source come packed in one string, because the driver takes a microsecond or more to scan a row.
const (
	// rowAliases has the amounts as the view usage_totals does.
	rowAliases = `spent - refunded AS row_used, if(approximate, row_used, 0) AS row_approximate,
		if(epoch = 0 AND name != '' AND NOT startsWith(name, 'ticket:') AND NOT startsWith(name, 'key:'), row_used, 0) AS row_written,
		sipHash128(fold_day, window_start, window_end, name, toString(owner), first_seq) AS row_id,
		concat(row_id, reverse(reinterpretAsFixedString(precedence)), reinterpretAsFixedString(toUnixTimestamp64Micro(inserted_at)),
			reinterpretAsFixedString(first_seq), reinterpretAsFixedString(row_used), reinterpretAsFixedString(toInt64(row_approximate)),
			reinterpretAsFixedString(granted), reinterpretAsFixedString(toInt64(row_written))) AS row_packed`
	idBytes, rowBytes = 16, 96

	sourceColumns = chsql.AccountColumns + `, ` + chsql.TermsColumns + `, toString(region), toInt32(day), epoch, toInt32(fold_day), toString(owner)`
)

func intoSource(a *ledger.AccountWindow, from *sums.Source) []any {
	return slices.Concat(chsql.IntoAccount(a), chsql.IntoTerms(&from.Terms),
		[]any{&from.Region, (*int32)(&from.Day), (*uint64)(&from.Epoch), (*int32)(&from.FoldDay), &from.Owner})
}

func unpackID(packed []byte) sums.ID {
	return sums.ID{binary.LittleEndian.Uint64(packed), binary.LittleEndian.Uint64(packed[8:])}
}

// unpackRows appends the rows that are stamped after an instant.
func unpackRows(rows []sums.Row, packed []byte, after policy.Instant) []sums.Row {
	for b := range slices.Chunk(packed, rowBytes) {
		number := func(n int) int64 { return int64(binary.LittleEndian.Uint64(b[48+8*n:])) } //nolint:gosec // It was packed from an Int64.
		if stamp := policy.Instant(number(0)); stamp > after {
			rows = append(rows, sums.Row{
				ID: unpackID(b), Precedence: sums.Precedence(b[idBytes:48]), Stamp: stamp, FirstSeq: binary.LittleEndian.Uint64(b[56:]),
				Amounts: sums.Amounts{Used: number(2), Approximate: number(3), Granted: number(4), Written: number(5)},
			})
		}
	}
	return rows
}

// packRows is the expression for a source's rows that meet a condition. It stops short of more than the memory could hold.
func (r *RunningSums) packRows(where string) string {
	return fmt.Sprintf(`arrayStringConcat(groupArrayIf(%d)(row_packed, %s))`, 1+r.bounds.bytes/sums.RecentBytes, where)
}

// eachKey runs a query once for the keys that name a window, and once for those that stand for a whole life.
// query is given the condition that picks their rows, and visit the key of the row that was scanned into of.
func (r *RunningSums) eachKey(ctx context.Context, action string, keys []ledger.AccountWindow, query func(where string) string,
	of *ledger.AccountWindow, into []any, visit func(key ledger.AccountWindow),
) error {
	var windows, lives []CounterEpoch
	for _, key := range keys {
		if key.Window == (policy.Window{}) {
			lives = append(lives, CounterEpoch{AccountWindow: key})
		} else {
			windows = append(windows, CounterEpoch{AccountWindow: key})
		}
	}
	err := r.eachWanted(ctx, action, windows, query(inWanted+` AND `+endingAfter(windows)), nil, into, func() error { visit(*of); return nil })
	if err != nil {
		return err
	}
	return r.eachWanted(ctx, action, lives, query(ofWantedAccounts), nil, into, func() error { visit(ledger.AccountWindow{Account: of.Account}); return nil })
}

// newRows visits the rows that are stamped after each key's cursor, whether they count or not. all is false if some were left out.
func (r *RunningSums) newRows(ctx context.Context, cursors map[ledger.AccountWindow]policy.Instant,
	visit func(key ledger.AccountWindow, from *sums.Source, rows []sums.Row, all bool),
) error {
	earliest := chsql.Cursor(slices.Min(slices.Collect(maps.Values(cursors))))
	var of ledger.AccountWindow
	var from sums.Source
	var count uint64
	var packed string
	var rows []sums.Row
	return r.eachKey(ctx, "read new tallies", slices.Collect(maps.Keys(cursors)), func(where string) string {
		return `WITH ` + rowAliases + ` SELECT ` + sourceColumns + `, count(), ` + r.packRows("true") + `
			FROM tallies WHERE ` + chsql.NewSince(earliest) + ` AND ` + where + ` GROUP BY ALL`
	}, &of, append(intoSource(&of, &from), &count, &packed), func(key ledger.AccountWindow) {
		from.Window, rows = of.Window, unpackRows(rows[:0], []byte(packed), cursors[key])
		visit(key, &from, rows, uint64(len(packed)) == count*rowBytes)
	})
}

// loadSums adds to empty accounts what the view usage_totals has of them, and reports which got all of it.
// The tallies that are stamped no later than an instant come as old ones.
func (r *RunningSums) loadSums(ctx context.Context, accounts map[ledger.AccountWindow]*sums.Account, oldThrough policy.Instant) (map[ledger.AccountWindow]bool, error) {
	whole := make(map[ledger.AccountWindow]bool, len(accounts))
	for key := range accounts {
		whole[key] = true
	}
	var of ledger.AccountWindow
	var from sums.Source
	var old sums.Old
	var count uint64
	var packed, names, lowest string
	into := append(intoSource(&of, &from), &count, &packed,
		&old.Tallies, &old.Used, &old.Approximate, &old.Granted, &old.Written, &old.Folded, &names, &lowest, &old.HighestFirstSeq)
	err := r.eachKey(ctx, "read the sums of tallies", slices.Collect(maps.Keys(accounts)), func(where string) string {
		return withFolds + `
			SELECT * FROM (
				WITH ` + rowAliases + `, NOT (` + chsql.NewSince(chsql.Cursor(oldThrough)) + `) AS old
				SELECT ` + sourceColumns + `, countIf(NOT old), ` + r.packRows("NOT old") + `,
					toInt64(countIf(old)), sumIf(row_used, old), sumIf(row_approximate, old), sumIf(granted, old), sumIf(row_written, old), false,
					arrayStringConcat(groupArrayIf(concat(row_id, ','), old AND name != '')),
					hex(reverse(reinterpretAsFixedString(minIf(precedence, old)))), maxIf(first_seq, old)
				FROM tallies FINAL WHERE (fold_day > folds.1 OR has(folds.2, fold_day)) AND ` + where + ` GROUP BY ALL
				UNION ALL
				SELECT ` + chsql.AccountColumns + `, toUnixTimestamp64Micro(total.terms_since), total.policy_version, total.plan, total.quota,
					total.borrow_max, total.repay, total.overage_max, total.region, toInt32(total.day), total.epoch, toInt32(fold_day), '', 0, '',
					1, total.used, total.approximate, total.granted, 0, true, '', '', 0
				FROM daily_totals FINAL ARRAY JOIN totals AS total
				WHERE several_days IN (false, true) AND fold_day <= folds.1 AND NOT has(folds.2, fold_day) AND ` + where + `)`
	}, &of, into, func(key ledger.AccountWindow) {
		from.Window, old.Names = of.Window, old.Names[:0]
		// Without its comma, an id would lose the zeros at its end.
		for id := range slices.Chunk([]byte(names), idBytes+1) {
			old.Names = append(old.Names, unpackID(id))
		}
		_, _ = hex.Decode(old.Lowest[:], []byte(lowest)) // It is the server's own hex.
		if old.Tallies > 0 {
			accounts[key].AddOld(&from, &old)
		}
		if uint64(len(packed)) != count*rowBytes {
			whole[key] = false
		}
		accounts[key].AddRecent(&from, unpackRows(nil, []byte(packed), 0))
	})
	for _, account := range accounts {
		account.Age(oldThrough)
	}
	return whole, err
}
