package llm

// maxCount is more tokens than any call uses. A larger count is not believed, so no sum overflows.
const maxCount = 1_000_000_000_000

// counts are token counts as a provider states them, indexed by role.
type counts struct {
	value  [outputCount + 1]int64
	stated [outputCount + 1]bool
}

// facts are what one event, or one plain body, says.
type facts struct {
	// kind is the event's type, if it is one that matters.
	kind      eventKind
	textBytes int64
	hasError  bool
	hasChoice bool
	// finished says that a chat completion's choice has ended.
	finished bool

	// hasUsage says that a usage object was read to its end.
	hasUsage bool
	// badCount says that the usage has a count that is negative, a fraction, a string or too large.
	badCount bool
	usage    counts
	// usageFrom and usageTo are the bytes of the event to cut to leave out its usage, even a null one.
	usageFrom, usageTo int

	// extra is the sum of the iterations that Anthropic's totals leave out.
	extra counts
	// iteration has the counts of the open iteration, if inIteration.
	iteration   counts
	inIteration bool
	// iterationIsExtra says that the open iteration belongs in extra.
	iterationIsExtra bool
}

type eventKind uint8

const (
	// startEvent has the counts at the start of an answer.
	startEvent eventKind = iota + 1
	// audioEvent has base64 where other events have text.
	audioEvent
)

// addString notes a string of the given size. The text is nil if it is long.
func (f *facts) addString(r role, text []byte, size int) {
	switch {
	case r <= outputCount:
		f.badCount = true
	case r == errorText && size > 0:
		f.hasError = true
	case r == finishReason && size > 0:
		f.finished = true
	case r == typeName && f.inIteration:
		f.iterationIsExtra = string(text) == "compaction" || string(text) == "advisor_message"
	case r == typeName:
		switch string(text) {
		case "error", "response.failed":
			f.hasError = true
		case "message_start", "response.created", "response.queued", "response.in_progress":
			f.kind = startEvent
		case "response.audio.delta":
			f.kind = audioEvent
		}
	}
}

func (f *facts) addCount(r role, number []byte) {
	n, ok := parseWhole(number, maxCount)
	f.badCount = f.badCount || !ok
	into := &f.usage
	if f.inIteration {
		into = &f.iteration
	}
	into.value[r], into.stated[r] = n, true
}

func (f *facts) beginObject(r role) {
	if r == choice {
		f.hasChoice = true
	}
	if r == iteration {
		f.iteration, f.inIteration, f.iterationIsExtra = counts{}, true, false
	}
}

func (f *facts) endObject(r role) {
	if r == usageObject {
		f.hasUsage = true
	}
	if r == iteration {
		f.inIteration = false
		for i, n := range f.iteration.value {
			if f.iterationIsExtra {
				f.extra.value[i], f.extra.stated[i] = min(f.extra.value[i]+n, maxCount), true
			}
		}
	}
}

// update takes the counts that a later event states. Providers' counts are running totals.
func (c *counts) update(later counts) {
	for i, stated := range later.stated {
		if stated {
			c.value[i], c.stated[i] = later.value[i], true
		}
	}
}

// tally adds up the events of one answer.
type tally struct {
	usage, extra counts
	// final says that the counts are the provider's last word on the text so far.
	final     bool
	textBytes int64
	// hasOutput says that text or audio was sent.
	hasOutput bool
	hasError  bool
}

func (t *tally) add(f *facts) {
	if f.textBytes > 0 {
		t.hasOutput, t.final = true, false
	}
	if f.kind != audioEvent {
		t.textBytes += f.textBytes
	}
	t.hasError = t.hasError || f.hasError
	if f.hasUsage && !f.badCount {
		t.usage.update(f.usage)
		t.extra.update(f.extra)
		// Some servers of chat completions put a running total on every chunk.
		t.final = f.kind != startEvent && (!f.hasChoice || f.finished || f.textBytes == 0 && t.hasOutput)
	}
}

// result settles a call. If some of the body could not be read, and there is no final count, the
// output is at least what was reserved.
func (t *tally) result(req Request, unreadable bool) Result {
	if t.hasError && !t.hasOutput {
		return Result{Failed: true}
	}
	total := func(r role) int64 { return t.usage.value[r] + t.extra.value[r] }
	u := Usage{Input: total(inputCount), Cached: total(cachedCount), CacheWrite: total(cacheWriteCount), Output: total(outputCount)}
	if req.API == Messages {
		u.Input += u.Cached + u.CacheWrite
	}
	// A price for uncached input subtracts these two from the input.
	u.Cached = min(u.Cached, u.Input)
	u.CacheWrite = min(u.CacheWrite, u.Input-u.Cached)

	// Every call has input, so a count of none is a server that does not count.
	if t.final && u.Input > 0 && (t.usage.stated[outputCount] || req.API == Embeddings) {
		return Result{Usage: u}
	}
	if u.Input == 0 {
		u.Input = req.Estimate.Input
	}
	u.Output = max(u.Output, tokensIn(t.textBytes))
	if unreadable {
		u.Output = max(u.Output, req.Estimate.Output)
	}
	return Result{Usage: u, Estimated: true}
}
