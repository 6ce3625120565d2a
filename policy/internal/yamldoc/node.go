package yamldoc

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/cockroachdb/apd/v3"
	"go.yaml.in/yaml/v4"
	"golang.org/x/text/unicode/norm"
)

// Node is a value in a document. The zero Node is an absent value: it reads as empty, with no fault.
// A reader that meets a value of the wrong type records a fault and returns a zero value.
type Node struct {
	doc  *Document
	yaml *yaml.Node
	// key is the mapping key that the value belongs to, or nil.
	key   *yaml.Node
	scope *scope
}

// scope says what a node is part of, as in `plan "pro", limit "daily"`.
type scope struct {
	outer      *scope
	noun, name string
}

func (s *scope) String() string {
	if s.outer == nil {
		return fmt.Sprintf("%s %q", s.noun, s.name)
	}
	return fmt.Sprintf("%s, %s %q", s.outer, s.noun, s.name)
}

// In names the thing that the node and its children describe, for messages.
func (n Node) In(noun, name string) Node {
	n.scope = &scope{n.scope, noun, name}
	return n
}

// Under returns the node with its faults reported as part of other, in other's document.
func (n Node) Under(other Node) Node {
	n.doc, n.scope = other.doc, other.scope
	return n
}

// Detached returns the node with a list of faults of its own, to read it again later.
func (n Node) Detached() Node {
	n.doc = &Document{file: n.doc.file}
	return n
}

// Err returns the faults of the node's document.
func (n Node) Err() error { return n.doc.Err() }

// Faults counts the faults of the node's document.
func (n Node) Faults() int { return len(n.doc.faults) }

// Identity is equal for nodes that are the same written value.
func (n Node) Identity() *yaml.Node { return n.yaml }

// Position is where the node's key stands, or the node itself if it has none.
func (n Node) Position() Position {
	at := n.Key().yaml
	return Position{n.doc.file, at.Line, at.Column}
}

// Key returns the key that the value belongs to, or the value itself if it has none.
func (n Node) Key() Node {
	if n.key != nil {
		n.yaml = n.key
	}
	return n
}

// Failf records a fault at the node.
func (n Node) Failf(format string, args ...any) {
	if n.yaml == nil || len(n.doc.faults) >= maxFaults {
		return
	}
	message := fmt.Sprintf(format, args...)
	if n.scope != nil {
		message = n.scope.String() + ": " + message
	}
	n.doc.fail(n.yaml, message)
}

// Unknown records that name is not among the known ones, and suggests the nearest.
func (n Node) Unknown(noun, name string, known func() []string) {
	if n.yaml != nil && len(n.doc.faults) < maxFaults {
		n.Failf("unknown %s %s%s", noun, quote(name), Suggest(name, known()))
	}
}

// Suggest returns the end of a message about an unknown name: the nearest known one, or a few of them.
func Suggest(name string, known []string) string {
	const longest, listed = 64, 24
	lower := strings.ToLower(name[:min(len(name), longest)])
	nearest, distance := "", max(2, len(lower)/2)+1
	for _, candidate := range known {
		if d := levenshtein.ComputeDistance(lower, strings.ToLower(candidate)); d < distance {
			nearest, distance = candidate, d
		}
	}
	switch {
	case nearest != "":
		return fmt.Sprintf("; did you mean %q?", nearest)
	case len(known) == 0:
		return "; none is defined"
	case len(known) > listed:
		return ""
	}
	return "; choose from " + strings.Join(known, ", ")
}

func quote(text string) string { return fmt.Sprintf("%.80q", text) }

// Wantf records that the node is not what it should be.
func (n Node) Wantf(format string, args ...any) {
	if n.yaml == nil {
		return
	}
	subject, found := "this", quote(n.yaml.Value)
	if n.key != nil {
		subject = n.key.Value
	}
	switch {
	case n.IsMapping():
		found = "a mapping"
	case n.IsList():
		found = "a list"
	case n.IsNull():
		found = "empty"
	}
	n.Failf("%s must be %s, but is %s", subject, fmt.Sprintf(format, args...), found)
}

// Present reports whether the value was written at all.
func (n Node) Present() bool { return n.yaml != nil }

// IsNull reports whether the value was written as null, or left empty.
func (n Node) IsNull() bool { return n.yaml != nil && isNull(n.yaml) }

// IsMapping reports whether the value has keys.
func (n Node) IsMapping() bool { return n.yaml != nil && n.yaml.Kind == yaml.MappingNode }

// IsList reports whether the value is a sequence.
func (n Node) IsList() bool { return n.yaml != nil && n.yaml.Kind == yaml.SequenceNode }

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func (n Node) child(key, value *yaml.Node) Node {
	if value.Kind == yaml.AliasNode {
		value = value.Alias
	}
	return Node{n.doc, value, key, n.scope}
}

// Entry is one key of a mapping, with its value.
type Entry struct {
	Name string
	Node
}

// Entries returns a mapping's entries in order, and then those that it merges in with `<<`.
func (n Node) Entries() []Entry {
	if !n.IsMapping() {
		n.Wantf("a mapping of keys to values")
		return nil
	}
	entries := make([]Entry, 0, len(n.yaml.Content)/2)
	lines := make(map[string]int, len(n.yaml.Content)/2)
	var merged []Node
	for pair := range slices.Chunk(n.yaml.Content, 2) {
		key, value := n.child(nil, pair[0]), n.child(pair[0], pair[1])
		if key.yaml.Value == "<<" && key.yaml.Style == 0 {
			merged = append(merged, value.List()...)
			continue
		}
		name := key.Text()
		if line, repeated := lines[name]; repeated {
			key.Failf("%s is already defined on line %d", quote(name), line)
			continue
		}
		lines[name] = key.yaml.Line
		entries = append(entries, Entry{name, value})
	}
	for _, source := range merged {
		for _, entry := range source.Entries() {
			if _, own := lines[entry.Name]; !own {
				lines[entry.Name] = 0
				entries = append(entries, entry)
			}
		}
	}
	return entries
}

// Written returns a mapping's entries as they stand, with any repeats, and with what `<<` merges in its place.
// It is for the files of a program that lets the last of a key's values win.
func (n Node) Written() (entries []Entry) {
	if !n.IsMapping() {
		return n.Entries()
	}
	for pair := range slices.Chunk(n.yaml.Content, 2) {
		key, value := n.child(nil, pair[0]), n.child(pair[0], pair[1])
		if key.yaml.Value != "<<" || key.yaml.Style != 0 {
			entries = append(entries, Entry{key.yaml.Value, value})
			continue
		}
		for _, source := range slices.Backward(value.List()) {
			entries = append(entries, source.Written()...)
		}
	}
	return entries
}

// Fields are a mapping's values by key.
type Fields map[string]Node

// Fields reads a mapping that may hold only the known keys.
func (n Node) Fields(known []string) Fields {
	fields := Fields{}
	for _, entry := range n.Entries() {
		if !slices.Contains(known, entry.Name) {
			entry.Key().Unknown("key", entry.Name, func() []string { return known })
			continue
		}
		fields[entry.Name] = entry.Node
	}
	return fields
}

// List returns a sequence's elements. A single value is a list of one.
func (n Node) List() []Node {
	if n.yaml == nil {
		return nil
	}
	if !n.IsList() {
		return []Node{n}
	}
	list := make([]Node, len(n.yaml.Content))
	for i, element := range n.yaml.Content {
		list[i] = n.child(n.key, element)
	}
	return list
}

// Text returns a scalar as it was written, so that 007 and no stay text, in Unicode's composed form.
func (n Node) Text() string {
	if n.yaml == nil {
		return ""
	}
	if n.yaml.Kind != yaml.ScalarNode || n.IsNull() {
		n.Wantf("a single value")
		return ""
	}
	return norm.NFC.String(n.yaml.Value)
}

// Choice returns one of the choices, in any letter case. The first is the default.
func Choice[T ~string](n Node, choices ...T) T {
	if !n.Present() {
		return choices[0]
	}
	text := n.Text()
	names := make([]string, len(choices))
	for i, choice := range choices {
		if strings.EqualFold(text, string(choice)) {
			return choice
		}
		names[i] = string(choice)
	}
	n.Wantf("one of %s", strings.Join(names, ", "))
	return choices[0]
}

// Bool reads true or false, also as yes, no, on or off.
func (n Node) Bool() bool {
	switch strings.ToLower(n.Text()) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
	default:
		n.Wantf("true or false")
	}
	return false
}

// Int reads a whole number from least to most. An absent or faulty one reads as least.
func (n Node) Int(least, most int64) int64 {
	if number, ok := ParseInt(n.Text()); ok && least <= number && number <= most {
		return number
	}
	n.Wantf("a whole number from %d to %d", least, most)
	return least
}

// ParseInt reads a whole number, also as 1_000_000 or 1e6. It refuses 1.000, which may mean a thousand.
func ParseInt(text string) (int64, bool) {
	text = strings.ReplaceAll(strings.TrimSpace(text), "_", "")
	if !strings.ContainsAny(text, "eE") {
		number, err := strconv.ParseInt(text, 10, 64)
		return number, err == nil
	}
	decimal, ok := ParseDecimal(text)
	if !ok {
		return 0, false
	}
	number, err := decimal.Int64()
	return number, err == nil
}

// ParseDecimal reads a finite decimal with at most 18 digits on either side of the point.
func ParseDecimal(text string) (*apd.Decimal, bool) {
	const digits = 18
	if len(text) > 3*digits {
		return nil, false
	}
	d, _, err := apd.NewFromString(strings.ReplaceAll(strings.TrimSpace(text), "_", ""))
	return d, err == nil && d.Form == apd.Finite && d.Exponent >= -digits && d.NumDigits()+int64(d.Exponent) <= digits
}

// Value returns the node as maps, slices and scalars that encoding/json can write.
func (n Node) Value() any {
	switch {
	case n.IsMapping():
		object := map[string]any{}
		for _, entry := range n.Entries() {
			object[entry.Name] = entry.Value()
		}
		return object
	case n.IsList():
		list := []any{}
		for _, element := range n.List() {
			list = append(list, element.Value())
		}
		return list
	case n.yaml == nil || n.IsNull():
		return nil
	}
	var scalar any
	if tag := n.yaml.ShortTag(); (tag == "!!int" || tag == "!!float" || tag == "!!bool") && n.yaml.Decode(&scalar) == nil {
		return scalar
	}
	return n.Text()
}
