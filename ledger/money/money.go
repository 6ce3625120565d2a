// Package money holds exact decimal amounts and rounds them to a currency's minor unit.
package money

import (
	"fmt"
	"math/big"
	"regexp"

	"github.com/bojanz/currency"
	"github.com/cockroachdb/apd/v3"
)

// Amount is a decimal number of a currency's major units. It never changes; the zero value is 0.
type Amount struct{ d apd.Decimal }

// plain bounds an amount to what the ledger's Decimal(38, 4) columns hold.
var plain = regexp.MustCompile(`^[-+]?(\d{1,34}(\.\d{1,12})?|\.\d{1,12})$`)

// Parse reads an amount such as "-12.50".
func Parse(text string) (Amount, error) {
	var a Amount
	if !plain.MatchString(text) {
		return a, fmt.Errorf("%q is not an amount of money: write it like 12.50 or -12.50", text)
	}
	if _, _, err := a.d.SetString(text); err != nil {
		return a, fmt.Errorf("%q is not an amount of money: %w", text, err)
	}
	return a.unsignedZero(), nil
}

// billionthsDigits is how many decimals a money meter keeps.
const billionthsDigits = 9

// OfBillionths returns what so many units of a money meter come to, with the currency's decimals or as many more as it needs.
func OfBillionths(units int64, code string) Amount {
	var a Amount
	a.d.Reduce(apd.New(units, -billionthsDigits))
	return a.In(code)
}

// Billionths returns the amount in the units of a money meter, unless it is finer than those or does not fit an int64.
func (a Amount) Billionths() (units int64, ok bool) {
	scaled := new(apd.Decimal).Set(&a.d)
	scaled.Exponent += billionthsDigits
	units, err := scaled.Int64()
	return units, err == nil
}

// IsZero reports whether the amount is 0, however many decimals it has.
func (a Amount) IsZero() bool { return a.d.IsZero() }

// Digits returns how many decimals the currency's minor unit has: 2 for USD, 0 for JPY, 3 for KWD.
func Digits(code string) int {
	digits, _ := currency.GetDigits(code)
	return int(digits)
}

// Round rounds an exact value to the currency's minor unit, halves away from zero.
func Round(exact *big.Rat, code string) Amount {
	var a Amount
	// FloatString rounds halves away from zero, and writes nothing that SetString refuses.
	_, _, _ = a.d.SetString(exact.FloatString(Digits(code)))
	return a.unsignedZero()
}

// Rat returns the exact value.
func (a Amount) Rat() *big.Rat {
	exact, _ := new(big.Rat).SetString(a.String())
	return exact
}

// In writes the amount with the currency's decimals, unless that would change its value.
func (a Amount) In(code string) Amount {
	if rounded := Round(a.Rat(), code); rounded.Equal(a) {
		return rounded
	}
	return a
}

// Add returns the exact sum.
func (a Amount) Add(b Amount) Amount {
	var sum Amount
	// The base context has no precision to lose, and amounts are far from its exponent limits.
	_, _ = apd.BaseContext.Add(&sum.d, &a.d, &b.d)
	return sum.unsignedZero()
}

// Sub returns the exact difference.
func (a Amount) Sub(b Amount) Amount { return a.Add(b.Neg()) }

// Neg returns the amount with the other sign.
func (a Amount) Neg() Amount {
	var neg Amount
	neg.d.Neg(&a.d)
	return neg.unsignedZero()
}

// Sign returns -1, 0 or 1.
func (a Amount) Sign() int { return a.d.Sign() }

// Equal reports whether the values are equal, however many zeros end them.
func (a Amount) Equal(b Amount) bool { return a.d.Cmp(&b.d) == 0 }

// String writes the amount without an exponent.
func (a Amount) String() string { return a.d.Text('f') }

// MarshalText makes the amount a JSON string, which no reader turns into a float.
func (a Amount) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (a *Amount) UnmarshalText(text []byte) (err error) {
	*a, err = Parse(string(text))
	return err
}

func (a Amount) unsignedZero() Amount {
	if a.d.IsZero() {
		a.d.Negative = false
	}
	return a
}
