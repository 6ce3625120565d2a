package policy

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// Blocked is never the Outcome of a Match, since a block leaves usage that has happened to be charged. See History.BlockOf.
const Blocked Outcome = "blocked"

// maxBlockKeys bounds a block's match, and so the depth of a blockIndex.
const maxBlockKeys = 8

// BlockMatch returns the Match and Hashed of a block on the checks that have all the given values. It also returns
// warnings of what looks like a mistake. A fault of the values is a *FieldError.
func (h *History) BlockMatch(given map[string]string, at Instant) (match []Attribute, hashed, warnings []string, err error) {
	if len(given) > maxBlockKeys {
		return nil, nil, nil, &FieldError{"match", fmt.Sprintf("has %d keys, and the most is %d", len(given), maxBlockKeys)}
	}
	policies := h.policiesFrom(at)
	anyPolicy := func(has func(*Policy) bool) bool { return slices.ContainsFunc(policies, has) }
	for _, key := range slices.Sorted(maps.Keys(given)) {
		a, err := blockAttribute(key, given[key])
		if err != nil {
			return nil, nil, nil, err
		}
		if slices.ContainsFunc(match, func(other Attribute) bool { return other.Key == a.Key }) {
			return nil, nil, nil, &FieldError{"match." + a.Key, "is given twice"}
		}
		if strings.Contains(a.Value, "*") {
			warnings = append(warnings, fmt.Sprintf("a block matches whole values, so the * in that of %q stands for itself", a.Key))
		}
		if manyAddresses(a.Value) {
			warnings = append(warnings, fmt.Sprintf("a block matches whole values, so that of %q is no range or list, and stops none of its addresses; block each by itself", a.Key))
		}
		switch field(slices.Index(fieldNames[:], a.Key)) {
		case endpointField:
			if !anyPolicy(func(p *Policy) bool { return p.endpoints[a.Value] != nil }) {
				warnings = append(warnings, fmt.Sprintf("the policy has no endpoint %q, so only a check that gives that name is blocked", a.Value))
			}
		case notAField:
			if !anyPolicy(func(p *Policy) bool { _, kept := p.kept[a.Key]; return kept }) {
				warnings = append(warnings, fmt.Sprintf("the policy does not name the attribute %q; check that gateways send it so spelt", a.Key))
			}
			if anyPolicy(func(p *Policy) bool { return p.kept[a.Key] }) {
				// A hash that was copied from the ledger stays as it is.
				if !h.hasher.made(a.Value) {
					if a.Value, err = h.hasher.hash(a.Key, a.Value); err != nil {
						return nil, nil, nil, err
					}
				}
				hashed = append(hashed, a.Key)
			}
		}
		match = append(match, a)
	}
	slices.SortFunc(match, func(a, b Attribute) int { return strings.Compare(a.Key, b.Key) })
	slices.Sort(hashed)
	return match, hashed, warnings, nil
}

// manyAddresses reports whether a value looks like a network, or like a range or a list of IP addresses.
func manyAddresses(value string) bool {
	end := strings.IndexAny(value, "/-,;| ")
	_, err := netip.ParseAddr(value[:max(0, end)])
	return err == nil
}

// blockAttribute checks one key of a block's match, and writes it as a Match holds it.
func blockAttribute(key, value string) (Attribute, error) {
	if problem := textProblem(key, MaxFieldLength); problem != "" {
		return Attribute{}, &FieldError{"match", "a key " + problem}
	}
	most := MaxValueLength
	if slices.Contains(fieldNames[:], key) {
		most = MaxFieldLength
	}
	var problem string
	switch {
	case key == "":
		return Attribute{}, &FieldError{"match", "a key is empty"}
	case key == fieldNames[tenantField]:
		problem = "is the block's own field, and no key of its match"
	case key == fieldNames[pathField]:
		problem = "is never stored, since it may hold a secret; block its endpoint"
	case value == "":
		problem = "is empty"
	default:
		problem = textProblem(value, most)
	}
	if problem != "" {
		return Attribute{}, &FieldError{"match." + key, problem}
	}
	if key == fieldNames[methodField] {
		value = strings.ToUpper(value)
	}
	return Attribute{Normalize(key), Normalize(value)}, nil
}

// policiesFrom returns the policy in force at an instant, those that wait to be, and the one on trial.
func (h *History) policiesFrom(at Instant) (policies []*Policy) {
	rs := h.releases.Load()
	if rs.running != nil {
		policies = append(policies, rs.running.release.Policy)
	}
	for i, r := range slices.Backward(rs.list) {
		if policies = append(policies, r.Policy); rs.starts[i] <= at {
			break
		}
	}
	return policies
}

// SameValue reports whether stored is what a block's match or a subject holds for a key's value: the value itself,
// or its hash. It does not ask the policy, which may have changed since.
func (h *History) SameValue(key, value, stored string) bool {
	switch value = Normalize(value); {
	case value == stored:
		return true
	case key == fieldNames[methodField]:
		return strings.ToUpper(value) == stored
	case key == fieldNames[pathField]:
		return pathDigest(value) == stored
	}
	hash, err := h.hasher.hash(Normalize(key), value)
	return err == nil && hash == stored
}

// BlockOf returns the id of a block that denies a matched request, or "". The tenant's own blocks come before those for
// every tenant. It answers for the present: a block counts from when the history gets it until the history gets its end,
// whatever their signers' clocks said, and now only decides what has expired.
func (h *History) BlockOf(m *Match, now Instant) string {
	if h.controlled.Load() == 0 {
		return ""
	}
	if m.Tenant != "" {
		if id := h.controlsOf(m.Tenant).blockOf(m, h.hasher, now); id != "" {
			return id
		}
	}
	return h.controlsOf("").blockOf(m, h.hasher, now)
}

func (cs *controls) blockOf(m *Match, hasher *hasher, now Instant) string {
	if cs == nil {
		return ""
	}
	cs.mu.RLock()
	defer cs.mu.RUnlock()
	x := &cs.blocks
	if x.root.empty() {
		return ""
	}
	var room [8]blockKey
	given := room[:0]
	for _, f := range [...]field{appField, endpointField, methodField} {
		if key := (blockKey{name: fieldNames[f], value: m.fields[f]}); x.plain[key.name] {
			given = append(given, key)
		}
	}
	for i := range m.attributes {
		a := &m.attributes[i]
		if x.plain[a.name] && !slices.Contains(fieldNames[:], a.name) {
			given = append(given, blockKey{name: a.name, value: a.raw})
		}
		if !x.hashed[a.name] {
			continue
		}
		hash := a.shown
		if !a.hashed {
			hash, _ = hasher.hash(a.name, a.raw) // Without a key there is no hash, and nothing matches.
		}
		given = append(given, blockKey{a.name, hash, true})
	}
	return x.root.find(given, now)
}

// blockIndex holds the blocks that have not ended, as a tree with a level for each key of a match. A lookup follows only
// the request's own values, so its cost does not grow with the number of blocks.
type blockIndex struct {
	root blockNode
	// plain and hashed are the keys that any block has had with a plain value, and with a hashed one.
	plain, hashed map[string]bool
}

type blockKey struct {
	name, value string
	hashed      bool
}

type blockNode struct {
	// blocks are those whose whole match is the path to this node. The one that expires last comes first.
	blocks []indexedBlock
	next   map[blockKey]*blockNode
}

type indexedBlock struct {
	id      string
	expires Instant
}

func (n *blockNode) empty() bool { return len(n.blocks) == 0 && len(n.next) == 0 }

func (n *blockNode) find(given []blockKey, now Instant) string {
	if len(n.blocks) > 0 && now < n.blocks[0].expires {
		return n.blocks[0].id
	}
	for _, key := range given {
		if next := n.next[key]; next != nil {
			if id := next.find(given, now); id != "" {
				return id
			}
		}
	}
	return ""
}

func blockKeys(c *Control) []blockKey {
	keys := make([]blockKey, len(c.Match))
	for i, a := range c.Match {
		keys[i] = blockKey{a.Key, a.Value, slices.Contains(c.Hashed, a.Key)}
	}
	return keys
}

func (x *blockIndex) add(c *Control) {
	if x.plain == nil {
		x.plain, x.hashed = map[string]bool{}, map[string]bool{}
	}
	n := &x.root
	for _, key := range blockKeys(c) {
		if key.hashed {
			x.hashed[key.name] = true
		} else {
			x.plain[key.name] = true
		}
		if n.next == nil {
			n.next = map[blockKey]*blockNode{}
		}
		if n.next[key] == nil {
			n.next[key] = &blockNode{}
		}
		n = n.next[key]
	}
	i := 0
	for i < len(n.blocks) && n.blocks[i].expires >= c.Expires {
		i++
	}
	n.blocks = slices.Insert(n.blocks, i, indexedBlock{c.ID, c.Expires})
}

// remove takes out a block, and the nodes that led only to it.
func (n *blockNode) remove(path []blockKey, id string) {
	if len(path) == 0 {
		n.blocks = slices.DeleteFunc(n.blocks, func(b indexedBlock) bool { return b.id == id })
	} else if next := n.next[path[0]]; next != nil {
		if next.remove(path[1:], id); next.empty() {
			delete(n.next, path[0])
		}
	}
}
