package explain

import (
	"fmt"
	"strings"
	"testing"

	"quotaledger/internal/tables"
)

func TestATenantIsNotToldWhoCorrectedItsCallOrWhy(t *testing.T) {
	s := Story{Settlement: &tables.Settlement{Outcome: "corrected", Usage: map[string]int64{"tokens": 7}, Actor: "ada", Reason: "our mistake"}}
	if told := fmt.Sprint(s.Lines()); !strings.Contains(told, `by "ada": "our mistake"`) {
		t.Errorf("staff are told %s", told)
	}
	told := fmt.Sprint(s.forTenant(nil).Lines())
	if strings.Contains(told, "ada") || strings.Contains(told, "our mistake") || !strings.Contains(told, `7 of "tokens"`) {
		t.Errorf("a tenant is told %s", told)
	}
}
