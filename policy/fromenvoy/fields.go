package fromenvoy

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"quotaledger/policy/internal/yamldoc"
)

// fields is a mapping as the service's YAML library reads it. Of a key's values the last counts, except that
// mappings add up, and an empty value discards those before it.
type fields map[string][]yamldoc.Node

// fields reads mappings as one. The service accepts any of its keys anywhere, and ignores one that is out of place.
func (r *reader) fields(known []string, mappings ...yamldoc.Node) fields {
	f := fields{}
	for _, n := range mappings {
		for _, entry := range n.Written() {
			switch {
			case slices.Contains(known, entry.Name):
				f.add(entry)
			case slices.Contains(serviceKeys, entry.Name):
				r.warn(entry.Node, "left out `%s`, which envoyproxy/ratelimit ignores in this place", entry.Name)
			default:
				entry.Key().Unknown("key", entry.Name, func() []string { return known })
			}
		}
	}
	return f
}

func (f fields) add(entry yamldoc.Entry) {
	if f[entry.Name] = append(f[entry.Name], entry.Node); entry.IsNull() {
		delete(f, entry.Name)
	}
}

// last returns the absent Node for a key that has no value.
func (f fields) last(key string) yamldoc.Node {
	if values := f[key]; len(values) > 0 {
		return values[len(values)-1]
	}
	return yamldoc.Node{}
}

func (f fields) text(key string) string { return f.last(key).Text() }

// flag also reads y and n, as YAML 1.1 does.
func (f fields) flag(key string) bool {
	if text := strings.ToLower(f.text(key)); text == "y" || text == "n" {
		return text == "y"
	}
	return f.last(key).Bool()
}

// count also reads 0x10 and 010, which is 8, as YAML 1.1 does.
func (f fields) count(key string) int64 {
	if n, err := strconv.ParseUint(strings.ReplaceAll(f.text(key), "_", ""), 0, 32); err == nil {
		return int64(n)
	}
	return f.last(key).Int(0, math.MaxUint32)
}
