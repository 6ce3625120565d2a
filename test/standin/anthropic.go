package standin

import "net/http"

func anthropicError(status int, message string) object {
	kind := "invalid_request_error"
	if status >= http.StatusInternalServerError {
		kind = "api_error"
	}
	return object{"type": "error", "error": object{"type": kind, "message": message}}
}

func messages(c *call) {
	message := func(stopReason any, output int64, blocks ...object) object {
		u := c.usage
		return c.withUsage(object{
			"id": "msg_1", "type": "message", "role": "assistant", "model": c.Model,
			"content": append([]object{}, blocks...), "stop_reason": stopReason, "stop_sequence": nil,
		}, object{
			// Unlike OpenAI's, this input_tokens leaves out what a cache gave or took.
			"input_tokens": u.Input - u.Cached - u.CacheWrite, "cache_read_input_tokens": u.Cached,
			"cache_creation_input_tokens": u.CacheWrite, "output_tokens": output,
		})
	}
	if !c.Stream {
		c.whole(func(text string) object {
			return message("end_turn", c.usage.Output, object{"type": "text", "text": text})
		})
		return
	}
	event := func(name string, fields object) {
		fields["type"] = name
		c.event(name, marshal(fields))
	}
	c.stream(func() {
		// The output count is cumulative, so the last one replaces this 1.
		event("message_start", object{"message": message(nil, 1)})
		event("content_block_start", object{"index": 0, "content_block": object{"type": "text", "text": ""}})
		event("ping", object{})
		_, ok := c.generate(func(token string) {
			event("content_block_delta", object{"index": 0, "delta": object{"type": "text_delta", "text": token}})
		})
		if !ok {
			event("error", anthropicError(http.StatusInternalServerError, "the model failed"))
			return
		}
		event("content_block_stop", object{"index": 0})
		event("message_delta", c.withUsage(object{"delta": object{"stop_reason": "end_turn", "stop_sequence": nil}}, object{"output_tokens": c.usage.Output}))
		event("message_stop", object{})
	})
}
