package policy

import "github.com/cockroachdb/apd/v3"

// PriceForm is how a price turns units into money.
type PriceForm string

// The forms of price.
const (
	// PerUnit costs Amount for every Per units, in proportion.
	PerUnit PriceForm = "unit"
	// Package costs Amount for every Per units begun.
	Package PriceForm = "package"
	// Graduated prices each unit by the tier that it falls in.
	Graduated PriceForm = "graduated"
	// Volume prices all units by the tier that their total falls in.
	Volume PriceForm = "volume"
)

// Price is what a period's overage or borrowed units cost, in the plan's currency.
// Its decimals are never nil and never negative, and must not be changed.
type Price struct {
	Form PriceForm
	// Amount and Per, which is at least 1, belong to PerUnit and Package.
	Amount *apd.Decimal
	Per    int64
	// Tiers rise by UpTo, and belong to Graduated and Volume.
	Tiers []Tier
	// BasisUsed places units in the tiers by all used units, not by overage units alone.
	BasisUsed bool
}

// faceValue bills a money meter's units as the money that they are.
var faceValue = &Price{Form: PerUnit, Amount: apd.New(1, 0), Per: Billionths}

// Tier is one step of a graduated or volume price.
type Tier struct {
	// UpTo is inclusive. In the last tier it is Unbounded, or UnboundedMoney on a money meter.
	UpTo int64
	// Unit is the cost of Per units; Per is at least 1.
	Unit *apd.Decimal
	Per  int64
	// Flat is charged once if the tier is reached.
	Flat *apd.Decimal
}
