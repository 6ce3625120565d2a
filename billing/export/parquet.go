package export

import (
	"cmp"
	"fmt"
	"io"
	"math/big"

	"github.com/parquet-go/parquet-go"

	"quotaledger/billing/books"
	"quotaledger/ledger/event"
	"quotaledger/ledger/money"
)

// rowsPerGroup bounds memory: a row group is held until it is full.
const rowsPerGroup = 50_000

type parquetCharge struct {
	LineID        string   `parquet:"line_id"`
	Tenant        string   `parquet:"tenant"`
	PeriodStart   int64    `parquet:"period_start,timestamp(microsecond)"`
	PeriodEnd     int64    `parquet:"period_end,timestamp(microsecond)"`
	Kind          string   `parquet:"kind,dict"`
	Item          string   `parquet:"item,dict"`
	Plan          string   `parquet:"plan,dict"`
	Limit         string   `parquet:"limit_name,dict"`
	Price         string   `parquet:"price,dict"`
	Reference     string   `parquet:"reference"`
	Units         int64    `parquet:"units"`
	Amount        [16]byte `parquet:"amount,decimal(4:38)"`
	Currency      string   `parquet:"currency,dict"`
	PolicyVersion uint32   `parquet:"policy_version"`
	PostedAt      int64    `parquet:"posted_at,timestamp(microsecond)"`
	EventID       string   `parquet:"event_id"`
	Adjusts       string   `parquet:"adjusts"`
}

// parquetDetailed is the row of a file in which some line has a subkind.
type parquetDetailed struct {
	parquetCharge
	Subkind   string   `parquet:"subkind,dict"`
	UnitPrice [16]byte `parquet:"unit_price,decimal(9:38)"`
	Earned    [16]byte `parquet:"earned,decimal(4:38)"`
}

func newParquet(w io.Writer, detailed bool) encoder {
	if detailed {
		return parquetOf(w, detailedRow)
	}
	return parquetOf(w, plainRow)
}

func parquetOf[Row any](w io.Writer, rowOf func(charge) (Row, error)) encoder {
	// The library would otherwise write its own version, and an upgrade would change the bytes.
	file := parquet.NewGenericWriter[Row](w, parquet.CreatedBy("quotaledger", "1", "0"),
		parquet.Compression(&parquet.Snappy), parquet.MaxRowsPerRowGroup(rowsPerGroup))
	return byLine{finish: file.Close, write: func(p books.Posted, l event.Line) error {
		row, err := rowOf(chargeOf(p, l))
		if err == nil {
			_, err = file.Write([]Row{row})
		}
		return err
	}}
}

func plainRow(c charge) (parquetCharge, error) {
	amount, err := decimal128(c.Amount, 4)
	return parquetCharge{
		c.LineID, c.Tenant, int64(c.PeriodStart), int64(c.PeriodEnd), c.Kind, c.Item, c.Plan, c.Limit, c.Price, c.Reference,
		c.Units, amount, c.Currency, c.PolicyVersion, int64(c.PostedAt), c.EventID, c.Adjusts,
	}, err
}

func detailedRow(c charge) (parquetDetailed, error) {
	plain, amountErr := plainRow(c)
	unitPrice, priceErr := decimal128(c.UnitPrice, 9)
	earned, earnedErr := decimal128(c.Earned, 4)
	return parquetDetailed{plain, string(c.Subkind), unitPrice, earned}, cmp.Or(amountErr, priceErr, earnedErr)
}

// decimal128 is an amount with a number of decimals, in big-endian two's complement.
func decimal128(amount money.Amount, decimals int64) (encoded [16]byte, err error) {
	scaled, scale := amount.Rat(), new(big.Int).Exp(big.NewInt(10), big.NewInt(decimals), nil)
	if scaled.Mul(scaled, new(big.Rat).SetInt(scale)); !scaled.IsInt() || scaled.Num().BitLen() > 127 {
		return encoded, fmt.Errorf("%s does not fit a decimal of 38 digits, %d of them decimals", amount, decimals)
	}
	new(big.Int).Mod(scaled.Num(), new(big.Int).Lsh(big.NewInt(1), 128)).FillBytes(encoded[:])
	return encoded, nil
}
