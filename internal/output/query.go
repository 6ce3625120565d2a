package output

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"time"

	"github.com/shopspring/decimal"

	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

// Query prints the result of a query, and closes it.
func Query(out io.Writer, format Format, result *clickhouse.Rows) error {
	rows := New(out, format, result.Columns()...)
	for values, ok := result.Next(); ok; values, ok = result.Next() {
		cells := make([]Cell, len(values))
		for i, value := range values {
			cells[i] = cellOf(value)
		}
		rows.Add(cells...)
	}
	return errors.Join(result.Close(), rows.Close())
}

// cellOf takes any value, since a user's query chooses the types of its columns.
func cellOf(value any) Cell {
	switch v := value.(type) {
	case nil:
		return Cell{}
	case string:
		return Text(v)
	case bool:
		return Bool(v)
	case time.Time:
		return Time(v)
	case policy.Day:
		return Text(v.String())
	case decimal.Decimal:
		return Money(v.String())
	case int8, int16, int32, int64, uint8, uint16, uint32, uint64, *big.Int:
		return Number(fmt.Sprint(v))
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return Cell{}
		}
		encoded, _ := json.Marshal(v)
		return Number(string(encoded))
	case fmt.Stringer:
		return Text(v.String())
	case []uint8:
		// To the JSON encoder these would be bytes.
		numbers := make([]int, len(v))
		for i, n := range v {
			numbers[i] = int(n)
		}
		value = numbers
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return Text(fmt.Sprint(value))
	}
	return JSON(encoded)
}
