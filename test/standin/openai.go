package standin

import (
	"net/http"
	"time"
)

func openAIError(status int, message string) object {
	kind := "invalid_request_error"
	if status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	return object{"error": object{"message": message, "type": kind, "param": nil, "code": nil}}
}

func chat(c *call) {
	created := time.Now().Unix()
	completion := func(kind string, choices ...object) object {
		return object{"id": "chatcmpl-1", "object": kind, "created": created, "model": c.Model, "choices": append([]object{}, choices...)}
	}
	usage := func() object {
		u := c.usage
		return object{
			"prompt_tokens": u.Input, "completion_tokens": u.Output, "total_tokens": u.Input + u.Output,
			"prompt_tokens_details":     object{"cached_tokens": u.Cached, "cache_write_tokens": u.CacheWrite},
			"completion_tokens_details": object{"reasoning_tokens": 0},
		}
	}
	if !c.Stream {
		c.whole(func(text string) object {
			choice := object{"index": 0, "message": object{"role": "assistant", "content": text}, "finish_reason": "stop"}
			return c.withUsage(completion("chat.completion", choice), usage())
		})
		return
	}
	delta := func(delta object, finishReason any) {
		chunk := completion("chat.completion.chunk", object{"index": 0, "delta": delta, "finish_reason": finishReason})
		if c.StreamOptions.IncludeUsage {
			chunk["usage"] = nil
		}
		c.event("", marshal(chunk))
	}
	c.stream(func() {
		delta(object{"role": "assistant", "content": ""}, nil)
		if _, ok := c.generate(func(token string) { delta(object{"content": token}, nil) }); !ok {
			c.event("", marshal(openAIError(http.StatusInternalServerError, "the model failed")))
			return
		}
		delta(object{}, "stop")
		if c.StreamOptions.IncludeUsage && !c.script.NoUsage {
			c.event("", marshal(c.withUsage(completion("chat.completion.chunk"), usage())))
		}
		c.event("", []byte("[DONE]"))
	})
}

func responses(c *call) {
	created := time.Now().Unix()
	part := func(text string) object {
		return object{"type": "output_text", "text": text, "annotations": []object{}}
	}
	item := func(status string, parts ...object) object {
		return object{"id": "msg_1", "type": "message", "role": "assistant", "status": status, "content": append([]object{}, parts...)}
	}
	response := func(status string, items ...object) object {
		return object{
			"id": "resp_1", "object": "response", "created_at": created, "model": c.Model, "status": status, "error": nil, "usage": nil,
			"output": append([]object{}, items...), "parallel_tool_calls": true, "tool_choice": "auto", "tools": []object{},
		}
	}
	completed := func(text string) object {
		u := c.usage
		return c.withUsage(response("completed", item("completed", part(text))), object{
			"input_tokens": u.Input, "output_tokens": u.Output, "total_tokens": u.Input + u.Output,
			"input_tokens_details":  object{"cached_tokens": u.Cached, "cache_write_tokens": u.CacheWrite},
			"output_tokens_details": object{"reasoning_tokens": 0},
		})
	}
	if !c.Stream {
		c.whole(completed)
		return
	}
	sequence := 0
	event := func(name string, fields object) {
		fields["type"], fields["sequence_number"] = name, sequence
		sequence++
		c.event(name, marshal(fields))
	}
	partEvent := func(name string, fields object) {
		fields["item_id"], fields["output_index"], fields["content_index"] = "msg_1", 0, 0
		event(name, fields)
	}
	c.stream(func() {
		event("response.created", object{"response": response("in_progress")})
		event("response.in_progress", object{"response": response("in_progress")})
		event("response.output_item.added", object{"output_index": 0, "item": item("in_progress")})
		partEvent("response.content_part.added", object{"part": part("")})
		text, ok := c.generate(func(token string) {
			partEvent("response.output_text.delta", object{"delta": token, "logprobs": []object{}})
		})
		if !ok {
			failed := response("failed")
			failed["error"] = object{"code": "server_error", "message": "the model failed"}
			event("response.failed", object{"response": failed})
			return
		}
		partEvent("response.output_text.done", object{"text": text, "logprobs": []object{}})
		partEvent("response.content_part.done", object{"part": part(text)})
		event("response.output_item.done", object{"output_index": 0, "item": item("completed", part(text))})
		event("response.completed", object{"response": completed(text)})
	})
}

// embeddings answers with one vector of floats, however many texts it is given.
func embeddings(c *call) {
	c.usage = Usage{Input: c.usage.Input}
	vector := object{"object": "embedding", "index": 0, "embedding": []float64{0.6, -0.8}}
	c.plain(c.withUsage(object{"object": "list", "model": c.Model, "data": []object{vector}},
		object{"prompt_tokens": c.usage.Input, "total_tokens": c.usage.Input}))
}
