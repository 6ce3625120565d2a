//go:build real

package e2e

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"quotaledger/test/standin"
	"quotaledger/test/storetest"
)

// llmCall is a call for testdata/llm_clients.py to make.
type llmCall struct {
	// API is chat, responses, embeddings or messages.
	API string
	// Tenant is globex by default, Prompt is llmPrompt, and Limit, the most output tokens, is llmLimit.
	Tenant, Model, Prompt string
	Limit                 int64
	Stream                bool
	// AskUsage asks a chat stream for its usage.
	AskUsage bool
	// LeaveAfter closes the connection after so many tokens, unless it is 0.
	LeaveAfter int64
	// NoRetries turns off the client's two retries.
	NoRetries bool
	// Extra is added to the request's body.
	Extra  map[string]any
	Script standin.Script
}

const (
	llmLimit       = 1000
	llmPromptWords = 200
	// llmSecret is in the usual prompt, and must be in no log or journal.
	llmSecret = "confidential-words"
)

var llmPrompt = llmSecret + strings.Repeat(standin.Token, llmPromptWords-1)

// llmSeen is what the caller of a client saw.
type llmSeen struct {
	// Attempts counts the HTTP requests that the client made, and Tokens those of the answer that it gave its caller.
	Attempts, Tokens int64
	Usage            standin.Usage
	// Error is the class of what the client raised. Type is what it read from the error's body.
	Error, Message, Type string
}

// llmClients is a Python process that has both providers' clients, pointed at a gateway on loopback.
type llmClients struct {
	calls *json.Encoder
	seen  *json.Decoder
}

func startLLMClients(t *testing.T, gateway string) *llmClients {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), storetest.Program(t, "llm-python"), "testdata/llm_clients.py", strings.TrimPrefix(gateway, "127.0.0.1:"))
	// The clients would read the developer's own keys and addresses from the environment.
	cmd.Env, cmd.Stderr = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}, os.Stderr
	readFile(t, "test/e2e/testdata/llm_clients.py") // So that go test's cache depends on it.
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test's context has killed it.
	return &llmClients{json.NewEncoder(in), json.NewDecoder(out)}
}

// start begins the calls, all at once. The function that it returns waits for their ends.
func (c *llmClients) start(t *testing.T, calls ...llmCall) (wait func() []llmSeen) {
	t.Helper()
	var filled []llmCall
	for _, call := range calls {
		call.Tenant, call.Prompt, call.Limit = cmp.Or(call.Tenant, "globex"), cmp.Or(call.Prompt, llmPrompt), cmp.Or(call.Limit, llmLimit)
		filled = append(filled, call)
	}
	must(t, c.calls.Encode(filled))
	return func() (seen []llmSeen) {
		t.Helper()
		must(t, c.seen.Decode(&seen))
		return seen
	}
}

func (c *llmClients) make(t *testing.T, calls ...llmCall) []llmSeen {
	t.Helper()
	return c.start(t, calls...)()
}
