package fromenvoy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"quotaledger/policy/internal/yamldoc"
)

var (
	rootKeys       = []string{"domain", "descriptors"}
	descriptorKeys = []string{
		"key", "value", "rate_limit", "descriptors", "shadow_mode", "quota_mode", "share_threshold", "metadata",
		"detailed_metric", "value_to_metric",
	}
	rateLimitKeys = []string{"unit", "requests_per_unit", "unlimited", "name", "replaces"}
	serviceKeys   = slices.Concat(rootKeys, descriptorKeys, rateLimitKeys)
	// spans maps the units of envoyproxy/ratelimit to a rate's span. Its week, month and year are fixed
	// numbers of days.
	spans = map[string]string{
		"second": "second", "minute": "minute", "hour": "hour", "day": "day", "week": "7d", "month": "30d", "year": "365d",
	}
)

// descriptor is one node of a domain's tree. A domain is the root, with its name as the value.
type descriptor struct {
	key, value string
	// shared makes all values that a wildcard matches count together.
	shared   bool
	limit    *rateLimit
	children []*descriptor
	// taken holds where each child's key and value were first given.
	taken map[[2]string]yamldoc.Position
}

type rateLimit struct {
	name     string
	requests int64
	// span is empty if the limit is unlimited.
	span              string
	replaces          []string
	shadow, quotaMode bool
	metadata          map[string]any
}

func (d *descriptor) isWildcard() bool { return strings.Contains(d.value, "*") }

// reader gathers the configs of several files.
type reader struct {
	domains  []*descriptor
	warnings []string
}

func (r *reader) warn(at yamldoc.Node, format string, args ...any) {
	const most = 100
	if text := at.Position().String() + ": warning: " + fmt.Sprintf(format, args...); len(r.warnings) < most && !slices.Contains(r.warnings, text) {
		r.warnings = append(r.warnings, text)
	}
}

func (r *reader) read(file File) error {
	configs, err := r.configsIn(file)
	for _, config := range configs {
		config = config.Detached()
		r.readDomain(config)
		err = errors.Join(err, config.Err())
	}
	return err
}

func (r *reader) readDomain(config yamldoc.Node) {
	known := rootKeys
	if has(config, "descriptors") {
		// A chart's values may have settings of their own beside the config.
		for _, entry := range config.Written() {
			if !slices.Contains(serviceKeys, entry.Name) {
				known = append(slices.Clip(known), entry.Name)
			}
		}
	}
	f := r.fields(known, config)
	name := f.text("domain")
	if name == "" {
		config.Failf("a config needs a `domain`")
	}
	i := slices.IndexFunc(r.domains, func(d *descriptor) bool { return d.value == name })
	if i < 0 {
		i, r.domains = len(r.domains), append(r.domains, &descriptor{value: name})
	}
	r.readChildren(r.domains[i], f.last("descriptors"))
}

func (r *reader) readChildren(d *descriptor, list yamldoc.Node) {
	if d.taken == nil {
		d.taken = map[[2]string]yamldoc.Position{}
	}
	for _, n := range list.List() {
		f := r.fields(descriptorKeys, n)
		child := &descriptor{key: f.text("key"), value: f.text("value"), shared: f.flag("share_threshold")}
		identity := [2]string{child.key, child.value}
		if child.key == "method" {
			identity[1] = strings.ToUpper(child.value) // A policy reads methods in any letter case.
		}
		switch first, repeated := d.taken[identity]; {
		case child.key == "":
			n.Failf("a descriptor needs a `key`")
		case strings.Contains(child.key, "*") || child.key == domainAttribute || child.key == keysAttribute:
			f.last("key").Failf("cannot translate the key %q: a key holds no * and is neither %s nor %s", child.key, domainAttribute, keysAttribute)
		case repeated:
			f.last("key").Failf("key %q with value %q is already defined at %s", child.key, child.value, first)
		case child.shared && !child.isWildcard():
			f.last("share_threshold").Failf("`share_threshold` needs a value with a *")
		default:
			d.taken[identity] = f.last("key").Position()
		}
		// The metric options change no decision, so they are only checked.
		f.flag("detailed_metric")
		f.flag("value_to_metric")
		if f.last("rate_limit").Present() {
			child.limit = r.readRateLimit(f["rate_limit"])
			child.limit.shadow, child.limit.quotaMode, child.limit.metadata = f.flag("shadow_mode"), f.flag("quota_mode"), readMetadata(f["metadata"])
		}
		r.readChildren(child, f.last("descriptors"))
		d.children = append(d.children, child)
	}
}

func readMetadata(mappings []yamldoc.Node) map[string]any {
	metadata := map[string]any{}
	for _, n := range mappings {
		for _, entry := range n.Written() {
			metadata[entry.Name] = entry.Value()
		}
	}
	return metadata
}

func (r *reader) readRateLimit(mappings []yamldoc.Node) *rateLimit {
	f := r.fields(rateLimitKeys, mappings...)
	l := &rateLimit{name: f.text("name"), requests: f.count("requests_per_unit"), span: spans[strings.ToLower(f.text("unit"))]}
	switch unit, unlimited := f.last("unit"), f.flag("unlimited"); {
	case unlimited && l.span != "":
		unit.Failf("an unlimited limit has no `unit`")
	case !unlimited && !unit.Present():
		mappings[0].Failf("a limit needs a `unit`, or `unlimited: true`")
	case !unlimited && l.span == "":
		unit.Wantf("one of second, minute, hour, day, week, month, year")
	}
	for _, element := range f.last("replaces").List() {
		name := r.fields([]string{"name"}, element).text("name")
		if name == "" || name == l.name {
			element.Failf("each entry of `replaces` needs the `name` of another limit")
		}
		l.replaces = append(l.replaces, name)
	}
	return l
}
