package policy

import (
	"math/big"
	"strings"
	"time"

	"github.com/cockroachdb/apd/v3"

	"quotaledger/policy/internal/yamldoc"
)

const oneDay = 24 * time.Hour

var namedSpans = map[string]time.Duration{
	"second": time.Second, "sec": time.Second, "s": time.Second,
	"minute": time.Minute, "min": time.Minute, "m": time.Minute,
	"hour": time.Hour, "h": time.Hour,
	"day": oneDay, "d": oneDay,
}

// cutAmount divides "200/second" into its number and its span, in lower case.
func cutAmount(text string) (units int64, span string, ok bool) {
	number, span, found := strings.Cut(text, "/")
	units, ok = yamldoc.ParseInt(number)
	if !found || !ok || units < 0 || units > MaxUnits {
		return 0, "", false
	}
	return units, strings.ToLower(strings.TrimSpace(span)), true
}

// parseSpan reads "minute", "10m", "7d", "10 minutes" or "1h30m".
func parseSpan(text string) (time.Duration, bool) {
	text = strings.ReplaceAll(strings.ToLower(text), " ", "")
	if span, err := time.ParseDuration(text); err == nil {
		return span, span%time.Microsecond == 0
	}
	name := strings.TrimLeft(text, "0123456789")
	count, ok := int64(1), true
	if name != text {
		count, ok = yamldoc.ParseInt(strings.TrimSuffix(text, name))
	}
	if len(name) > len("ms") {
		name = strings.TrimSuffix(name, "s")
	}
	unit := namedSpans[name]
	if !ok || unit == 0 || count > int64(maxEvery/unit) {
		return 0, false
	}
	return time.Duration(count) * unit, true
}

func readDuration(n yamldoc.Node, most time.Duration) time.Duration {
	span, ok := parseSpan(n.Text())
	if !ok || span < time.Millisecond || span > most {
		n.Wantf("a duration from 1ms to %s, as in 200ms or 30s", formatSpan(most))
		return 0
	}
	return span
}

// formatSpan writes a duration in the largest unit that divides it.
func formatSpan(span time.Duration) string {
	for _, name := range []string{"d", "h", "m", "s"} {
		if unit := namedSpans[name]; span%unit == 0 {
			return big.NewInt(int64(span/unit)).String() + name
		}
	}
	return span.String()
}

// readPart reads a number of units, or a percentage of whole, rounded down.
func readPart(n yamldoc.Node, whole int64) int64 {
	const millionths = 1_000_000
	text, percent := strings.CutSuffix(n.Text(), "%")
	if units, ok := yamldoc.ParseInt(text); ok && !percent && 0 < units && units <= whole {
		return units
	}
	if d, ok := yamldoc.ParseDecimal(text); ok && percent {
		parts, err := apd.NewWithBigInt(&d.Coeff, d.Exponent+4).Int64()
		if err == nil && !d.Negative && 0 < parts && parts <= millionths {
			return scale(whole, parts, millionths)
		}
	}
	n.Wantf("a percentage up to 100%%, or a whole number from 1 to the limit's %d", whole)
	return 0
}

// scale returns units × part ÷ whole, rounded down, where part is at most whole.
func scale(units, part, whole int64) int64 {
	if whole == 0 {
		return 0
	}
	product := new(big.Int).Mul(big.NewInt(units), big.NewInt(part))
	return product.Quo(product, big.NewInt(whole)).Int64()
}
