package export

import (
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

func newParquet(w io.Writer) encoder {
	// The library would otherwise write its own version, and an upgrade would change the bytes.
	file := parquet.NewGenericWriter[parquetCharge](w, parquet.CreatedBy("quotaledger", "1", "0"),
		parquet.Compression(&parquet.Snappy), parquet.MaxRowsPerRowGroup(rowsPerGroup))
	return byLine{finish: file.Close, write: func(p books.Posted, l event.Line) error {
		c := chargeOf(p, l)
		amount, err := decimal128(c.Amount)
		if err != nil {
			return err
		}
		_, err = file.Write([]parquetCharge{{
			c.LineID, c.Tenant, int64(c.PeriodStart), int64(c.PeriodEnd), c.Kind, c.Item, c.Plan, c.Limit, c.Price, c.Reference,
			c.Units, amount, c.Currency, c.PolicyVersion, int64(c.PostedAt), c.EventID, c.Adjusts,
		}})
		return err
	}}
}

// decimal128 is an amount in ten-thousandths, in big-endian two's complement.
func decimal128(amount money.Amount) (encoded [16]byte, err error) {
	scaled := amount.Rat()
	if scaled.Mul(scaled, big.NewRat(10_000, 1)); !scaled.IsInt() || scaled.Num().BitLen() > 127 {
		return encoded, fmt.Errorf("%s does not fit a decimal of 38 digits, 4 of them decimals", amount)
	}
	new(big.Int).Mod(scaled.Num(), new(big.Int).Lsh(big.NewInt(1), 128)).FillBytes(encoded[:])
	return encoded, nil
}
