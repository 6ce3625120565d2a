//go:build real

package door

import (
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"quotaledger/test/servers"
)

func TestTheManualsRecipeCapsSpendBehindEnvoy(t *testing.T) {
	manual, err := os.ReadFile("../../docs/gateways.md")
	must(t, err)
	_, section, _ := strings.Cut(string(manual), "### Usage that is known after the call")
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(section, 2)
	if len(blocks) < 2 {
		t.Fatal("the manual has no policy and filter under that heading")
	}
	s := serve(t, blocks[0][1], Options{})

	file, err := os.ReadFile("../../deploy/envoy/envoy.yaml")
	must(t, err)
	rateLimits := regexp.MustCompile(`(?s)( +)rate_limits:\n.*?\n\n`).FindStringSubmatch(string(file))
	recipe := regexp.MustCompile(`(?m)^`).ReplaceAllString(blocks[1][1], rateLimits[1]) + "\n"
	// A slow machine must not fail open.
	config := strings.NewReplacer(rateLimits[0], recipe, " timeout: 1s", " timeout: 60s").Replace(string(file))

	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Input-Tokens", "50000")
		w.Header().Set("X-Output-Tokens", "20000")
	}))
	defer backend.Close()
	envoy, err := servers.StartEnvoy(t.TempDir(), config, backend.Listener.Addr().String(), s.conn.Target())
	must(t, err)
	defer envoy.Kill()

	call := func(tenant string) (status int, retryAfter string) {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+envoy.Addr+"/complete", nil)
		must(t, err)
		r.Header.Set("X-API-Key", "example-"+tenant+"-key")
		response, err := http.DefaultClient.Do(r)
		must(t, err)
		must(t, response.Body.Close())
		return response.StatusCode, response.Header.Get("Retry-After")
	}
	// Envoy reports after its client has the answer.
	awaitSpend := func(tenant, amount string) {
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
			usage := s.http("GET", "/v1/usage?tenant="+tenant, "").Body.String()
			if strings.Contains(usage, `"used_amount":"`+amount+`"`) {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("%s has not spent %s: %s", tenant, amount, usage)
			}
		}
	}
	for _, spent := range []string{"0.45", "0.90", "1.35"} {
		status, _ := call("acme")
		equal(t, "under the cap", status, http.StatusOK)
		awaitSpend("acme", spent)
	}
	for range 3 {
		status, retryAfter := call("acme")
		equal(t, "past the cap, until April", []any{status, retryAfter}, []any{http.StatusTooManyRequests, "2336400"})
	}
	status, _ := call("globex")
	equal(t, "another tenant", status, http.StatusOK)
	awaitSpend("globex", "0.45")
	awaitSpend("acme", "1.35")
}
