package llm

import "strings"

// role is what a field of an answer means for metering.
type role uint8

const (
	// The counts come first, because they index counts.
	inputCount role = iota
	cachedCount
	cacheWriteCount
	outputCount

	// noRole is a field that only leads to others.
	noRole
	// usageObject holds counts.
	usageObject
	// iteration is one entry of Anthropic's usage.iterations, with counts of its own.
	iteration
	// typeName is the type of an event or of an iteration.
	typeName
	// choice is one of a chat completion's choices, or something else that its client must see.
	choice
	// finishReason says that a choice has ended.
	finishReason
	// outputText is generated text. Every string nested in it counts.
	outputText
	// errorText is an error, if it has any text.
	errorText
)

// field is a place in an answer's JSON. An array's elements stand in the place of the array.
type field struct {
	name     string
	role     role
	children []*field
}

func (f *field) child(name []byte) *field {
	for _, c := range f.children {
		if c.name == string(name) {
			return c
		}
	}
	return nil
}

// answerFields are the fields that are read in each API's answers, plain or streamed.
var answerFields = [...]*field{
	None: fieldTree(nil),
	ChatCompletions: fieldTree(map[string]role{
		"error":                   errorText,
		"usage":                   usageObject,
		"usage.prompt_tokens":     inputCount,
		"usage.completion_tokens": outputCount,
		"usage.prompt_tokens_details.cached_tokens":      cachedCount,
		"usage.prompt_tokens_details.cache_write_tokens": cacheWriteCount,

		"choices|moderation":    choice,
		"choices.finish_reason": finishReason,

		"choices.delta|message.content|refusal|reasoning|reasoning_content": outputText,
		"choices.delta|message.audio.transcript":                            outputText,
		"choices.delta|message.function_call.arguments":                     outputText,
		"choices.delta|message.tool_calls.function.arguments":               outputText,
		"choices.delta|message.tool_calls.custom.input":                     outputText,
	}),
	Responses: fieldTree(map[string]role{
		"type":                          typeName,
		"response?.error":               errorText,
		"response?.usage":               usageObject,
		"response?.usage.input_tokens":  inputCount,
		"response?.usage.output_tokens": outputCount,
		"response?.usage.input_tokens_details.cached_tokens":      cachedCount,
		"response?.usage.input_tokens_details.cache_write_tokens": cacheWriteCount,

		"delta":                               outputText,
		"output.arguments|input":              outputText,
		"output.content|summary.text|refusal": outputText,
	}),
	Embeddings: fieldTree(map[string]role{
		"error":               errorText,
		"usage":               usageObject,
		"usage.prompt_tokens": inputCount,
	}),
	Messages: fieldTree(map[string]role{
		"type":                           typeName,
		"error":                          errorText,
		"message?.usage":                 usageObject,
		"message?.usage.iterations":      iteration,
		"message?.usage.iterations.type": typeName,

		"message?.usage.iterations?.input_tokens":                inputCount,
		"message?.usage.iterations?.cache_read_input_tokens":     cachedCount,
		"message?.usage.iterations?.cache_creation_input_tokens": cacheWriteCount,
		"message?.usage.iterations?.output_tokens":               outputCount,

		"delta.text|thinking|partial_json": outputText,
		"content.text|thinking|input":      outputText,
	}),
}

// fieldTree builds a tree from dotted paths, in which a step "a|b" is either name and "a?" is optional.
func fieldTree(paths map[string]role) *field {
	root := &field{role: noRole}
	for path, role := range paths {
		root.add(strings.Split(path, "."), role)
	}
	return root
}

func (f *field) add(path []string, r role) {
	if len(path) == 0 {
		f.role = r
		return
	}
	names, optional := strings.CutSuffix(path[0], "?")
	if optional {
		f.add(path[1:], r)
	}
	for name := range strings.SplitSeq(names, "|") {
		c := f.child([]byte(name))
		if c == nil {
			c = &field{name: name, role: noRole}
			f.children = append(f.children, c)
		}
		c.add(path[1:], r)
	}
}
