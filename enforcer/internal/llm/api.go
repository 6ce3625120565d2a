// Package llm reads the calls of LLM APIs for metering: what a request may use, and what its response
// says it did use. It knows OpenAI's chat completions, responses and embeddings, and Anthropic's
// messages, plain and streamed.
//
// It does no I/O and reads no clock. No error or result holds any part of a prompt or an answer.
package llm

import (
	"net/http"
	"net/url"
	"path"
	"strings"
)

// API is an LLM API whose calls can be metered.
type API uint8

// The APIs. None stands for every other call.
const (
	None API = iota
	ChatCompletions
	Responses
	Embeddings
	Messages
)

// String returns the API's name, as testdata/index.json has it.
func (a API) String() string {
	return [...]string{"none", "chat_completions", "responses", "embeddings", "messages"}[a]
}

// APIOf returns the API that a request calls, by the end of its path, so that any prefix works.
// The target may have a query. Letter case, escapes, dot segments and extra slashes do not hide an
// API, because an upstream may overlook them too.
func APIOf(method, target string) API {
	if !strings.EqualFold(method, http.MethodPost) {
		return None
	}
	switch p := cleanPath(target); {
	case strings.HasSuffix(p, "/chat/completions"):
		return ChatCompletions
	case strings.HasSuffix(p, "/responses"), strings.HasSuffix(p, "/responses/compact"):
		return Responses
	case strings.HasSuffix(p, "/embeddings"):
		return Embeddings
	case strings.HasSuffix(p, "/messages") && path.Base(path.Dir(path.Dir(p))) != "threads":
		// OpenAI's /threads/ID/messages stores a message and runs no model.
		return Messages
	}
	return None
}

func cleanPath(target string) string {
	if i := strings.IndexAny(target, "?#"); i >= 0 {
		target = target[:i]
	}
	if unescaped, err := url.PathUnescape(target); err == nil {
		target = unescaped
	}
	segments := strings.Split(strings.ReplaceAll(strings.ToLower(target), `\`, "/"), "/")
	for i, segment := range segments {
		segments[i], _, _ = strings.Cut(segment, ";")
	}
	return path.Clean("/" + strings.Join(segments, "/"))
}
