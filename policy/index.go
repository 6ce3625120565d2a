package policy

import (
	"cmp"
	"slices"
)

// index finds the few limits, or terms of a meter, that a request may match. Each is under one field
// or attribute that a request must have in order to match it, or else in always.
type index[T any] struct {
	always      []T
	byField     [len(fieldNames)]*valueIndex[T]
	byAttribute map[string]*valueIndex[T]
}

// valueIndex finds the items that one key's value may match.
type valueIndex[T any] struct {
	byValue map[string][]T
	// byPrefix holds globs by the text before their first star; the prefix "" is any value.
	byPrefix      map[string][]T
	prefixLengths []int
}

// filing is one way to index an item: under all of these values and prefixes of one key.
type filing struct {
	key
	values, prefixes []string
}

func filingsOf(conditions []condition) []filing {
	var filings []filing
	for _, c := range conditions {
		if c.is != nil {
			f := filing{key: c.key, values: c.is.exact}
			for _, g := range c.is.globs {
				f.prefixes = append(f.prefixes, g[0])
			}
			if len(c.is.networks) > 0 {
				f.prefixes = append(f.prefixes, "")
			}
			filings = append(filings, f)
		} else if c.present {
			filings = append(filings, filing{key: c.key, prefixes: []string{""}})
		}
	}
	return filings
}

// newIndex files each item under whichever of its keys it shares with the fewest other items, so
// that a lookup yields few candidates.
func newIndex[T any](items []T, filings func(T) []filing) index[T] {
	// A few items are quicker to try than to look up.
	const few = 8
	if len(items) <= few {
		return index[T]{always: items}
	}
	type place struct {
		key, text string
		prefix    bool
	}
	crowd := map[place]int{}
	count := func(f filing, add int) (most int) {
		for i, text := range slices.Concat(f.values, f.prefixes) {
			p := place{f.name, text, i >= len(f.values)}
			crowd[p] += add
			most = max(most, crowd[p])
		}
		return most
	}
	for _, item := range items {
		for _, f := range filings(item) {
			count(f, 1)
		}
	}
	x := index[T]{byAttribute: map[string]*valueIndex[T]{}}
	for _, item := range items {
		choices := filings(item)
		if len(choices) == 0 {
			x.always = append(x.always, item)
			continue
		}
		f := slices.MinFunc(choices, func(a, b filing) int { return cmp.Compare(count(a, 0), count(b, 0)) })
		if f.field == notAField {
			x.byAttribute[f.name] = x.byAttribute[f.name].with(item, f)
		} else {
			x.byField[f.field] = x.byField[f.field].with(item, f)
		}
	}
	return x
}

// ordered reports that candidates come in the order of the items, and each once.
func (x *index[T]) ordered() bool { return x.byAttribute == nil }

func (x *index[T]) appendCandidates(items []T, m *Match) []T {
	items = append(items, x.always...)
	if x.ordered() {
		return items
	}
	for f, values := range x.byField {
		items = values.appendCandidates(items, m.fields[f])
	}
	for i := range m.attributes {
		items = x.byAttribute[m.attributes[i].name].appendCandidates(items, m.attributes[i].raw)
	}
	return items
}

// with adds an item to the index, which may be nil, and returns the index.
func (x *valueIndex[T]) with(item T, f filing) *valueIndex[T] {
	if x == nil {
		x = &valueIndex[T]{byValue: map[string][]T{}, byPrefix: map[string][]T{}}
	}
	for _, value := range f.values {
		x.byValue[value] = append(x.byValue[value], item)
	}
	for _, prefix := range f.prefixes {
		x.byPrefix[prefix] = append(x.byPrefix[prefix], item)
		if !slices.Contains(x.prefixLengths, len(prefix)) {
			x.prefixLengths = append(x.prefixLengths, len(prefix))
		}
	}
	return x
}

func (x *valueIndex[T]) appendCandidates(items []T, value string) []T {
	if x == nil || value == "" {
		return items
	}
	items = append(items, x.byValue[value]...)
	for _, length := range x.prefixLengths {
		if length <= len(value) {
			items = append(items, x.byPrefix[value[:length]]...)
		}
	}
	return items
}
