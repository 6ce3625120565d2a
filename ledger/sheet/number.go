package sheet

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// DecimalMark is the character before a number's fraction, and the value of the --decimal flag.
// Left empty, each number must show which it uses.
type DecimalMark string

// The decimal marks.
const (
	Point DecimalMark = "point"
	Comma DecimalMark = "comma"
)

// Set implements flag.Value.
func (m *DecimalMark) Set(name string) error {
	if name != string(Point) && name != string(Comma) {
		return errors.New("use point or comma")
	}
	*m = DecimalMark(name)
	return nil
}

func (m *DecimalMark) String() string { return string(*m) }

// Type names the flag's values in help.
func (*DecimalMark) Type() string { return "point|comma" }

var (
	plainNumber = regexp.MustCompile(`^\d+(\.\d+)?$`)
	// Groups are of three digits, or of two before the last as in India.
	groupedNumber = regexp.MustCompile(`^[1-9]\d{0,2}(_\d{2,3})*_\d{3}(\.\d+)?$`)
	eitherMark    = regexp.MustCompile(`^[1-9]\d{0,2}[.,]\d{3}$`)
	exponent      = regexp.MustCompile(`^[\d.,]+[eE][-+]?\d+$`)
)

// Decimal reads a number with any grouping, currency symbol or accountant's minus, and returns
// it spelled as -1234.50.
func (m DecimalMark) Decimal(text string) (string, error) {
	digits, negative := cutSign(text)
	if exponent.MatchString(digits) {
		return "", fmt.Errorf("%q may have been rounded by a spreadsheet; write it with all its digits", text)
	}
	if m == "" {
		if eitherMark.MatchString(digits) {
			return "", fmt.Errorf("%q could have a fraction or be thousands; say which mark starts a fraction with --decimal point or --decimal comma", text)
		}
		m = markOf(digits)
	}
	digits = strings.Map(func(r rune) rune {
		switch {
		case r == '.' && m == Point, r == ',' && m == Comma:
			return '.'
		case strings.ContainsRune(".,'’", r), unicode.IsSpace(r):
			return '_'
		}
		return r
	}, digits)
	if strings.HasPrefix(digits, ".") {
		digits = "0" + digits
	}
	if !plainNumber.MatchString(digits) && !groupedNumber.MatchString(digits) {
		return "", fmt.Errorf("%q is not a number", text)
	}
	digits = strings.ReplaceAll(digits, "_", "")
	if negative {
		digits = "-" + digits
	}
	return digits, nil
}

// Int reads a whole number, spelled in any way that Decimal reads.
func (m DecimalMark) Int(text string) (int64, error) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, nil
	}
	digits, err := m.Decimal(text)
	if err != nil {
		return 0, err
	}
	whole, fraction, _ := strings.Cut(digits, ".")
	if strings.Trim(fraction, "0") != "" {
		return 0, fmt.Errorf("%q is not a whole number", text)
	}
	n, err := strconv.ParseInt(whole, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is too large", text)
	}
	return n, nil
}

func cutSign(text string) (digits string, negative bool) {
	trim := func(s string) string {
		return strings.TrimFunc(s, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Sc, r) })
	}
	text = trim(text)
	for _, minus := range [][2]string{{"-", ""}, {"−", ""}, {"(", ")"}, {"", "-"}} {
		if rest, ok := strings.CutPrefix(text, minus[0]); ok {
			if rest, ok = strings.CutSuffix(rest, minus[1]); ok {
				return trim(rest), true
			}
		}
	}
	return trim(strings.TrimPrefix(text, "+")), false
}

// markOf takes the last mark as the decimal one, unless it occurs twice.
func markOf(digits string) DecimalMark {
	last := strings.LastIndexAny(digits, ".,")
	if last < 0 {
		return Point
	}
	if once := strings.Count(digits, digits[last:last+1]) == 1; once == (digits[last] == '.') {
		return Point
	}
	return Comma
}
