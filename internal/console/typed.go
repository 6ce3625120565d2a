package console

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/bojanz/currency"

	"quotaledger/internal/api/convert"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
)

// This file reads amounts, times and accounts as people type them into a form. The review shows how each was read.

var (
	currencyCode  = regexp.MustCompile(`^([A-Za-z]{3}) ?(\P{L}.*)$|^(.*\P{L}) ?([A-Za-z]{3})$`)
	threeDecimals = regexp.MustCompile(`^[1-9]\d{0,2}([.,])\d{3}$`)
	multiples     = map[string]int64{"k": 1e3, "K": 1e3, "m": 1e6, "M": 1e6}
)

// readAmount returns a number from 0 up, spelled as the API takes it. With a currency it is money, and otherwise whole.
func readAmount(typed, code string) (string, error) {
	text, err := cutCurrency(typed, code)
	if err != nil {
		return "", err
	}
	multiple := int64(1)
	if last := max(0, len(text)-1); multiples[text[last:]] != 0 {
		multiple, text = multiples[text[last:]], strings.TrimSpace(text[:last])
	}
	var mark sheet.DecimalMark
	// The console writes a thousand as 1,000. Much of the world writes it 1.000, which is one to the rest.
	if parts := threeDecimals.FindStringSubmatch(text); parts != nil && parts[1] == "." {
		return "", fmt.Errorf("%q could be thousands or have decimals. Write it without the point, or add a 0 after the decimals", typed)
	} else if parts != nil {
		mark = sheet.Point
	}
	decimal, err := mark.Decimal(text)
	value, ok := new(big.Rat).SetString(decimal)
	if err != nil || !ok {
		return "", fmt.Errorf("%q is not a number", typed)
	}
	switch value.Mul(value, big.NewRat(multiple, 1)); {
	case value.Sign() < 0:
		return "", errors.New("write it without a minus")
	case code == "" && !value.IsInt():
		return "", fmt.Errorf("%q is not a whole number", typed)
	}
	decimals, _ := value.FloatPrec()
	return value.FloatString(decimals), nil
}

// cutCurrency takes a currency's code or symbol off an amount, and refuses that of another.
func cutCurrency(typed, code string) (string, error) {
	text, named := typed, code
	if parts := currencyCode.FindStringSubmatch(text); parts != nil && currency.IsValid(strings.ToUpper(parts[1]+parts[4])) {
		text, named = parts[2]+parts[3], strings.ToUpper(parts[1]+parts[4])
	}
	isSymbol := func(r rune) bool { return unicode.Is(unicode.Sc, r) }
	symbol, _ := currency.GetSymbol(code, currency.Locale{})
	switch other := named != code || strings.ContainsFunc(text, func(r rune) bool { return isSymbol(r) && !strings.ContainsRune(symbol, r) }); {
	case other && code == "":
		return "", fmt.Errorf("%q is money, and this counts units", typed)
	case other:
		return "", fmt.Errorf("%q is not in %s", typed, code)
	}
	return strings.TrimFunc(text, func(r rune) bool { return isSymbol(r) || unicode.IsSpace(r) }), nil
}

var (
	relativeTime = regexp.MustCompile(`^(?:for |in |\+)?(?:an? )?(.+?)( ago)?$`)
	calendarSpan = regexp.MustCompile(`^(\d{0,4}) ?(d|days?|w|weeks?|mo|months?|y|years?)$`)
	decimalSpan  = regexp.MustCompile(`^(\d{0,3}\.\d\d?) ?([a-z]+)$`)
	wholeHour    = regexp.MustCompile(`(^|[ ,])(\d\d?) ?([ap]m)\b`)
	namedDay     = regexp.MustCompile(`^(yesterday|today|tomorrow)?(?:,? ?(?:at )?(\d\d?:\d\d.*))?$`)
)

// readTime reads a time in now's zone, or one that is given relative to now. "never" is policy.Forever.
func readTime(typed string, now time.Time) (policy.Instant, error) {
	text := strings.ToLower(strings.Join(strings.Fields(typed), " "))
	text = strings.TrimPrefix(strings.TrimPrefix(text, "until "), "from ")
	text = wholeHour.ReplaceAllString(strings.Replace(text, " at ", " ", 1), "${1}${2}:00${3}")
	switch text {
	case "now":
		return policy.InstantOf(now), nil
	case "never", "forever", "for ever":
		return policy.Forever, nil
	}
	t, ok := readRelative(text, now)
	if parts := namedDay.FindStringSubmatch(text); parts != nil {
		days := map[string]int{"yesterday": -1, "tomorrow": 1}[parts[1]]
		text = now.AddDate(0, 0, days).Format(time.DateOnly) + " " + parts[2]
	}
	if !ok {
		var err error
		t, err = sheet.Calendar{Zone: now.Location()}.Time(strings.ToUpper(strings.TrimSpace(text)))
		ok = err == nil
	}
	if !ok || t.Unix() <= 0 || !t.Before(policy.Forever.Time()) {
		return 0, fmt.Errorf("%q is not a time between 1970 and 2200 that can be read in only one way. Write it as 2027-03-15 14:30, tomorrow 9:00, or 2 hours", typed)
	}
	return policy.InstantOf(t), nil
}

// readRelative counts days and longer spans on the calendar, so that they keep the time of day when the clocks change.
func readRelative(text string, now time.Time) (time.Time, bool) {
	parts, sign := relativeTime.FindStringSubmatch(text), 1
	if parts == nil {
		return now, false
	}
	if parts[2] != "" {
		sign = -1
	}
	span := calendarSpan.FindStringSubmatch(parts[1])
	if span == nil {
		length, ok := readLength(parts[1])
		return now.Add(time.Duration(sign) * length), ok && length > 0
	}
	n, err := strconv.Atoi(span[1])
	if err != nil {
		n = 1
	}
	switch n *= sign; span[2][0] {
	case 'd':
		return now.AddDate(0, 0, n), true
	case 'w':
		return now.AddDate(0, 0, 7*n), true
	case 'y':
		n *= 12
	}
	// A month from 31 January is the end of February.
	t := now.AddDate(0, n, 0)
	if t.Day() != now.Day() {
		t = t.AddDate(0, 0, -t.Day())
	}
	return t, true
}

// readLength is policy.ParseSpan, but also takes decimals before a word, as in "1.5 hours".
func readLength(text string) (time.Duration, bool) {
	parts := decimalSpan.FindStringSubmatch(text)
	if parts == nil {
		return policy.ParseSpan(text)
	}
	count, _ := strconv.ParseFloat(parts[1], 64) // The pattern has only digits and a point.
	unit, ok := policy.ParseSpan("1" + parts[2])
	return time.Duration(count * float64(unit)).Round(time.Millisecond), ok
}

// keyAndValue matches what starts as "app=web" or "app: web" does. A value that only ends in "=", as base64 may, does not.
var keyAndValue = regexp.MustCompile(`^([^=:]+?)(?:\s*=\s*|\s*:\s+)([^=].*)$`)

// readSubject reads an account as the console writes one, such as "app=web", with its keys in either case.
// For a limit with one `per` key the value is enough.
func readSubject(typed string, per []string) (map[string]string, error) {
	if len(per) == 0 {
		return nil, errors.New("this limit has only one account, so leave this empty")
	}
	spelling := "`" + strings.Join(per, "=VALUE,") + "=VALUE`"
	values := map[string]string{}
	for pair := range strings.SplitSeq(typed, ",") {
		pair = strings.TrimSpace(pair)
		parts := keyAndValue.FindStringSubmatch(pair)
		if parts == nil && len(per) == 1 && pair == typed && !strings.EqualFold(strings.ReplaceAll(pair, " ", ""), per[0]+"=") {
			return map[string]string{per[0]: typed}, nil
		}
		if parts == nil {
			return nil, fmt.Errorf("name one account, as %s. Write a comma in a value as %%2C", spelling)
		}
		for key, value := range convert.SubjectMap(parts[1] + "=" + parts[2]) {
			i := slices.Index(per, key)
			if i < 0 {
				i = slices.IndexFunc(per, func(name string) bool { return strings.EqualFold(name, key) })
			}
			if i < 0 {
				return nil, fmt.Errorf("this limit does not count per %q. Write %s", key, spelling)
			}
			if _, twice := values[per[i]]; twice {
				return nil, fmt.Errorf("%s is given twice. Name one account, as %s", per[i], spelling)
			}
			values[per[i]] = value
		}
	}
	return values, nil
}
