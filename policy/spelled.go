package policy

// Conditions returns each condition of the limit's `match` as a policy spells it, such as "model: large".
func (l *Limit) Conditions() []string {
	spelled := make([]string, len(l.conditions))
	for i := range l.conditions {
		mapping := describeMatch(l.conditions[i : i+1])
		if len(mapping) > 0 {
			spelled[i] = mapping[1 : len(mapping)-1]
		}
	}
	return spelled
}

// Kept returns the attributes that entries hold as they are, sorted. It leaves out private ones, of which they hold hashes.
func (p *Policy) Kept() (names []string) {
	for _, name := range sortedKeys(p.kept) {
		if !p.kept[name] {
			names = append(names, name)
		}
	}
	return names
}
