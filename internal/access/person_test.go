package access

import (
	"strings"
	"testing"
)

func TestAPersonWhoMovesMoneyKeepsOneIdentity(t *testing.T) {
	grants := []Grant{{Claim: "groups", Value: "finance", Role: Finance, MovesMoney: true}}
	actor := func(subject, name string) string {
		s, err := admitPerson(claims{"sub": subject, "name": name, "groups": "finance"}, "name", grants)
		if err != nil {
			t.Fatal(err)
		}
		return s.Name
	}
	ann := actor("u1", "Ann")
	for name, c := range map[string]struct {
		other string
		same  bool
	}{
		"renamed":                      {actor("u1", "Bob"), true},
		"with no name":                 {actor("u1", ""), true},
		"with a name too long to keep": {actor("u1", strings.Repeat("n", 5000)), true},
		"renamed as another actor":     {actor("u1", actor("u2", "Bob")), true},
		"her own token":                {"Ann", true},
		"a namesake":                   {actor("u2", "Ann"), false},
		"a colleague's token":          {"Bob", false},
	} {
		if SamePerson(ann, c.other) != c.same || len(c.other) > 2*maxNameBytes {
			t.Errorf("%s: %q and %q: want the same person to be %v", name, ann, c.other, c.same)
		}
	}
	if s, err := admitPerson(claims{"name": "Ann", "groups": "finance"}, "name", grants); err == nil {
		t.Errorf("a person with no id was admitted as %q", s.Name)
	}
	if err := (Grant{Claim: "groups", Value: "all", Role: Viewer, MovesMoney: true}).validate(); err == nil {
		t.Error("a viewer was given the right to move money")
	}
}
