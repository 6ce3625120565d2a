package fromenvoy

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"quotaledger/policy/internal/yamldoc"
)

// embeddedConfig matches a string that may hold a config file, in YAML or JSON.
var embeddedConfig = regexp.MustCompile(`(?m)(^\s*|[{,]\s*)["']?descriptors["']?\s*:`)

// embeddedMisspelt matches one that may hold a config file whose `descriptors` is misspelt.
var embeddedMisspelt = regexp.MustCompile(`(?s)\bdomain["']?\s*:.*\brate_limit["']?\s*:|\brate_limit["']?\s*:.*\bdomain["']?\s*:`)

// configsIn returns the configs in a file: the file itself, or those that a Kubernetes manifest or a Helm chart's values hold.
func (r *reader) configsIn(file File) ([]yamldoc.Node, error) {
	roots, err := yamldoc.ReadAll(file.Name, file.Text)
	if err != nil {
		return nil, err
	}
	if len(roots) > 0 && isConfigFile(roots[0]) {
		if len(roots) > 1 {
			r.warn(roots[1], "left out the YAML documents from here on, since envoyproxy/ratelimit reads only a file's first; to keep one, give it a file of its own")
		}
		return roots[:1], nil
	}
	f := finder{file: file.Name, seen: map[any]bool{}}
	for _, root := range roots {
		f.search(root, false)
	}
	if len(f.configs) == 0 && len(f.errs) == 0 {
		return nil, fmt.Errorf("%s: found no `domain` with `descriptors`, at the top or within a manifest or a chart's values", file.Name)
	}
	return f.configs, errors.Join(f.errs...)
}

// isConfigFile reports whether a document is one that the service would be given as it is, perhaps with a misspelt key.
func isConfigFile(root yamldoc.Node) bool {
	if !root.IsMapping() {
		return false
	}
	entries := root.Written()
	return has(root, "descriptors") || has(root, "domain") && !slices.ContainsFunc(entries, func(e yamldoc.Entry) bool { return e.IsMapping() })
}

func has(n yamldoc.Node, key string) bool {
	return n.IsMapping() && slices.ContainsFunc(n.Written(), func(e yamldoc.Entry) bool { return e.Name == key })
}

type finder struct {
	file    string
	configs []yamldoc.Node
	errs    []error
	// seen keeps a config that has an alias from being found twice.
	seen map[any]bool
}

// search looks in no string of an embedded file. So it skips the copy of a manifest that kubectl keeps in an annotation.
func (f *finder) search(n yamldoc.Node, embedded bool) {
	if f.seen[n.Identity()] {
		return
	}
	f.seen[n.Identity()] = true
	switch {
	case n.IsList():
		for _, element := range n.List() {
			f.search(element, embedded)
		}
	case isConfig(n):
		f.configs = append(f.configs, n)
	case n.IsMapping():
		for _, entry := range n.Written() {
			f.search(entry.Node, embedded)
		}
	case !embedded && !n.IsNull() && (embeddedConfig.MatchString(n.Text()) || embeddedMisspelt.MatchString(n.Text())):
		roots, err := yamldoc.ReadAll(fmt.Sprintf("%s[%s]", f.file, n.Key().Text()[:min(len(n.Key().Text()), 80)]), []byte(n.Text()))
		if err != nil {
			f.errs = append(f.errs, err)
		} else if len(roots) > 0 {
			f.search(roots[0], true)
		}
	}
}

// isConfig tells the service's descriptors from those of Envoy's own filters, which have no `key`. One that lacks
// its domain, or has its descriptors under another key, is found too, so that it is refused and not passed over.
func isConfig(n yamldoc.Node) bool {
	return n.IsMapping() && slices.ContainsFunc(n.Written(), func(e yamldoc.Entry) bool {
		if e.Name != "descriptors" {
			return has(n, "domain") && holdsLimit(e.Node, maxMisspeltDepth)
		}
		return has(n, "domain") || slices.ContainsFunc(e.List(), func(d yamldoc.Node) bool { return has(d, "key") })
	})
}

// maxMisspeltDepth is how many levels of descriptors holdsLimit looks through. An alias could make them endless.
const maxMisspeltDepth = 3

// holdsLimit reports whether n is a descriptor, or a list of them, with a limit or with descriptors of its own.
// A `key` alone is not enough: a chart's `tolerations` have one too.
func holdsLimit(n yamldoc.Node, depth int) bool {
	descriptors := []yamldoc.Node{n}
	if n.IsList() {
		descriptors = n.List()
	}
	return depth > 0 && slices.ContainsFunc(descriptors, func(d yamldoc.Node) bool {
		return has(d, "key") && slices.ContainsFunc(d.Written(), func(e yamldoc.Entry) bool {
			return e.Name == "rate_limit" || e.Name == "descriptors" || holdsLimit(e.Node, depth-1)
		})
	})
}
