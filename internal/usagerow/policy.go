package usagerow

import "quotaledger/policy"

// MoneyMeters says of each limit's meter whether its amounts are written as money.
func MoneyMeters(p *policy.Policy) map[string]bool {
	meters := map[string]bool{}
	for _, limit := range p.AllLimits() {
		meters[limit.Meter] = limit.Currency != ""
	}
	return meters
}

// Keeps reports whether the latest policy reads or keeps an attribute.
func Keeps(history *policy.History, key string) bool {
	var match policy.Match
	err := history.Match(&policy.Request{Attributes: map[string]string{key: "any"}, Hashed: true}, history.Latest().Effective, &match)
	return err == nil && len(match.Attributes) > 0
}

// IsPrivate reports whether the policy of an instant hashes an attribute, or cannot tell.
func IsPrivate(history *policy.History, key string, at policy.Instant) bool {
	const value = "any"
	var match policy.Match
	err := history.Match(&policy.Request{Attributes: map[string]string{key: value}}, at, &match)
	return err != nil || len(match.Attributes) > 0 && match.Attributes[0].Value != value
}
