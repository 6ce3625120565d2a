package policy

import (
	"math/big"
	"strings"
	"time"

	"quotaledger/policy/internal/yamldoc"
)

const oneDay = 24 * time.Hour

var namedSpans = map[string]time.Duration{
	"second": time.Second, "sec": time.Second, "s": time.Second,
	"minute": time.Minute, "min": time.Minute, "m": time.Minute,
	"hour": time.Hour, "h": time.Hour,
	"day": oneDay, "d": oneDay,
}

// ParseSpan reads a length of time as a policy writes one: "minute", "10m", "7d", "10 minutes" or "1h30m".
func ParseSpan(text string) (time.Duration, bool) {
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
	span, ok := ParseSpan(n.Text())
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

// scale returns units × part ÷ whole, rounded down. The result must fit an int64.
func scale(units, part, whole int64) int64 {
	if whole == 0 {
		return 0
	}
	product := new(big.Int).Mul(big.NewInt(units), big.NewInt(part))
	return product.Quo(product, big.NewInt(whole)).Int64()
}
