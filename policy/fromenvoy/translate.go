// Package fromenvoy translates the config files of envoyproxy/ratelimit into a policy that decides
// as they do. That service walks a tree to the one most specific descriptor, while a policy applies
// every limit that matches; so each limit here spells out the siblings that would have beaten it.
package fromenvoy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"quotaledger/policy"
)

// The attributes that the Envoy door adds to each descriptor.
const (
	domainAttribute = "envoy.domain"
	keysAttribute   = "envoy.keys"
)

// maxExclusions bounds the output: a catch-all repeats its siblings' values in each limit below it.
const maxExclusions = 1_000_000

// File is a config file, or a Kubernetes manifest or a Helm chart's values that hold some. Name is for messages.
type File struct {
	Name string
	Text []byte
}

// Translate returns the text of a checked policy. Files of one domain are merged.
func Translate(files ...File) ([]byte, error) {
	text, _, err := TranslateWithWarnings(files...)
	return text, err
}

// TranslateWithWarnings is Translate, and also names what the files hold to no effect, as FILE:LINE:COLUMN: warning: MESSAGE.
func TranslateWithWarnings(files ...File) (text []byte, warnings []string, err error) {
	var r reader
	for _, file := range files {
		err = errors.Join(err, r.read(file))
	}
	if err == nil {
		text, err = translate(r.domains)
	}
	return text, r.warnings, err
}

func translate(domains []*descriptor) ([]byte, error) {
	t := translator{names: map[string]int{}}
	for _, domain := range domains {
		t.walk(domain.value, domain, nil)
	}
	if t.exclusions > maxExclusions {
		return nil, fmt.Errorf("cannot translate: the limits under catch-all and wildcard descriptors would list more than %d sibling values", maxExclusions)
	}
	text, err := t.write()
	if err != nil {
		return nil, err
	}
	if _, err := policy.Parse("translated policy", text); err != nil {
		return nil, fmt.Errorf("cannot translate: %w", err)
	}
	return text, nil
}

// step is one descriptor on the way to a limit, with the values of the siblings that beat it.
type step struct {
	*descriptor
	beatenBy []string
}

// rule is one limit of the policy.
type rule struct {
	*rateLimit
	policyName, domain string
	path               []step
}

type translator struct {
	rules []rule
	// names counts the uses of each name.
	names      map[string]int
	exclusions int
}

// walk follows the service's order: an exact value, then the first wildcard that fits, then the bare key.
func (t *translator) walk(domain string, parent *descriptor, path []step) {
	exact, wildcards := map[string][]string{}, map[string][]string{}
	for _, d := range parent.children {
		if d.isWildcard() {
			wildcards[d.key] = append(wildcards[d.key], d.value)
		} else if d.value != "" {
			exact[d.key] = append(exact[d.key], d.value)
		}
	}
	for _, values := range exact {
		slices.Sort(values)
	}
	for _, d := range parent.children {
		s := step{descriptor: d}
		if d.value == "" {
			s.beatenBy = slices.Concat(exact[d.key], wildcards[d.key])
		} else if d.isWildcard() {
			s.beatenBy = rivals(d.value, exact[d.key], wildcards[d.key])
		}
		here := append(slices.Clip(path), s)
		if d.limit != nil {
			t.rules = append(t.rules, rule{d.limit, t.name(domain, here), domain, here})
			for _, s := range here {
				t.exclusions += len(s.beatenBy)
			}
		}
		if t.exclusions > maxExclusions {
			return
		}
		t.walk(domain, d, here)
	}
}

// rivals returns the sorted exact values and the earlier wildcards that may match what a wildcard does.
func rivals(wildcard string, exact, wildcards []string) []string {
	prefix, _, _ := strings.Cut(wildcard, "*")
	var found []string
	for i, _ := slices.BinarySearch(exact, prefix); i < len(exact) && strings.HasPrefix(exact[i], prefix); i++ {
		found = append(found, exact[i])
	}
	for _, earlier := range wildcards[:slices.Index(wildcards, wildcard)] {
		if other, _, _ := strings.Cut(earlier, "*"); strings.HasPrefix(other, prefix) || strings.HasPrefix(prefix, other) {
			found = append(found, earlier)
		}
	}
	return found
}

// name is the limit's own, or else its path, as in the service's metrics. A repeat is numbered.
func (t *translator) name(domain string, path []step) string {
	const longest = policy.MaxFieldLength - len(".replaces#1000000")
	parts := []string{domain}
	for _, s := range path {
		parts = append(parts, strings.TrimSuffix(s.key+"_"+s.value, "_"))
	}
	name := cmp.Or(path[len(path)-1].limit.name, strings.Join(parts, "."))
	name = strings.TrimSpace(strings.ToValidUTF8(name[:min(len(name), longest)], ""))
	if strings.HasSuffix(name, ".share") {
		name += "_"
	}
	return t.unique(name)
}

func (t *translator) unique(name string) string {
	if t.names[name]++; t.names[name] > 1 {
		return t.unique(name + "#" + strconv.Itoa(t.names[name]))
	}
	return name
}

func (t *translator) write() ([]byte, error) {
	named := map[[2]string][]string{}
	for _, r := range t.rules {
		named[[2]string{r.domain, r.name}] = append(named[[2]string{r.domain, r.name}], r.policyName)
	}
	shared := &yaml.Node{Kind: yaml.MappingNode}
	if len(t.rules) == 0 {
		// A policy cannot be empty. Every descriptor has a domain, so this limit meets none.
		var none yaml.Node
		if err := none.Encode(map[string]any{"unlimited": true, "match": map[string]any{domainAttribute: map[string]bool{"present": false}}}); err != nil {
			return nil, err
		}
		put(shared, "none", &none)
	}
	// replacing holds the limits so far that have a `replaces` of their own.
	replacing := map[string]bool{}
	for _, r := range t.rules {
		var replaces []string
		for _, name := range r.replaces {
			replaces = append(replaces, named[[2]string{r.domain, name}]...)
		}
		limit, err := r.limitNode()
		if err != nil {
			return nil, fmt.Errorf("cannot translate the metadata of limit %q: %w", r.policyName, err)
		}
		put(shared, r.policyName, limit)
		if len(replaces) == 0 {
			continue
		}
		if r.shadow || slices.ContainsFunc(replaces, func(name string) bool { return replacing[name] }) {
			// The service lets a shadow limit replace an enforced one, and limits replace each other in a circle.
			// In a policy, either takes a limit of its own.
			limit = &yaml.Node{Kind: yaml.MappingNode}
			put(limit, "unlimited", plain("true"))
			r.putMatch(limit)
			put(shared, t.unique(r.policyName+".replaces"), limit)
		} else {
			replacing[r.policyName] = true
		}
		put(limit, "replaces", list(replaces))
	}
	root := &yaml.Node{Kind: yaml.MappingNode, HeadComment: "Translated from envoyproxy/ratelimit by `quotaledger policy from-envoy`."}
	put(root, "unmatched", text("allow"))
	put(root, "shared", shared)
	var out bytes.Buffer
	dumper, err := yaml.NewDumper(&out, yaml.WithIndent(2), yaml.WithLineWidth(-1))
	if err != nil {
		return nil, err
	}
	err = errors.Join(dumper.Dump(root), dumper.Close())
	return out.Bytes(), err
}

func (r rule) limitNode() (*yaml.Node, error) {
	limit := &yaml.Node{Kind: yaml.MappingNode}
	if r.span == "" {
		put(limit, "unlimited", plain("true"))
	} else {
		put(limit, "rate", text(fmt.Sprintf("%d/%s", r.requests, r.span)))
		put(limit, "algorithm", text(string(policy.Fixed)))
	}
	r.putMatch(limit)
	if r.shadow {
		put(limit, "mode", text(string(policy.Shadow)))
	}
	if r.quotaMode {
		put(limit, "quota_mode", plain("true"))
	}
	if len(r.metadata) == 0 {
		return limit, nil
	}
	metadata := &yaml.Node{}
	put(limit, "metadata", metadata)
	return limit, metadata.Encode(r.metadata)
}

// putMatch names a key that a descriptor repeats as the Envoy door does: key, key#2, key#3.
func (r rule) putMatch(limit *yaml.Node) {
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`).Replace
	pattern := strings.NewReplacer(`\`, `\\`).Replace
	conditions := &yaml.Node{Kind: yaml.MappingNode}
	var keys, per []string
	uses := map[string]int{}
	for _, s := range r.path {
		keys = append(keys, s.key)
		name := s.key
		if uses[s.key]++; uses[s.key] > 1 {
			name += "#" + strconv.Itoa(uses[s.key])
		}
		if s.value == "" || s.isWildcard() && !s.shared {
			per = append(per, name)
		}
		if len(s.beatenBy) == 0 {
			if s.value != "" {
				put(conditions, name, text(pattern(s.value)))
			}
			continue
		}
		condition := &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}
		if s.value != "" {
			put(condition, "is", text(pattern(s.value)))
		}
		excluded := make([]string, len(s.beatenBy))
		for i, value := range s.beatenBy {
			excluded[i] = pattern(value)
		}
		put(condition, "not", list(excluded))
		put(conditions, name, condition)
	}
	match := &yaml.Node{Kind: yaml.MappingNode}
	put(match, domainAttribute, text(literal(r.domain)))
	put(match, keysAttribute, text(literal(strings.Join(keys, ","))))
	match.Content = append(match.Content, conditions.Content...)
	put(limit, "match", match)
	if len(per) > 0 {
		put(limit, "per", list(per))
	}
}

func put(mapping *yaml.Node, key string, value *yaml.Node) {
	mapping.Content = append(mapping.Content, text(key), value)
}

func plain(value string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: value} }

func text(value string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
	if value == "<<" {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}

func list(values []string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	for _, value := range values {
		n.Content = append(n.Content, text(value))
	}
	return n
}
