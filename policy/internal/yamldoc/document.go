// Package yamldoc reads a YAML file strictly and within bounds, and reports each fault with its
// file, line and column. Reading goes on after a fault, so that one run shows several.
package yamldoc

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// The bounds of a document.
const (
	MaxBytes = 32 << 20
	maxDepth = 64
	// Aliases may grow a document to expansionFactor times its written size, or to freeExpansion nodes.
	expansionFactor = 20
	freeExpansion   = 1_000_000
	maxFaults       = 20
)

// Position is a place in a file.
type Position struct {
	File         string
	Line, Column int
}

// String returns FILE:LINE:COLUMN.
func (p Position) String() string { return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column) }

// Compare orders the positions of one file.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Line, other.Line), cmp.Compare(p.Column, other.Column))
}

type fault struct {
	at      Position
	message string
}

// Document collects the faults found in one file.
type Document struct {
	file   string
	faults []fault
}

// Read parses a file that holds one YAML document, and returns its root.
func Read(file string, text []byte) (Node, error) {
	roots, err := ReadAll(file, text)
	switch {
	case err != nil:
		return Node{}, err
	case len(roots) == 0:
		return Node{doc: &Document{file: file}, yaml: &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: 1, Column: 1}}, nil
	case len(roots) > 1:
		roots[1].Failf("a second YAML document starts here; a file holds one")
		return Node{}, roots[1].Err()
	}
	return roots[0], nil
}

// ReadAll returns the root of each YAML document in a file that is not empty. They share their bounds and their faults.
func ReadAll(file string, text []byte) ([]Node, error) {
	if len(text) > MaxBytes {
		return nil, fmt.Errorf("%s: the file is larger than the limit of %d MiB", file, MaxBytes>>20)
	}
	all := Node{doc: &Document{file: file}, yaml: &yaml.Node{Kind: yaml.SequenceNode}}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var next yaml.Node
		if err := decoder.Decode(&next); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, syntaxError(file, text, err)
		}
		if len(next.Content) > 0 && !isNull(next.Content[0]) {
			all.yaml.Content = append(all.yaml.Content, next.Content[0])
		}
	}
	m := measurer{doc: all.doc, anchors: map[*yaml.Node]extent{}, most: max(freeExpansion, expansionFactor*written(all.yaml))}
	m.measure(all.yaml, 0)
	return all.List(), all.Err()
}

func syntaxError(file string, text []byte, err error) error {
	load, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return fmt.Errorf("%s: not valid YAML: %w", file, err)
	}
	at := Position{file, load.Mark.Line, max(1, load.Mark.Column)}
	if at.Line == 0 {
		// A fault of the encoding has only an offset.
		at.Line = 1 + bytes.Count(text[:min(load.Mark.Index, len(text))], []byte("\n"))
	}
	message := load.Message
	if from := load.ContextMark.Line; from != 0 && from != at.Line {
		message += fmt.Sprintf(" (%s from line %d)", load.ContextMsg, from)
	}
	switch noBreak := bytes.Index(text, []byte(":\u00a0")); {
	case strings.Contains(message, "UTF-8"):
		message += "; save the file as UTF-8"
	case bytes.HasPrefix(bytes.TrimSpace(text), []byte("```")):
		message += "; remove the Markdown fence around the file"
	case noBreak >= 0 && strings.Contains(message, "mapping values"):
		message += fmt.Sprintf("; line %d has a no-break space after a colon, where YAML needs a plain one", 1+bytes.Count(text[:noBreak], []byte("\n")))
	case strings.Contains(message, "cannot start any token"), strings.Contains(message, "tab character"):
		message += "; indent with spaces, not tabs, and quote a value that starts with a sign"
	case strings.Contains(message, "',' or '}'"):
		message += `; close the brace, and quote a value that holds one, as in "GET /a/{id}"`
	case strings.Contains(message, "alphabetic or numeric"):
		message += `; quote a value that starts with *`
	}
	return fmt.Errorf("%s: not valid YAML: %s", at, message)
}

func (d *Document) fail(at *yaml.Node, message string) {
	f := fault{Position{d.file, at.Line, at.Column}, message}
	// A value that is inherited or aliased is read many times, and its first fault says it all.
	if len(d.faults) < maxFaults && !slices.ContainsFunc(d.faults, func(old fault) bool { return old.at == f.at }) {
		d.faults = append(d.faults, f)
	}
}

// Err returns the faults so far, one a line in the file's order, or nil.
func (d *Document) Err() error {
	var errs []error
	for _, f := range slices.SortedFunc(slices.Values(d.faults), func(a, b fault) int { return a.at.Compare(b.at) }) {
		errs = append(errs, fmt.Errorf("%s: %s", f.at, f.message))
	}
	return errors.Join(errs...)
}

// weight counts a long scalar as several nodes, since each use of it costs its length.
func weight(n *yaml.Node) int { return 1 + len(n.Value)/32 }

func written(n *yaml.Node) int {
	size := weight(n)
	for _, child := range n.Content {
		size += written(child)
	}
	return size
}

// extent is the size and depth of a node with its aliases expanded.
type extent struct{ size, depth int }

// measurer bounds a document's expansion without expanding it.
type measurer struct {
	doc     *Document
	anchors map[*yaml.Node]extent
	most    int
}

func (m *measurer) measure(n *yaml.Node, depth int) extent {
	e := extent{weight(n), 1}
	if n.Kind == yaml.AliasNode {
		var done bool
		if e, done = m.anchors[n.Alias]; !done {
			m.doc.fail(n, fmt.Sprintf("alias *%s is inside the value that it names", n.Value))
		}
	}
	if depth+e.depth-1 > maxDepth {
		m.doc.fail(n, fmt.Sprintf("values are nested more than %d deep", maxDepth))
	}
	for _, child := range n.Content {
		if len(m.doc.faults) > 0 {
			break
		}
		inner := m.measure(child, depth+1)
		e = extent{e.size + inner.size, max(e.depth, inner.depth+1)}
		if e.size > m.most && len(m.doc.faults) == 0 {
			m.doc.fail(child, fmt.Sprintf("aliases expand the file to more than %d values; write it with fewer aliases", m.most))
		}
	}
	if n.Anchor != "" {
		m.anchors[n] = e
	}
	return e
}
