package access

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// maxNameBytes keeps a name from the provider within what a cookie and a record of a change can hold.
const maxNameBytes = 200

// name returns what a person is called: the claim that the config names, or else the provider's id for them.
func (c claims) name(claim string) string {
	for _, name := range []string{c.one(claim), c.one("sub")} {
		if name = strings.TrimSpace(name); name != "" && len(name) <= maxNameBytes && !strings.ContainsFunc(name, unicode.IsControl) {
			return name
		}
	}
	return ""
}

// withPersonID adds to a name a digest of the provider's id for the person. A name or an address can
// change, or pass to someone else. The id cannot (OpenID Connect Core, section 5.7).
func withPersonID(name, subject string) string {
	digest := sha256.Sum256([]byte(subject))
	return fmt.Sprintf("%s (id %x)", name, digest[:6])
}

var personID = regexp.MustCompile(`^(.*) \(id ([0-9a-f]{12})\)$`)

// SamePerson reports whether two actors are one person, who may then not approve the other's write.
// Two who signed in by OIDC are compared by their ids, and any others by their names.
func SamePerson(a, b string) bool {
	split := func(actor string) (name, id string) {
		if parts := personID.FindStringSubmatch(actor); parts != nil {
			return parts[1], parts[2]
		}
		return actor, ""
	}
	nameA, idA := split(a)
	nameB, idB := split(b)
	if idA != "" && idB != "" {
		return idA == idB
	}
	return nameA == nameB
}
