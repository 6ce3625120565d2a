package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// bound is the most that a figure may be at the end of a soak: a multiple of what it was at the start, plus some slack.
type bound struct{ factor, slack float64 }

var unbounded = bound{slack: math.Inf(1)}

// trend is a figure's value after each span of a soak.
type trend struct {
	name   string
	bound  bound
	values []float64
}

// ends leaves out the first span. Of the others it returns the median of the first third and the lowest of the last
// third, so that one noisy span fails nothing.
func (t *trend) ends() (early, late float64) {
	values := t.values[1:]
	third := max(1, len(values)/3)
	return median(values[:third], func(v float64) float64 { return v }), slices.Min(values[len(values)-third:])
}

// trends are in the order of their first values.
type trends []*trend

func (t trends) named(name string) *trend {
	if i := slices.IndexFunc(t, func(t *trend) bool { return t.name == name }); i >= 0 {
		return t[i]
	}
	return nil
}

func (t *trends) add(name string, value float64, b bound) {
	if t.named(name) == nil {
		*t = append(*t, &trend{name: name, bound: b})
	}
	figure := t.named(name)
	figure.values = append(figure.values, value)
}

// check names each figure that grew past its bound.
func (t trends) check() error {
	var errs []error
	for _, figure := range t {
		early, late := figure.ends()
		if most := early*figure.bound.factor + figure.bound.slack; late > most {
			errs = append(errs, fmt.Errorf("%s grew from %s to %s, and may be at most %s", figure.name, number(early), number(late), number(most)))
		}
	}
	return errors.Join(errs...)
}

func (t trends) print() {
	columns := []string{"after span"}
	for span := range soakSpans {
		columns = append(columns, fmt.Sprint(span+1))
	}
	header(columns...)
	for _, figure := range t {
		fmt.Printf("| %s |", figure.name)
		for _, value := range figure.values {
			fmt.Printf(" %s |", number(value))
		}
		fmt.Println()
	}
}
