package console

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"quotaledger/policy"
)

// A chart's plot, in the units of its viewBox.
const (
	plotLeft, plotRight = 52.0, 1092.0
	plotTop, plotBottom = 10.0, 220.0
)

// column is what happened in one span of time: a value for each of the chart's series.
type column struct {
	policy.Window
	name, link string
	values     []int64
	// line is the height of the chart's stepped line here.
	line int64
}

// chart is stacked bars on a time axis, laid out for the template of that name.
type chart struct {
	Label string
	// Currency is set if the values are those of a money meter.
	Currency string
	// Series name the colours, from the bottom up, and Line the stepped line, if there is one.
	Series     []string
	Line, Path string
	Bars       []bar
	Rows, Days []tick
	// Names are what the series are called, if not as their colours are.
	Names []string
	// Note says what the chart leaves out.
	Note string
}

// Legend gives each series its colour as the Value, and its name as the Label.
func (c *chart) Legend() []choice {
	legend := make([]choice, len(c.Series))
	for i, colour := range c.Series {
		if legend[i] = (choice{Value: colour, Label: colour}); i < len(c.Names) {
			legend[i].Label = c.Names[i]
		}
	}
	return legend
}

type bar struct {
	Title, Link string
	Boxes       []box
}

type box struct {
	Class               string
	X, Y, Width, Height float64
}

type tick struct {
	At    float64
	Label string
}

// Percent is how far along the time axis the tick is.
func (t tick) Percent() float64 { return tenth(100 * (t.At - plotLeft) / (plotRight - plotLeft)) }

func (c *chart) draw(axis policy.Window, zone *time.Location, columns []column) *chart {
	var highest int64
	for _, col := range columns {
		var sum int64
		for _, value := range col.values {
			sum += max(0, value)
		}
		highest = max(highest, sum, col.line)
	}
	step, scale := niceStep(highest), int64(1)
	if c.Currency != "" {
		// The axis has no room for less than a thousandth.
		step, scale = max(step, policy.Billionths/1000), policy.Billionths
	}
	top := step * max(1, (highest+step-1)/step)
	y := func(value int64) float64 { return tenth(plotBottom - (plotBottom-plotTop)*float64(value)/float64(top)) }
	for value := int64(0); value <= top; value += step {
		c.Rows = append(c.Rows, tick{y(value), short(float64(value) / float64(scale))})
	}
	c.Days = timeTicks(axis, zone)
	var lineEnd policy.Instant
	legend := c.Legend()
	for i, col := range columns {
		left, right := xOf(axis, col.Start), xOf(axis, col.End)
		gap := min((right-left)/8, 6)
		b, base := bar{Title: col.name, Link: col.link}, int64(0)
		for s, value := range col.values {
			if value <= 0 {
				continue
			}
			// A few refusals among millions must still show.
			b.Boxes = append(b.Boxes, box{c.Series[s], tenth(left + gap), min(y(base+value), y(base)-1.5), tenth(max(1, right-left-2*gap)), tenth(max(1.5, y(base)-y(base+value)))})
			b.Title += fmt.Sprintf("\n%s %s", quantity(value, c.Currency), legend[s].Label)
			base += value
		}
		c.Bars = append(c.Bars, b)
		if c.Line != "" {
			pen := "M"
			if i > 0 && col.Start == lineEnd {
				pen = "L"
			}
			c.Path += fmt.Sprintf("%s%g %gH%g", pen, left, y(col.line), right)
			lineEnd = col.End
		}
	}
	return c
}

func tenth(f float64) float64 { return math.Round(f*10) / 10 }

func xOf(axis policy.Window, at policy.Instant) float64 {
	at = max(axis.Start, min(at, axis.End))
	return tenth(plotLeft + (plotRight-plotLeft)*float64(at-axis.Start)/float64(max(1, axis.End-axis.Start)))
}

// niceStep returns 1, 2 or 5 times a power of ten, such that five steps reach a value.
func niceStep(value int64) int64 {
	for power := int64(1); ; power *= 10 {
		for _, step := range []int64{power, 2 * power, 5 * power} {
			if step >= (value+4)/5 {
				return step
			}
		}
	}
}

// short writes a round number for an axis.
func short(value float64) string {
	unit := 0
	for ; value >= 1000; unit++ {
		value /= 1000
	}
	return strconv.FormatFloat(value, 'g', 4, 64) + strings.TrimSpace(" kMGTPE"[unit:unit+1])
}

// timeTicks marks up to eight round times.
func timeTicks(axis policy.Window, zone *time.Location) []tick {
	length, start := axis.End.Sub(axis.Start), axis.Start.Time().In(zone)
	t, layout := time.Date(start.Year(), start.Month(), start.Day(), 0, 0, 0, 0, zone), "15:04"
	var next func(time.Time) time.Time
	switch {
	case length > 120*day:
		t, layout = t.AddDate(0, 0, 1-t.Day()), "Jan 2006"
		next = func(t time.Time) time.Time { return t.AddDate(0, int(length/(240*day))+1, 0) }
	case length > 3*day:
		layout = "2 Jan"
		next = func(t time.Time) time.Time { return t.AddDate(0, 0, int(length/(8*day))+1) }
	default:
		step := 12 * time.Hour
		for _, minutes := range []int{360, 180, 60, 30, 10, 5, 2} {
			if finer := time.Duration(minutes) * time.Minute; length <= 8*finer {
				step = finer
			}
		}
		if length > day {
			layout = "Mon 15:04"
		}
		next = func(t time.Time) time.Time { return t.Add(step) }
	}
	var ticks []tick
	for ; t.Before(axis.End.Time()); t = next(t) {
		// A label at the very end would be cut off.
		if x := xOf(axis, policy.InstantOf(t)); !t.Before(start) && x < plotRight-24 {
			ticks = append(ticks, tick{x, t.Format(layout)})
		}
	}
	return ticks
}

// gauge lays values end to end, as percentages of a whole that they may pass.
func gauge(whole int64, series []string, values ...int64) []box {
	var sum int64
	for _, value := range values {
		sum += max(0, value)
	}
	var boxes []box
	var x float64
	for i, value := range values {
		if value > 0 {
			width := 100 * float64(value) / float64(max(whole, sum))
			boxes = append(boxes, box{Class: series[i], X: tenth(x), Width: tenth(max(width, 0.5))})
			x += width
		}
	}
	return boxes
}
