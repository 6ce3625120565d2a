package policy

import _ "time/tzdata" // So that a machine without a zone database knows every tenant's calendar.

// Hash returns a private attribute's value as the log shows it.
func (k PrivateKey) Hash(attribute, value string) (string, error) {
	return newHasher(k).hash(Normalize(attribute), Normalize(value))
}
