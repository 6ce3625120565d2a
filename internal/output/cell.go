package output

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"
	"unicode"
)

type kind int

const (
	null kind = iota
	text
	number
	// money is a number to people and spreadsheets, and a string in JSON, whose readers would round it.
	money
	// literal is already JSON.
	literal
)

// Cell is one value in a row. The zero Cell is null.
type Cell struct {
	kind  kind
	value string
}

// Text is a string, which may have come from a user.
func Text(s string) Cell { return Cell{text, s} }

// Int is a whole number.
func Int[N ~int | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64](n N) Cell {
	if n < 0 {
		return Number(strconv.FormatInt(int64(n), 10))
	}
	return Number(strconv.FormatUint(uint64(n), 10))
}

// Number is a number that is already spelled as JSON spells them.
func Number(digits string) Cell { return Cell{number, digits} }

// Money is a decimal amount. It is a string in JSON.
func Money(digits string) Cell { return Cell{money, digits} }

// Bool is true or false.
func Bool(b bool) Cell { return Cell{literal, strconv.FormatBool(b)} }

// Time is an instant in RFC 3339 and UTC. The zero time is null.
func Time(t time.Time) Cell {
	if t.IsZero() {
		return Cell{}
	}
	return Text(t.UTC().Format(time.RFC3339Nano))
}

// JSON is a list or an object that is already encoded, on one line.
func JSON(encoded []byte) Cell { return Cell{literal, string(encoded)} }

func (c Cell) appendJSON(line []byte) []byte {
	switch c.kind {
	case null:
		return append(line, "null"...)
	case text, money:
		quoted, _ := json.Marshal(c.value) // A string always encodes.
		return append(line, quoted...)
	default:
		return append(line, c.value...)
	}
}

// forTerminal keeps a user's text from moving the cursor or starting a row of its own.
func (c Cell) forTerminal() string {
	if !strings.ContainsFunc(c.value, unicode.IsControl) {
		return c.value
	}
	return strconv.Quote(c.value)
}

// Duration is a length of time, spelled by Seconds.
func Duration(d time.Duration) Cell { return Text(Seconds(d)) }

// Seconds spells a duration as the JSON API does, to the millisecond: 1.5s.
func Seconds(d time.Duration) string {
	return strconv.FormatFloat(d.Round(time.Millisecond).Seconds(), 'f', -1, 64) + "s"
}
