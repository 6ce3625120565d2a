//go:build real

package door

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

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

// Envoy gathers a body while it waits for the reply to the headers, and sends all of that as one message.
func TestABodyThatComesAtOnceIsMeteredOverEitherHTTP(t *testing.T) {
	const calls = 5
	answer := `{"pad":"` + strings.Repeat("x", 3*maxMessage) + `","usage":{"prompt_tokens":1,"completion_tokens":7}}`
	request := `{"model":"large","max_tokens":9,"user":"` + strings.Repeat("x", 2*maxMessage) + `"}`
	var http1, http2, both http.Protocols
	http1.SetHTTP1(true)
	http2.SetUnencryptedHTTP2(true)
	both.SetHTTP1(true)
	both.SetUnencryptedHTTP2(true)
	backend := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, answer)
	}))
	backend.Config.Protocols = &both
	backend.Start()
	defer backend.Close()
	// The lines that a file gives for an upstream that speaks HTTP/2.
	forHTTP2 := regexp.MustCompile(`(?m)^      # (typed_extension_protocol_options:|  envoy.extensions.upstreams|    "@type": \S+HttpProtocolOptions|    explicit_http_config)`)

	for name, want := range map[string]map[string]int64{
		"ext-proc.yaml": {"bytes": 2 * calls * int64(len(answer))}, "llm.yaml": {"output": 2 * calls * 7},
	} {
		file, err := os.ReadFile("../../deploy/envoy/" + name)
		must(t, err)
		config := strings.Replace(string(file), "message_timeout: 2s", "message_timeout: 60s", 1)
		equal(t, "lines for HTTP/2", len(forHTTP2.FindAllString(config, -1)), 4)
		for upstream, config := range map[string]string{"1": config, "2": forHTTP2.ReplaceAllString(config, "      $1")} {
			t.Run(name+" to HTTP "+upstream, func(t *testing.T) {
				s := serve(t, `
default_plan: p
plans: {p: {limits: {bytes: {quota: 1000000000/day, meter: bytes, precision: exact}, output: {quota: 1000/day, meter: output_tokens, precision: exact}}}}
`, Options{})
				envoy, err := servers.StartEnvoy(t.TempDir(), config, backend.Listener.Addr().String(), s.conn.Target())
				must(t, err)
				defer envoy.Kill()
				for _, protocols := range []*http.Protocols{&http1, &http2} {
					client := http.Client{Transport: &http.Transport{Protocols: protocols}}
					for range calls {
						r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+envoy.Addr+"/v1/chat/completions", strings.NewReader(request))
						must(t, err)
						r.Header.Set("X-API-Key", "example-acme-key")
						response, err := client.Do(r)
						must(t, err)
						size, err := io.Copy(io.Discard, response.Body)
						must(t, errors.Join(err, response.Body.Close()))
						equal(t, "the answer's size", size, int64(len(answer)))
					}
				}
				equal(t, "used", s.used("acme"), want)
			})
		}
	}
}

func TestACallThatFailsOpenLogsWhatTheImportReads(t *testing.T) {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Tokens", "7")
		http.Error(w, "later", http.StatusTooManyRequests)
	}))
	defer backend.Close()
	file, err := os.ReadFile("../../deploy/envoy/ext-proc.yaml")
	must(t, err)
	down, err := servers.FreeAddr()
	must(t, err)
	envoy, err := servers.StartEnvoy(t.TempDir(), string(file), backend.Listener.Addr().String(), down)
	must(t, err)
	defer envoy.Kill()
	r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+envoy.Addr, nil)
	must(t, err)
	r.Header.Set("X-API-Key", "example-acme-key")
	response, err := http.DefaultClient.Do(r)
	must(t, err)
	defer response.Body.Close()

	var log []byte
	for deadline := time.Now().Add(time.Minute); !strings.Contains(string(log), `"tenant":"acme"`) && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		log, err = os.ReadFile(envoy.Log)
		must(t, err)
	}
	if want := `"quotaledger":{"upstream":"` + backend.Listener.Addr().String() + `","usage":"tokens=7, tokens=-, bytes=6"}`; !strings.Contains(string(log), want) {
		t.Errorf("the log is %s; want %s in it", log, want)
	}
}
