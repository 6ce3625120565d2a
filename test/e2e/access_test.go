package e2e

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
)

func TestATokenFromTheCommandOpensTheDoors(t *testing.T) {
	t.Parallel()
	token, snippet, _ := strings.Cut(run(t, nil, "token", "edge", "--role", "gateway").expect(0).stdout, "\n")
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(token)))
	if !strings.Contains(snippet, "token_sha256: "+digest) || strings.Contains(snippet, token) {
		t.Fatalf("the config for %s is:\n%s", token, snippet)
	}

	s := newSystem(t, stores{env: []string{
		"QUOTALEDGER_CALLERS_0_NAME=edge", "QUOTALEDGER_CALLERS_0_ROLE=gateway", "QUOTALEDGER_CALLERS_0_TOKEN_SHA256=" + digest,
	}})
	s.dev.start()
	check := []string{"check", "--tenant", "acme", "--config", s.config()}
	run(t, nil, check...).expect(1, "QUOTALEDGER_TOKEN")
	run(t, []string{"QUOTALEDGER_TOKEN=" + token}, check...).expect(0)
	if err := s.dev.probe("/metrics"); err == nil || !strings.Contains(err.Error(), "401") {
		t.Errorf("/metrics with no token: %v", err)
	}
}
