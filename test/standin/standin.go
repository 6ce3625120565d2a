// Package standin is an LLM provider with no model behind it, for tests, benchmarks and docs/llm.md.
// It speaks OpenAI's chat completions, responses and embeddings and Anthropic's messages, and keeps
// its own count of what it served. It shares no code with the enforcer, whose reading it checks.
//
// A prompt has one token for each word. An answer has as many tokens as the request allows, or 16.
// The request header Stand-In changes that, and brings faults: see Script.
package standin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"strings"
	"sync"
)

const (
	maxRequestBytes = 64 << 20
	maxOutputTokens = 1_000_000
	maxModels       = 10_000
	defaultOutput   = 16
)

// Usage counts tokens. Input includes the cached and the cache-written ones.
type Usage struct{ Input, Cached, CacheWrite, Output int64 }

// Tally is what the server did for one model.
type Tally struct {
	// Usage has the input of each call that did not fail before its first token, and the output that was written.
	Usage
	// Calls counts the calls that arrived, failed ones too.
	Calls int
	// Open counts those that have not ended.
	Open int
	// Stalled counts those that wait for Release.
	Stalled int
	// Key is the latest call's headers Authorization and X-Api-Key, one after the other. Neither is checked.
	Key string
}

// Server is the provider. Its zero value is ready to serve.
type Server struct {
	// Log gets a line for each call, unless it is nil.
	Log *log.Logger

	mu      sync.Mutex
	tallies map[string]Tally
	// released is closed by Release. It is nil while nothing has stalled since.
	released chan struct{}
}

// Tally returns the counts for a model.
func (s *Server) Tally(model string) Tally {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tallies[model]
}

// Release lets the calls that are stalled now go on.
func (s *Server) Release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.released != nil {
		close(s.released)
		s.released = nil
	}
}

// update changes a model's tally, unless the model is new and there are too many.
func (s *Server) update(model string, change func(*Tally)) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	tally, known := s.tallies[model]
	if !known && len(s.tallies) >= maxModels {
		return false
	}
	if s.tallies == nil {
		s.tallies = map[string]Tally{}
	}
	change(&tally)
	s.tallies[model] = tally
	return true
}

// request has the fields of the four APIs that the server reads.
type request struct {
	Model         string
	Stream        bool
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	MaxTokens           int64 `json:"max_tokens"`
	MaxCompletionTokens int64 `json:"max_completion_tokens"`
	MaxOutputTokens     int64 `json:"max_output_tokens"`

	Messages, Input, System, Instructions any
}

var apis = map[string]func(*call){
	"/v1/chat/completions": chat,
	"/v1/responses":        responses,
	"/v1/embeddings":       embeddings,
	"/v1/messages":         messages,
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &call{server: s, w: w, body: w, done: r.Context().Done(), anthropic: r.URL.Path == "/v1/messages"}
	answer := apis[r.URL.Path]
	if answer == nil || r.Method != http.MethodPost {
		c.fail(http.StatusNotFound, "there is no such route")
		return
	}
	if err := c.read(r); err != nil {
		c.fail(http.StatusBadRequest, err.Error())
		return
	}
	key := r.Header.Get("Authorization") + r.Header.Get("X-Api-Key")
	if !s.update(c.Model, func(t *Tally) { t.Calls++; t.Open++; t.Key = key }) {
		c.fail(http.StatusBadRequest, "too many models have been named")
		return
	}
	defer s.finish(c, r.URL.Path)
	if c.script.Status != 0 {
		c.usage = Usage{}
		c.fail(c.script.Status, "the stand-in was asked to fail")
		return
	}
	answer(c)
}

func (s *Server) finish(c *call, path string) {
	u := c.usage
	s.update(c.Model, func(t *Tally) {
		t.Open--
		t.Usage = Usage{t.Input + u.Input, t.Cached + u.Cached, t.CacheWrite + u.CacheWrite, t.Output + u.Output}
	})
	if s.Log != nil {
		s.Log.Printf("%s, model %q: %d input and %d output tokens", path, c.Model, u.Input, u.Output)
	}
}

func (c *call) read(r *http.Request) error {
	if err := json.NewDecoder(http.MaxBytesReader(c.w, r.Body, maxRequestBytes)).Decode(&c.request); err != nil {
		return fmt.Errorf("the body: %w", err)
	}
	if header := r.Header.Get("Stand-In"); header != "" {
		decoder := json.NewDecoder(strings.NewReader(header))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&c.script); err != nil {
			return fmt.Errorf("the header Stand-In: %w", err)
		}
	}
	c.usage = Usage{Input: words([]any{c.Messages, c.Input, c.System, c.Instructions}), Cached: c.script.Cached, CacheWrite: c.script.CacheWrite}
	c.length = cmp.Or(c.script.Output, c.MaxCompletionTokens, c.MaxOutputTokens, c.MaxTokens, defaultOutput)
	if c.script.Encoding == "" && !c.Stream && strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		c.script.Encoding = "gzip"
	}
	switch {
	case c.Model == "":
		return errors.New("model is required")
	case c.length < 1 || c.length > maxOutputTokens:
		return fmt.Errorf("an answer has from 1 to %d tokens", maxOutputTokens)
	case c.usage.Cached+c.usage.CacheWrite > c.usage.Input:
		return errors.New("the prompt is shorter than its cached part")
	case c.script.Encoding != "" && compressors[c.script.Encoding] == nil:
		return errors.New("the encodings are gzip and deflate")
	}
	return nil
}

// words counts the words in a prompt, which is text, or lists and objects that hold text.
func words(prompt any) (n int64) {
	switch prompt := prompt.(type) {
	case string:
		return int64(len(strings.Fields(prompt)))
	case []any:
		for _, part := range prompt {
			n += words(part)
		}
	case map[string]any:
		return words(prompt["content"]) + words(prompt["text"])
	}
	return n
}
