//go:build real

package door

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"quotaledger/test/servers"
)

// behindEnvoy starts Envoy on a shipped file, and returns a function that posts to it.
func behindEnvoy(t *testing.T, name, backend, enforcer string) func(key, path, body string) (int, string) {
	file, err := os.ReadFile("../../deploy/envoy/" + name)
	must(t, err)
	// A slow machine must not fail open.
	envoy, err := servers.StartEnvoy(t.TempDir(), strings.Replace(string(file), "message_timeout: 2s", "message_timeout: 60s", 1), backend, enforcer)
	must(t, err)
	t.Cleanup(func() { envoy.Kill() })
	return func(key, path, body string) (int, string) {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+envoy.Addr+path, strings.NewReader(body))
		must(t, err)
		r.Header.Set("X-API-Key", key)
		r.Header.Set("X-Tenant", "globex")
		r.Header.Set("Quotaledger-Tenant", "globex")
		response, err := http.DefaultClient.Do(r)
		must(t, err)
		defer response.Body.Close()
		answer, err := io.ReadAll(response.Body)
		must(t, err)
		return response.StatusCode, string(answer)
	}
}

func TestAnyAPIIsSettledBehindEnvoy(t *testing.T) {
	s := serve(t, `
default_plan: p
plans:
  p:
    limits:
      inflight: {concurrency: 1}
      requests: {quota: 4/day, precision: exact}
      tokens: {quota: 1000/day, meter: tokens, precision: exact}
      bytes: {quota: 10000000/day, meter: bytes, precision: exact}
`, Options{})
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path == "/crash" {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("X-Tokens", "7")
		_, _ = w.Write(body)
	}))
	defer backend.Close()
	post := behindEnvoy(t, "ext-proc.yaml", backend.Listener.Addr().String(), s.conn.Target())

	large := strings.Repeat("x", 3*maxMessage)
	for _, call := range []struct {
		key, path, body string
		status          int
	}{
		{"wrong", "/", "", 401},
		{"example-acme-key", "/", "one", 200},
		{"example-acme-key", "/", "", 200},
		{"example-acme-key", "/crash", "", 503},
		{"example-acme-key", "/", large, 200},
		{"example-acme-key", "/", "two", 200},
		{"example-acme-key", "/", "", 429},
	} {
		status, answer := post(call.key, call.path, call.body)
		equal(t, "status", status, call.status)
		equal(t, "the answer is whole", status != 200 || answer == call.body, true)
	}
	equal(t, "used", s.used("acme"), map[string]int64{"requests": 4, "tokens": 28, "bytes": int64(6 + len(large))})
	equal(t, "the tenant that the client named", s.used("globex"), map[string]int64{})
}

func TestEnvoyWordsItsOwnErrorsForLLMClientsAndLeavesTheDoors(t *testing.T) {
	s := serve(t, proxiedPlans, Options{})
	down, err := servers.FreeAddr()
	must(t, err)
	post := behindEnvoy(t, "llm.yaml", down, s.conn.Target())
	expect := func(key string, want int, piece string) {
		t.Helper()
		if status, answer := post(key, "/v1/chat/completions", chatRequest); status != want || !strings.Contains(answer, piece) {
			t.Errorf("got %d %s\nwant %d with %s", status, answer, want, piece)
		}
	}
	expect("wrong", 401, `"type":"authentication_error"`)
	expect("example-acme-key", 503, `"type":"api_error"`)
	equal(t, "a provider that is down costs", s.used("acme"), map[string]int64{})
	s.breakJournal()
	expect("example-acme-key", 503, `"type":"server_error"`)
}
