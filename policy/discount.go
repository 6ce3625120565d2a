package policy

import (
	"fmt"
	"math/big"
	"strings"

	"github.com/cockroachdb/apd/v3"

	"quotaledger/policy/internal/yamldoc"
)

// Percent is a share of an amount, in millionths.
type Percent int64

const hundredPercent Percent = 1_000_000

// ParsePercent reads a percentage such as "12.5%". The sign is needed, since 0.1 could mean either a tenth or a thousandth.
func ParsePercent(text string) (Percent, error) {
	number, marked := strings.CutSuffix(strings.TrimSpace(text), "%")
	if d, ok := yamldoc.ParseDecimal(strings.TrimSpace(number)); ok && marked && !d.Negative {
		if millionths, err := apd.NewWithBigInt(&d.Coeff, d.Exponent+4).Int64(); err == nil && Percent(millionths) <= hundredPercent {
			return Percent(millionths), nil
		}
	}
	return 0, fmt.Errorf("%.40q is not a percentage from 0%% to 100%% with at most four decimals, such as 12.5%%", text)
}

// Rat returns the share as a fraction of 1.
func (p Percent) Rat() *big.Rat { return big.NewRat(int64(p), int64(hundredPercent)) }

// String returns the percentage as ParsePercent reads it.
func (p Percent) String() string {
	reduced, _ := new(apd.Decimal).Reduce(apd.New(int64(p), -4))
	return reduced.Text('f') + "%"
}

// Discount is a share off a tenant's fees and billed usage. It holds from its record's time until it expires, or until
// a later one replaces it. The zero value is no discount.
type Discount struct {
	// ID names the discount's lines. A record with an ID and no Percent ends the discount before it.
	ID      string
	Percent Percent
	// Expires is 0 for never.
	Expires Instant
}

// validate checks the discount of a record with that time.
func (d Discount) validate(at Instant) error {
	switch {
	case d == Discount{}:
		return nil
	case d.ID == "":
		return &FieldError{"discount_id", "is empty"}
	case d.Percent < 0 || d.Percent > hundredPercent:
		return &FieldError{"discount", fmt.Sprintf("is %s, and must be from 0%% to 100%%", d.Percent)}
	case d.Expires != 0 && d.Percent == 0:
		return &FieldError{"discount_expires_at", "is given with 0%, which ends a discount and cannot expire"}
	case d.Expires != 0 && (d.Expires <= at || d.Expires >= Forever):
		return &FieldError{"discount_expires_at", fmt.Sprintf("is %s, and must be after the discount's start, %s, and before 2200", d.Expires, at)}
	}
	return ValidateField("discount_id", d.ID)
}

// at returns what is left of a discount at an instant after its start.
func (d Discount) at(at Instant) Discount {
	if d.Percent == 0 || d.Expires != 0 && d.Expires <= at {
		return Discount{}
	}
	return d
}

// Under returns the discount as far as a plan allows it. The plan may be nil.
func (d Discount) Under(plan *Plan) Discount {
	if plan == nil || plan.MaxDiscount == 0 {
		return Discount{}
	}
	d.Percent = min(d.Percent, plan.MaxDiscount)
	return d
}

// onlyDiscounts reports whether a record says nothing but a discount. Such a record neither starts a tenant's fees nor
// gives it its first calendar, however early its date.
func (l listing) onlyDiscounts() bool {
	return l.Discount.ID != "" && l == listing{Discount: l.Discount}
}

// readNegotiable reads what a tenant's record may change in a plan.
func readNegotiable(n yamldoc.Node) Percent {
	most := n.Fields([]string{"discount"})["discount"]
	if !most.Present() {
		return 0
	}
	percent, err := ParsePercent(most.Text())
	if err != nil {
		most.Failf("%v", err)
	}
	return percent
}
