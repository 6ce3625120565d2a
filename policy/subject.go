package policy

import (
	"encoding/hex"
	"fmt"
	"strings"
)

// Subject returns the subject of the account that a call with these values of a limit's `per` keys would count in.
// A private attribute or a path may also be given as its hash, as listings show it. A fault of the values is a *FieldError.
func (h *History) Subject(l *Limit, values map[string]string) (string, error) {
	given := make(map[string]string, len(values))
	for name, value := range values {
		given[Normalize(name)] = Normalize(value)
	}
	refuse := func(format string, args ...any) (string, error) {
		return "", &FieldError{"subject", fmt.Sprintf(format, args...)}
	}
	if len(l.per) == 0 && len(values) > 0 {
		return refuse("%q has no `per` keys, so it takes none", l.Name)
	}
	var subject []byte
	for i, k := range l.per {
		value, most := given[k.name], MaxValueLength
		if value == "" || len(values) != len(l.per) {
			return refuse("%q counts per %s, so name the account by just that, as in %s=...", l.Name, strings.Join(l.Per, " and "), strings.Join(l.Per, "=...,"))
		}
		if k.field == pathField {
			most = MaxPathLength
		}
		if problem := textProblem(value, most); problem != "" {
			return refuse("%s %s", k.name, problem)
		}
		switch {
		case k.private && !h.hasher.made(value):
			var err error
			if value, err = h.hasher.hash(k.name, value); err != nil {
				return "", err
			}
		case k.field == pathField && !isDigest(value):
			value = pathDigest(value)
		case k.name == "method":
			value = strings.ToUpper(value)
		}
		if i > 0 {
			subject = append(subject, ',')
		}
		subject = appendEscaped(append(appendEscaped(subject, k.name), '='), value)
	}
	return string(subject), nil
}

// made reports whether text has the form of this key's hashes or, without a key, of any key's.
func (h *hasher) made(text string) bool {
	at := strings.LastIndexByte(text, ':')
	return at >= 0 && isDigest(text[at+1:]) && (h == nil || text[:at] == h.id)
}

func isDigest(text string) bool {
	raw, err := hex.DecodeString(text)
	return err == nil && len(raw) == hashBytes
}
