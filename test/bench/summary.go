package main

import (
	"fmt"
	"io"
	"math"
	"strconv"
)

// summary collects the targets that the parts have measured.
type summary struct {
	rows []string
	// checkAtUsual is the µs of a check with 10,000 tenants, once that has been measured.
	checkAtUsual float64
}

// target adds a figure that has a bound of its own.
func (s *summary) target(figure string, ours float64, unit string, atMost float64) {
	s.add(figure, "≤ "+number(atMost)+" "+unit, number(ours)+" "+unit, "", "", verdict(ours, ours <= atMost))
}

// ratio adds a figure that is bounded by a multiple of another, such as the peer's. The other is 0 if it was not measured.
func (s *summary) ratio(figure string, ours, other float64, unit string, atMost float64) {
	s.compare(figure, ours, other, unit, "≤ "+number(atMost), ours/other <= atMost)
}

func (s *summary) ratioAtLeast(figure string, ours, other float64, unit string, atLeast float64) {
	s.compare(figure, ours, other, unit, "≥ "+number(atLeast), ours/other >= atLeast)
}

func (s *summary) compare(figure string, ours, other float64, unit, bound string, met bool) {
	if other == 0 {
		s.add(figure, bound+" ×", number(ours)+" "+unit, "", "", "not compared")
		return
	}
	s.add(figure, bound+" ×", number(ours)+" "+unit, number(other)+" "+unit, number(ours/other), verdict(ours, met))
}

func (s *summary) add(figure, target, ours, other, ratio, met string) {
	s.rows = append(s.rows, fmt.Sprintf("| %s | %s | %s | %s | %s | %s |", figure, target, ours, other, ratio, met))
}

// noFigure stands for that of a run that failed or does not count.
var noFigure = math.NaN()

func verdict(ours float64, met bool) string {
	switch {
	case math.IsNaN(ours):
		return "**no**: the run does not count"
	case met:
		return "yes"
	}
	return "**no**"
}

// number keeps three digits, and all those before the point.
func number(n float64) string {
	if n >= 1000 {
		return strconv.FormatFloat(n, 'f', 0, 64)
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(n, 'e', 2, 64), 64) // It reads what it wrote.
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func (s *summary) print(to io.Writer) {
	if len(s.rows) == 0 {
		return
	}
	fmt.Fprint(to, "\n## Targets\n\n| figure | target | quotaledger | the peer, or as the figure says | ratio | met |\n|---|---|---|---|---|---|\n")
	for _, row := range s.rows {
		fmt.Fprintln(to, row)
	}
}
