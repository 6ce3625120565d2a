package balances

import (
	"strconv"

	"quotaledger/ledger/money"
)

// Amount returns units as people read them: money in the currency of a money meter, and otherwise their number.
func Amount(units int64, currency string) money.Amount {
	if currency != "" {
		return money.OfBillionths(units, currency)
	}
	amount, _ := money.Parse(strconv.FormatInt(units, 10)) // Every int64 is an amount.
	return amount
}

// Units is the reverse of Amount. It returns false for an amount that is finer than a unit, or too large.
func Units(amount money.Amount, currency string) (units int64, ok bool) {
	if currency != "" {
		return amount.Billionths()
	}
	exact := amount.Rat()
	return exact.Num().Int64(), exact.IsInt() && exact.Num().IsInt64()
}

// Words writes units in a sentence, as in "5.00 USD" or "500 units".
func Words(units int64, currency string) string {
	if currency == "" {
		return strconv.FormatInt(units, 10) + " units"
	}
	return Amount(units, currency).String() + " " + currency
}

// More writes by how much one amount passes another, such as "500 more units" or "0.46 USD more".
func More(units int64, currency string) string {
	if currency == "" {
		return strconv.FormatInt(units, 10) + " more units"
	}
	return Words(units, currency) + " more"
}
