package refusal

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	"quotaledger/policy"
)

const (
	maxNameBytes   = 256
	maxReasonBytes = 2000
	// maxActorBytes has room for two names, as in "ann, approved by bob".
	maxActorBytes = 1024
)

// CheckID refuses a write whose tenant or id is blank, too long or not text.
func CheckID(tenant, id string) error {
	return cmp.Or(checkText("tenant", tenant, maxNameBytes), checkText("id", id, maxNameBytes))
}

// CheckActor does the same for who made a write, and why.
func CheckActor(actor, reason string) error {
	return cmp.Or(checkText("actor", actor, maxActorBytes), checkText("reason", reason, maxReasonBytes))
}

func checkText(field, text string, most int) error {
	if strings.TrimSpace(text) == "" || len(text) > most || !utf8.ValidString(text) {
		return &policy.FieldError{Field: field, Problem: fmt.Sprintf("must be text of 1 to %d bytes", most)}
	}
	return nil
}
