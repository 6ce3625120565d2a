package enforcer

import (
	"cmp"
	"slices"
)

// addParts adds the parts in an order that follows from what they hold, so that nothing about the decision can depend
// on the order in which they were given.
func (c *call) addParts(parts []Part) {
	c.given = c.given[:0]
	for i := range parts {
		c.given = append(c.given, i)
	}
	slices.SortFunc(c.given, func(i, j int) int { return compareParts(&parts[i], &parts[j]) })
	for _, i := range c.given {
		c.addPart(&parts[i])
	}
}

func compareParts(a, b *Part) int {
	order := cmp.Or(
		cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.App, b.App), cmp.Compare(a.Endpoint, b.Endpoint),
		cmp.Compare(a.Method, b.Method), cmp.Compare(a.Path, b.Path), slices.Compare(a.Blank, b.Blank),
	)
	if order == 0 {
		order = compareMaps(a.Attributes, b.Attributes)
	}
	if order != 0 {
		return order
	}
	return cmp.Or(
		compareMaps(a.Usage, b.Usage), compareFlags(a.Look, b.Look), compareFlags(a.Refund, b.Refund),
		cmp.Compare(a.Override.Period, b.Override.Period), cmp.Compare(a.Override.Count, b.Override.Count),
	)
}

// compareMaps orders two maps by the least key at which they differ. The map that lacks that key comes last.
func compareMaps[V cmp.Ordered](a, b map[string]V) (order int) {
	var least string
	differ := func(key string, how int) {
		if how != 0 && (order == 0 || key < least) {
			least, order = key, how
		}
	}
	for key, value := range a {
		if other, both := b[key]; both {
			differ(key, cmp.Compare(value, other))
		} else {
			differ(key, -1)
		}
	}
	for key := range b {
		if _, both := a[key]; !both {
			differ(key, 1)
		}
	}
	return order
}

func compareFlags(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}
