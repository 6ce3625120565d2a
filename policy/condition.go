package policy

import (
	"slices"
	"strings"

	"quotaledger/policy/internal/yamldoc"
)

// field is a part of a request that `match` and `per` can name, other than an attribute.
type field int

const (
	tenantField field = iota
	appField
	endpointField
	methodField
	pathField
	notAField field = -1
)

var (
	fieldNames    = [...]string{"tenant", "app", "endpoint", "method", "path"}
	conditionKeys = []string{"is", "not", "present", "cidr"}
)

// key names a field or an attribute.
type key struct {
	name    string
	field   field
	private bool
}

func (c *compiler) key(name string) key {
	k := key{name, field(slices.Index(fieldNames[:], name)), c.kept[name]}
	if k.field == notAField {
		c.reads[name] = true
	}
	return k
}

// condition is one key of a `match`. An empty value counts as absent.
type condition struct {
	key
	is, not          *patterns
	present, missing bool
}

func (c *condition) holds(value string) bool {
	if value == "" {
		return c.is == nil && !c.present
	}
	return !c.missing && (c.is == nil || c.is.match(value)) && (c.not == nil || !c.not.match(value))
}

func (c *compiler) readMatch(n yamldoc.Node) []condition {
	conditions, done := c.matches[n.Identity()]
	if done {
		return conditions
	}
	for _, entry := range n.Entries() {
		cond := condition{key: c.key(readName(entry.Key()))}
		f := yamldoc.Fields{"is": entry.Node}
		if entry.IsMapping() {
			if f = entry.Fields(conditionKeys); len(entry.Entries()) == 0 {
				entry.Wantf("a value, a list, {not: ...}, {cidr: ...} or {present: true}")
			}
		}
		cond.is, cond.not = c.readPatterns(f["is"], cond.key), c.readPatterns(f["not"], cond.key)
		if f["cidr"].Present() {
			if cond.is != nil {
				f["cidr"].Failf("`cidr` cannot stand beside `is`; list both under `is`, as in [unknown, {cidr: 10.0.0.0/8}]")
			}
			cond.is = &patterns{networks: readNetworks(f["cidr"], cond.key).tidy()}
		}
		if f["present"].Present() {
			cond.present = f["present"].Bool()
			cond.missing = !cond.present
		}
		conditions = append(conditions, cond)
	}
	slices.SortFunc(conditions, func(a, b condition) int { return strings.Compare(a.name, b.name) })
	c.matches[n.Identity()] = conditions
	return conditions
}

// patterns is a set of values, globs and address ranges.
type patterns struct {
	// exact is sorted.
	exact    []string
	globs    []glob
	networks networks
}

// glob is the literal parts of a pattern, between its stars.
type glob []string

func (c *compiler) readPatterns(n yamldoc.Node, of key) *patterns {
	if !n.Present() {
		return nil
	}
	p := &patterns{}
	list := n.List()
	if len(list) == 0 {
		n.Failf("the list is empty; give at least one value")
	}
	for _, element := range list {
		if element.IsMapping() {
			if len(element.Entries()) == 0 {
				element.Wantf("a value, a list or {cidr: ...}")
			}
			p.networks = append(p.networks, readNetworks(element.Fields([]string{"cidr"})["cidr"], of)...)
			continue
		}
		c.doubtRange(element, of)
		text := element.Text()
		if text == "" {
			element.Failf("an empty value counts as absent; write {present: false}")
		}
		if of.field == methodField {
			text = strings.ToUpper(text)
		}
		if parts := splitGlob(text); len(parts) == 1 {
			p.exact = append(p.exact, parts[0])
		} else {
			p.globs = append(p.globs, parts)
		}
	}
	slices.Sort(p.exact)
	p.exact, p.networks = slices.Compact(p.exact), p.networks.tidy()
	return p
}

// splitGlob cuts a pattern at its stars. A backslash makes a star or backslash after it literal.
func splitGlob(pattern string) glob {
	var parts glob
	var part []byte
	for i := 0; i < len(pattern); i++ {
		switch {
		case pattern[i] == '*':
			parts, part = append(parts, string(part)), part[:0]
			continue
		case strings.HasPrefix(pattern[i:], `\*`), strings.HasPrefix(pattern[i:], `\\`):
			i++
		}
		part = append(part, pattern[i])
	}
	return append(parts, string(part))
}

// onlyExact reports whether exact lists every value that matches.
func (p *patterns) onlyExact() bool { return len(p.globs) == 0 && len(p.networks) == 0 }

func (p *patterns) match(value string) bool {
	if len(p.exact) == 1 && p.onlyExact() {
		return p.exact[0] == value
	}
	if _, found := slices.BinarySearch(p.exact, value); found {
		return true
	}
	return p.networks.contain(value) || slices.ContainsFunc(p.globs, func(g glob) bool { return g.match(value) })
}

func (g glob) match(value string) bool {
	value, ok := strings.CutPrefix(value, g[0])
	for _, part := range g[1 : len(g)-1] {
		if !ok {
			break
		}
		_, value, ok = strings.Cut(value, part)
	}
	return ok && strings.HasSuffix(value, g[len(g)-1])
}
