package policy

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"quotaledger/policy/internal/yamldoc"
)

var (
	endpointKeys = []string{"route", "risk", "cost"}
	routeSyntax  = regexp.MustCompile(`^(?:([A-Za-z-]+|\*)\s+)?(/[^\s?#]*)$`)
	oneSegment   = regexp.MustCompile(`^(\{[^{}]*\}|\*)$`)
	restSegments = regexp.MustCompile(`^(\{[^{}]*\.\.\.\}|\*\*)$`)
)

// In a route's segments, these stand for any one segment and for all that remain. No segment
// of a cleaned path is either.
const (
	anySegment = "."
	anyRest    = ".."
)

type endpoint struct {
	name   string
	routes []route
	cost   int64
	// risk holds only if riskNamed; otherwise the method decides.
	risk      Risk
	riskNamed bool
	at        yamldoc.Position
}

type route struct {
	// method is empty for any.
	method   string
	segments []string
	text     string
}

// routeNode is a tree of routes by segment.
type routeNode struct {
	children map[string]*routeNode
	// one and rest are the children for anySegment and anyRest.
	one, rest *routeNode
	byMethod  map[string]*endpoint
}

func (c *compiler) readEndpoints(section yamldoc.Node) {
	for _, entry := range section.Entries() {
		n := entry.In("endpoint", entry.Name)
		f := n.Fields(endpointKeys)
		e := &endpoint{name: readName(entry.Key()), cost: 1, risk: readRisk(f["risk"]), riskNamed: f["risk"].Present(), at: n.Position()}
		if f["cost"].Present() {
			e.cost = f["cost"].Int(0, MaxAmount)
		}
		for _, element := range f["route"].List() {
			r, ok := readRoute(element)
			if !ok {
				continue
			}
			if other := c.routes.add(r, e); other != nil {
				element.Failf("the route %q is the same as one of endpoint %q, on line %d", r.text, other.name, other.at.Line)
			}
			e.routes = append(e.routes, r)
		}
		c.endpoints[e.name] = e
	}
}

func readRoute(n yamldoc.Node) (route, bool) {
	const maxSegments = 64
	parts := routeSyntax.FindStringSubmatch(strings.TrimSpace(n.Text()))
	if parts == nil {
		n.Wantf(`a method and a path without a query, as in "GET /search/{index}"`)
		return route{}, false
	}
	r := route{method: strings.ToUpper(strings.Trim(parts[1], "*")), segments: appendSegments(nil, parts[2]), text: parts[0]}
	if len(r.segments) > maxSegments {
		n.Failf("the route has more than %d segments", maxSegments)
		return route{}, false
	}
	for i, segment := range r.segments {
		switch {
		case restSegments.MatchString(segment) && i == len(r.segments)-1:
			r.segments[i] = anyRest
		case oneSegment.MatchString(segment) && !restSegments.MatchString(segment):
			r.segments[i] = anySegment
		case strings.ContainsAny(segment, "{}*"):
			n.Failf("in a route, {name} stands for one whole segment and a final {name...} for the rest; %q is neither", segment)
			return route{}, false
		}
	}
	return r, true
}

// appendSegments cleans a path as servers do before they route it, so that another spelling of
// the same path cannot dodge an endpoint's limits.
func appendSegments(segments []string, path string) []string {
	path, _, _ = strings.Cut(path, "?")
	path, _, _ = strings.Cut(path, "#")
	for segment := range strings.SplitSeq(path, "/") {
		if decoded, err := url.PathUnescape(segment); err == nil {
			segment = decoded
		}
		switch segment {
		case "", ".":
		case "..":
			segments = segments[:max(0, len(segments)-1)]
		default:
			segments = append(segments, Normalize(segment))
		}
	}
	return segments
}

// add returns the endpoint that has the route already, if any.
func (n *routeNode) add(r route, e *endpoint) *endpoint {
	for _, segment := range r.segments {
		if n.children == nil {
			n.children = map[string]*routeNode{}
		}
		if n.children[segment] == nil {
			n.children[segment] = &routeNode{}
			n.one, n.rest = n.children[anySegment], n.children[anyRest]
		}
		n = n.children[segment]
	}
	if n.byMethod == nil {
		n.byMethod = map[string]*endpoint{}
	}
	other := n.byMethod[r.method]
	n.byMethod[r.method] = e
	return other
}

// find prefers, from the left, a literal segment to a wildcard. It visits each node at most once.
func (n *routeNode) find(method string, segments []string) *endpoint {
	if n == nil {
		return nil
	}
	if len(segments) == 0 {
		if e := n.serving(method); e != nil {
			return e
		}
	} else if e := n.children[segments[0]].find(method, segments[1:]); e != nil {
		return e
	} else if e := n.one.find(method, segments[1:]); e != nil {
		return e
	}
	return n.rest.serving(method)
}

func (n *routeNode) serving(method string) *endpoint {
	if n == nil {
		return nil
	}
	if e := n.byMethod[method]; e != nil {
		return e
	}
	if method == "HEAD" {
		return n.serving("GET")
	}
	return n.byMethod[""]
}

// riskOf returns the risk of a call to an endpoint, which may be nil.
func (e *endpoint) riskOf(method string) Risk {
	switch {
	case e != nil && e.riskNamed:
		return e.risk
	case e != nil && method == "" && slices.ContainsFunc(e.routes, func(r route) bool { return writes(r.method) }), writes(method):
		return Medium
	}
	return Low
}

func writes(method string) bool {
	return method != "" && method != "GET" && method != "HEAD" && method != "OPTIONS"
}

// Cost returns the requests that a call to an endpoint counts as, unless it names a number.
func (p *Policy) Cost(endpoint string) int64 {
	if e := p.endpoints[endpoint]; e != nil {
		return e.cost
	}
	return 1
}
