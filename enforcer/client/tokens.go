package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
)

// Tokens is the usage of one request to an LLM provider.
type Tokens struct {
	// Input is all of the input, Cached and CacheWrite included.
	Input int64
	// Cached is the input that was read from the provider's cache.
	Cached int64
	// CacheWrite is the input that was written to the provider's cache.
	CacheWrite int64
	// Output is all of the output, reasoning included.
	Output int64
	// Estimated says that the provider's final count is missing.
	Estimated bool
	// Failed says that the provider failed before any output, so every count is 0.
	Failed bool
}

const (
	inputTokens      = "input_tokens"
	cachedTokens     = "cached_tokens"
	cacheWriteTokens = "cache_write_tokens"
	outputTokens     = "output_tokens"

	bytesPerToken = 4
	maxTokens     = 1e12
)

func (t Tokens) meters() map[string]int64 {
	return map[string]int64{inputTokens: t.Input, cachedTokens: t.Cached, cacheWriteTokens: t.CacheWrite, outputTokens: t.Output}
}

// Where the providers' answers have their counts and their text. In a path, "a|b" is either name.
var (
	openAIPaths = map[string]string{
		inputTokens:      "prompt_tokens|input_tokens",
		cachedTokens:     "prompt_tokens_details|input_tokens_details.cached_tokens",
		cacheWriteTokens: "prompt_tokens_details|input_tokens_details.cache_write_tokens",
		outputTokens:     "completion_tokens|output_tokens",
	}
	anthropicPaths = map[string]string{
		inputTokens:      "input_tokens",
		cachedTokens:     "cache_read_input_tokens",
		cacheWriteTokens: "cache_creation_input_tokens",
		outputTokens:     "output_tokens",
	}
	textPaths = []string{
		"choices.delta|message.content|refusal|reasoning|reasoning_content",
		"choices.delta|message.audio.transcript",
		"choices.delta|message.function_call.arguments",
		"choices.delta|message.tool_calls.function|custom.arguments|input",
		"output.arguments|input",
		"output.content|summary.text|refusal",
		"delta.text|thinking|partial_json",
		"content.text|thinking|input",
	}
	startEvents = []string{"message_start", "response.created", "response.queued", "response.in_progress"}
)

// TokenCounter counts the tokens of one request to OpenAI or Anthropic, by the rules of the gateway's
// reader. It keeps no text, and is safe for concurrent use. The zero value counts without charging.
//
// The gateway's reader is not used here, because it links the libraries that decompress bodies.
type TokenCounter struct {
	// inputEstimate stands in for the input until the provider states it.
	inputEstimate int64

	mu sync.Mutex
	// counts has the meters that the provider has stated.
	counts map[string]int64
	// iterations is the sum of the iterations that Anthropic's totals leave out.
	iterations map[string]int64
	textBytes  int64
	anthropic  bool
	// final says that counts is the provider's last word on the text so far.
	final     bool
	hasOutput bool
	hasError  bool
}

// CountTokens returns a counter for one request to an LLM provider. Its tokens are added to the call's
// usage when the handler returns. If the provider states no input, the check's input_tokens stand in.
func CountTokens(ctx context.Context) *TokenCounter {
	c, ok := ctx.Value(callKey{}).(*call)
	if !ok {
		return &TokenCounter{}
	}
	counter := &TokenCounter{inputEstimate: c.inputEstimate}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counters = append(c.counters, counter)
	return counter
}

// Read reads a whole answer or a stream's next event, as the provider's SDK gives it.
func (c *TokenCounter) Read(answer interface{ RawJSON() string }) {
	c.ReadJSON([]byte(answer.RawJSON()))
}

// ReadJSON reads a whole answer, or the data of a stream's next event. It ignores what is not a JSON
// object, such as "[DONE]".
func (c *TokenCounter) ReadJSON(data []byte) {
	var event map[string]any
	if json.Unmarshal(data, &event) != nil {
		return
	}
	kind, _ := event["type"].(string)
	body := event
	if nested := find(event, "message|response"); len(nested) > 0 {
		body, _ = nested[0].(map[string]any)
	}
	var size int64
	for _, path := range textPaths {
		size += sizeOf(find(event, path))
	}
	if strings.HasPrefix(kind, "response.") {
		size += sizeOf(event["delta"])
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.anthropic = c.anthropic || strings.HasPrefix(kind, "message")
	c.hasError = c.hasError || kind == "error" || kind == "response.failed" || sizeOf(body["error"]) > 0
	if size > 0 {
		c.hasOutput, c.final = true, false
	}
	if kind != "response.audio.delta" {
		c.textBytes += size
	}
	if body["usage"] == nil || !c.readUsage(body["usage"]) {
		return
	}
	if event["data"] != nil { // Embeddings have no output to state.
		c.counts[outputTokens] = 0
	}
	// Some servers of chat completions put a running total on every chunk.
	running := len(find(event, "choices")) > 0 && sizeOf(find(event, "choices.finish_reason|message")) == 0
	c.final = !slices.Contains(startEvents, kind) && (!running || size == 0 && c.hasOutput)
}

// Fail notes the error of a request or a stream. That costs nothing, unless output or a final count came
// first. It ignores nil, and a context's errors, after which the provider may still do the work.
func (c *TokenCounter) Fail(err error) {
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hasError = c.hasError || c.tokens().Estimated
}

// Tokens returns the usage so far.
func (c *TokenCounter) Tokens() Tokens {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.tokens()
}

func (c *TokenCounter) tokens() Tokens {
	if c.hasError && !c.hasOutput {
		return Tokens{Failed: true}
	}
	total := func(meter string) int64 { return c.counts[meter] + c.iterations[meter] }
	t := Tokens{Input: total(inputTokens), Cached: total(cachedTokens), CacheWrite: total(cacheWriteTokens), Output: total(outputTokens)}
	if c.anthropic {
		t.Input += t.Cached + t.CacheWrite
	}
	t.Cached = min(t.Cached, t.Input)
	t.CacheWrite = min(t.CacheWrite, t.Input-t.Cached)

	// Every request has input, so a count of none is from a server that does not count.
	if _, stated := c.counts[outputTokens]; !c.final || !stated || t.Input == 0 {
		t.Input = cmp.Or(t.Input, c.inputEstimate)
		t.Output = max(t.Output, (c.textBytes+bytesPerToken-1)/bytesPerToken)
		t.Estimated = true
	}
	return t
}

// readUsage takes the counts that a usage states, which are running totals, unless one cannot be a count.
func (c *TokenCounter) readUsage(usage any) bool {
	paths := openAIPaths
	if c.anthropic {
		paths = anthropicPaths
	}
	counts, ok := countsAt(usage, paths)
	iterations := map[string]int64{}
	for _, iteration := range find(usage, "iterations") {
		if kind := find(iteration, "type"); slices.Contains(kind, "compaction") || slices.Contains(kind, "advisor_message") {
			part, valid := countsAt(iteration, paths)
			ok = ok && valid
			for meter, n := range part {
				iterations[meter] = min(iterations[meter]+n, maxTokens)
			}
		}
	}
	if !ok {
		return false
	}
	if c.counts == nil {
		c.counts, c.iterations = map[string]int64{}, map[string]int64{}
	}
	maps.Copy(c.counts, counts)
	maps.Copy(c.iterations, iterations)
	return true
}

func countsAt(usage any, paths map[string]string) (map[string]int64, bool) {
	counts := map[string]int64{}
	for meter, path := range paths {
		for _, value := range find(usage, path) {
			n, ok := value.(float64)
			if !ok || n < 0 || n > maxTokens || n != math.Trunc(n) {
				return nil, false
			}
			counts[meter] = int64(n)
		}
	}
	return counts, true
}

// find returns the values at a dotted path in decoded JSON. An array's elements stand in the place of the array.
func find(value any, path string) (found []any) {
	if array, ok := value.([]any); ok {
		for _, element := range array {
			found = append(found, find(element, path)...)
		}
	} else if object, ok := value.(map[string]any); ok && path != "" {
		names, rest, _ := strings.Cut(path, ".")
		for name := range strings.SplitSeq(names, "|") {
			found = append(found, find(object[name], rest)...)
		}
	} else if value != nil && path == "" {
		found = append(found, value)
	}
	return found
}

// sizeOf returns the bytes of all the strings in decoded JSON.
func sizeOf(value any) (size int64) {
	switch value := value.(type) {
	case string:
		size = int64(len(value))
	case []any:
		for _, element := range value {
			size += sizeOf(element)
		}
	case map[string]any:
		for _, member := range value {
			size += sizeOf(member)
		}
	}
	return size
}
