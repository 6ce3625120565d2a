package llm

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

const eventStreamType = "text/event-stream; charset=utf-8"

// answer is a response, with the request that it answers.
type answer struct {
	req                   Request
	status                int
	contentType, encoding string
	body                  string
}

func streamOf(api API, body string) answer {
	return answer{Request{API: api, Estimate: Usage{Input: 50, Output: 700}}, 200, eventStreamType, "", body}
}

func plainOf(api API, body string) answer {
	a := streamOf(api, body)
	a.contentType = "application/json"
	return a
}

// askedOf is a chat stream whose client did not ask for usage.
func askedOf(body string) answer {
	a := streamOf(ChatCompletions, body)
	a.req.AskedForUsage = true
	return a
}

func (a answer) start() *Response { return NewResponse(a.req, a.status, a.contentType, a.encoding) }

// read feeds the body in chunks of a size, and returns what the client gets.
func (a answer) read(size int) (string, Result) {
	r := a.start()
	var out []byte
	for chunk := range slices.Chunk([]byte(a.body), size) {
		out = append(out, r.Feed(chunk, false)...)
		clear(chunk) // The reader must not keep it.
	}
	return string(append(out, r.Feed(nil, true)...)), r.Close()
}

func (a answer) expect(t *testing.T, wantOut string, want Result) {
	t.Helper()
	for _, size := range []int{1, 7, 1 << 30} {
		out, got := a.read(size)
		if got != want {
			t.Errorf("in chunks of %d: got %+v, want %+v", size, got, want)
		}
		if out != wantOut {
			t.Errorf("in chunks of %d the client got\n%.2000q, want\n%.2000q", size, out, wantOut)
		}
	}
}

func counted(input, output int64) Result { return Result{Usage: Usage{Input: input, Output: output}} }

func estimated(input, output int64) Result {
	return Result{Usage: Usage{Input: input, Output: output}, Estimated: true}
}

func file(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

type sample struct {
	File, API     string
	Status        int
	InputEstimate int64 `json:"input_estimate"`
	Result
}

func samples(t testing.TB) (all []sample) {
	t.Helper()
	if err := json.Unmarshal([]byte(file(t, "index.json")), &all); err != nil || len(all) == 0 {
		t.Fatalf("%d samples: %v", len(all), err)
	}
	return all
}

func (s sample) answer(t testing.TB) answer {
	api := ChatCompletions
	for api.String() != s.API {
		api++
	}
	a := plainOf(api, file(t, s.File))
	if strings.HasSuffix(s.File, ".sse") {
		a.contentType = eventStreamType
	}
	a.status, a.req.Estimate.Input = s.Status, s.InputEstimate
	return a
}

// framings are other ways to write the same events.
var framings = map[string]func(string) string{
	"as it is":        func(s string) string { return s },
	"CRLF":            strings.NewReplacer("\n", "\r\n").Replace,
	"CR":              strings.NewReplacer("\n", "\r").Replace,
	"no space":        strings.NewReplacer("data: ", "data:", "event: ", "event:").Replace,
	"other fields":    strings.NewReplacer("data: ", "id: 7\n: \"{\ndatabase: {\ndata: ").Replace,
	"multi-line data": strings.NewReplacer(`,"model"`, ",\r\ndata\r\ndata: \"model\"").Replace,
	"byte order mark": func(s string) string { return byteOrderMark + s },
	"no last newline": func(s string) string { return strings.TrimRight(s, "\n") },
	"escapes":         strings.NewReplacer("é", `\u00e9`, "🌊", `\ud83c\udf0a`, "_tokens", `\u005ftokens`).Replace,
}

func TestSamples(t *testing.T) {
	for _, s := range samples(t) {
		for name, frame := range framings {
			a := s.answer(t)
			if a.contentType != eventStreamType && name == "multi-line data" {
				continue
			}
			a.body = frame(a.body)
			t.Run(s.File+"/"+name, func(t *testing.T) { a.expect(t, a.body, s.Result) })
		}
	}
}

func TestACallDroppedAtAnyByteIsCharged(t *testing.T) {
	for _, s := range samples(t) {
		if s.Failed {
			continue
		}
		a := s.answer(t)
		for cut := 0; cut < len(a.body); cut += 3 {
			r := a.start()
			r.Feed([]byte(a.body[:cut]), false)
			got := r.Close()
			// The cumulative sample states its totals twice.
			exact := got == s.Result || s.File == "messages-stream-cumulative.sse"
			if got.Failed || got.Usage.Input == 0 || !got.Estimated && !exact || got != r.Close() {
				t.Fatalf("%s, cut at byte %d: %+v", s.File, cut, got)
			}
		}
	}
}

const (
	textChunk  = `data: {"choices":[{"delta":{"content":"12345678"}}]}` + "\n\n"
	chatUsage  = `"usage":{"prompt_tokens":11,"completion_tokens":22}`
	usageChunk = `data: {"choices":[],` + chatUsage + "}\n\n"
)

func TestOddAnswers(t *testing.T) {
	plainChat := func(usage string) answer {
		return plainOf(ChatCompletions, `{"choices":[{"message":{"content":"12345"}}],"usage":{`+usage+`}}`)
	}
	untyped := streamOf(ChatCompletions, usageChunk)
	untyped.req.Stream, untyped.contentType = true, ""
	unstreamed := plainOf(ChatCompletions, "{"+chatUsage+"}")
	unstreamed.req.Stream, unstreamed.req.AskedForUsage = true, true
	unknown := askedOf(usageChunk)
	unknown.encoding = "gzip, br"
	refused := askedOf(usageChunk)
	refused.status = 429
	for name, c := range map[string]struct {
		answer
		want Result
	}{
		"counts as floats":        {plainChat(`"prompt_tokens":11.0,"completion_tokens":2.2e1`), counted(11, 22)},
		"a negative count":        {plainChat(`"prompt_tokens":11,"completion_tokens":-1`), estimated(50, 2)},
		"a huge count":            {plainChat(`"prompt_tokens":11,"completion_tokens":99999999999999999999`), estimated(50, 2)},
		"a count as text":         {plainChat(`"prompt_tokens":11,"completion_tokens":"22"`), estimated(50, 2)},
		"zeros":                   {plainChat(`"prompt_tokens":0,"completion_tokens":0`), estimated(50, 2)},
		"no output count":         {plainChat(`"prompt_tokens":11`), estimated(11, 2)},
		"more cached than all":    {plainChat(`"prompt_tokens":11,"completion_tokens":2,"prompt_tokens_details":{"cached_tokens":99}`), Result{Usage: Usage{Input: 11, Cached: 11, Output: 2}}},
		"an empty error":          {plainOf(Embeddings, `{"error":{},`+chatUsage+`}`), counted(11, 0)},
		"usage in a tool's input": {plainOf(Messages, `{"usage":{"input_tokens":11,"output_tokens":22},"content":[{"input":{"error":"x","usage":{"input_tokens":1}}}]}`), counted(11, 22)},
		"usage in metadata":       {plainOf(Responses, `{"usage":{"input_tokens":11,"output_tokens":22},"metadata":{"type":"error","usage":{"input_tokens":1}}}`), counted(11, 22)},
		"deep nesting":            {plainOf(ChatCompletions, `{"choices":`+strings.Repeat("[", 999)+strings.Repeat("]", 999)+","+chatUsage+"}"), counted(11, 22)},
		"a body cut in text":      {plainOf(ChatCompletions, `{"choices":[{"message":{"content":"123456789`), estimated(50, 3)},
		"not JSON":                {plainOf(ChatCompletions, "<html>"), estimated(50, 0)},
		"a running total":         {streamOf(ChatCompletions, `data: {"choices":[{"delta":{"content":"1"}}],`+chatUsage+"}\n\n"), estimated(11, 22)},
		"text after a count":      {streamOf(ChatCompletions, usageChunk+textChunk), estimated(11, 22)},
		"a broken event":          {streamOf(ChatCompletions, "data: {\"a\":[\"\n\n"+usageChunk), counted(11, 22)},
		"an error in words":       {streamOf(Messages, "event: error\ndata: overloaded\n\n"), Result{Failed: true}},
		"audio, then an error":    {streamOf(Responses, `data: {"delta":"AAAAAAAA","type":"response.audio.delta"}`+"\n\nevent: error\n\n"), estimated(50, 0)},
		"no content type":         {untyped, counted(11, 22)},
		"plain for a stream":      {unstreamed, counted(11, 22)},
		"an unknown coding":       {unknown, estimated(50, 700)},
		"an error status":         {refused, Result{Failed: true}},
	} {
		t.Run(name, func(t *testing.T) { c.expect(t, c.body, c.want) })
	}
}

var chatResult = Result{Usage: Usage{Input: 1200, Cached: 1024, CacheWrite: 128, Output: 85}}

func TestTheClientGetsTheStreamThatItAskedFor(t *testing.T) {
	for name, frame := range framings {
		t.Run(name, func(t *testing.T) {
			askedOf(frame(file(t, "chat-stream.sse"))).expect(t, frame(file(t, "chat-stream-no-usage.sse")), chatResult)
		})
	}
	huge := `{"x":"` + strings.Repeat("x", maxHeldEvent) + `","usage":null}`
	for data, want := range map[string]string{
		`{"usage":null,"choices":[]}`:                 `{"choices":[]}`,
		`{"id":"a", "usage" : null , "choices":[]}`:   `{"id":"a", "choices":[]}`,
		`{"usage":null}`:                              `{}`,
		"{\"a\":1,\ndata: \"usage\":\ndata: null}":    `{"a":1}`,
		`{"choices":[{"usage":1}],` + chatUsage + `}`: `{"choices":[{"usage":1}]}`,
		`{"moderation":{},` + chatUsage + `}`:         `{"moderation":{}}`,
		`{"a":",\"usage\":null"}`:                     `{"a":",\"usage\":null"}`,
		huge:                                          huge,
	} {
		askedOf("data: "+data+"\n\n"+usageChunk).expect(t, "data: "+want+"\n\n", counted(11, 22))
	}
}

type compressor interface {
	io.WriteCloser
	Flush() error
}

var compressors = map[string]func(io.Writer) compressor{
	"gzip":    func(w io.Writer) compressor { return gzip.NewWriter(w) },
	"deflate": func(w io.Writer) compressor { return zlib.NewWriter(w) },
	// The same coding without zlib's wrapper.
	"Deflate": func(w io.Writer) compressor { c, _ := flate.NewWriter(w, 1); return c },
	"br":      func(w io.Writer) compressor { return brotli.NewWriterLevel(w, 2) },
	"zstd": func(w io.Writer) compressor {
		c, _ := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<16))
		return c
	},
}

func compress(encoding, text string) string {
	var b strings.Builder
	c := compressors[encoding](&b)
	_, _ = io.WriteString(c, text)
	_ = c.Close()
	return b.String()
}

func TestCompressedAnswers(t *testing.T) {
	for encoding := range compressors {
		t.Run(encoding, func(t *testing.T) {
			a := plainOf(ChatCompletions, compress(encoding, file(t, "chat.json")))
			a.encoding = encoding
			a.expect(t, a.body, chatResult)

			a = askedOf(compress(encoding, file(t, "chat-stream.sse")))
			a.encoding = encoding
			a.expect(t, file(t, "chat-stream-no-usage.sse"), chatResult)

			a.body = strings.Repeat("\xff", 20)
			a.expect(t, undecodableEvent, estimated(50, 700))
		})
	}
}

func TestNoEventIsHeldBack(t *testing.T) {
	run := func(name, encoding string, encode func(string) string) {
		a := askedOf("")
		a.encoding = encoding
		r := a.start()
		for _, sent := range []string{": alive\n", textChunk, strings.ReplaceAll(textChunk, "\n", "\r"), textChunk} {
			if got := r.Feed([]byte(encode(sent)), false); string(got) != sent {
				t.Errorf("%s: sent %q, and the client got %q", name, sent, got)
			}
		}
		if got := r.Close(); got != estimated(50, 6) {
			t.Errorf("%s: dropped with %+v", name, got)
		}
	}
	run("identity", "", func(s string) string { return s })
	run("gzip members", "gzip", func(s string) string { return compress("gzip", s) })
	for encoding, open := range compressors {
		var b bytes.Buffer
		c := open(&b)
		run(encoding, encoding, func(s string) string {
			b.Reset()
			_, _ = io.WriteString(c, s)
			_ = c.Flush()
			return b.String()
		})
	}
}

func TestDecompressionIsBounded(t *testing.T) {
	a := streamOf(ChatCompletions, compress("zstd", ":"+strings.Repeat("x", maxChunkGrowth)+"\n\n"+usageChunk))
	a.encoding = "zstd"
	if _, got := a.read(len(a.body)); got != estimated(50, 700) {
		t.Errorf("a chunk that grows too much: %+v", got)
	}
	// A frame that asks for a window of 16 MiB, with one empty block.
	a.body = "\x28\xb5\x2f\xfd\x00\x70\x01\x00\x00"
	a.expect(t, a.body, estimated(50, 700))
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryIsBounded(t *testing.T) {
	before := liveHeap()
	open := make([]*Response, 5000)
	for i := range open {
		open[i] = askedOf("").start()
		open[i].Feed([]byte(textChunk+textChunk[:40]), false)
	}
	each := (liveHeap() - before) / int64(len(open))
	t.Logf("an open stream takes %d bytes", each)
	if each > 2048 {
		t.Error("want at most 2048")
	}
	runtime.KeepAlive(open)

	const start = `{"choices":[{"delta":{"content":"`
	piece := bytes.Repeat([]byte("x"), 1<<16)
	for _, a := range []answer{plainOf(ChatCompletions, start), askedOf("data: " + start)} {
		r := a.start()
		r.Feed([]byte(a.body), false)
		before := liveHeap()
		for range 128 {
			r.Feed(piece, false)
		}
		if grown := liveHeap() - before; grown > 1<<18 {
			t.Errorf("%s: a string of 8 MiB took %d bytes", a.contentType, grown)
		}
		if got := r.Close(); got != estimated(50, 2<<20) {
			t.Errorf("%s: %+v", a.contentType, got)
		}
	}
}

// FuzzResponse checks that no split changes what the client gets or what is charged.
func FuzzResponse(f *testing.F) {
	for _, s := range samples(f) {
		a := s.answer(f)
		f.Add(a.body, uint8(a.req.API), a.contentType == eventStreamType, a.req.API == ChatCompletions, uint8(4))
	}
	f.Fuzz(func(t *testing.T, body string, api uint8, streamed, asked bool, size uint8) {
		a := plainOf(API(api)%(Messages+1), body)
		if a.req.AskedForUsage = asked; streamed {
			a.contentType = eventStreamType
		}
		wantOut, want := a.read(len(body) + 1)
		if out, got := a.read(int(size) + 1); out != wantOut || got != want {
			t.Fatalf("split: %+v %q\nwhole: %+v %q", got, out, want, wantOut)
		}
		if (!streamed || !asked) && wantOut != body {
			t.Fatalf("the client got %q", wantOut)
		}
		if u := want.Usage; min(u.Cached, u.CacheWrite, u.Output) < 0 || u.Cached+u.CacheWrite > u.Input || want.Failed != (u.Input == 0) {
			t.Fatalf("%+v", want)
		}
	})
}

// FuzzHideUsage holds the rewriting of an event to what encoding/json reads in it.
func FuzzHideUsage(f *testing.F) {
	f.Add(`{"id":"a","choices":[{"delta":{"content":"\"}"}}], "usage":null,"b":[1,{}]}`)
	f.Add(`{` + chatUsage + `,"choices":[{}]}`)
	f.Fuzz(func(t *testing.T, data string) {
		var want, got map[string]json.RawMessage
		repeated := strings.Count(data, "usage") > 1 || strings.Contains(data, `\u`)
		if json.Unmarshal([]byte(data), &want) != nil || repeated || strings.ContainsAny(data, "\r\n") || len(data) > maxHeldEvent/2 {
			t.Skip()
		}
		out, _ := askedOf("data: " + data + "\n\n").read(5)
		if out == "" && want["usage"] != nil {
			return
		}
		delete(want, "usage")
		if err := json.Unmarshal([]byte(strings.TrimPrefix(out, "data: ")), &got); err != nil || len(got) != len(want) {
			t.Fatalf("the client got %q: %v", out, err)
		}
		for name, value := range want {
			if !bytes.Equal(got[name], value) {
				t.Fatalf("the client got %q", out)
			}
		}
	})
}

// FuzzCompressedResponse checks that any bytes pass unchanged under any coding, and are never free.
func FuzzCompressedResponse(f *testing.F) {
	for encoding := range compressors {
		f.Add(compress(encoding, textChunk+usageChunk), encoding, uint8(3))
	}
	f.Fuzz(func(t *testing.T, body, encoding string, size uint8) {
		a := streamOf(ChatCompletions, body)
		a.encoding = encoding
		if out, got := a.read(int(size) + 1); out != body || got.Failed != (got.Usage.Input == 0) {
			t.Fatalf("%+v %q", got, out)
		}
	})
}

func BenchmarkChunk(b *testing.B) {
	event := []byte(strings.SplitAfter(file(b, "chat-stream.sse"), "\n\n")[1])
	for name, a := range map[string]answer{"unchanged": streamOf(ChatCompletions, ""), "rewritten": askedOf("")} {
		b.Run(name, func(b *testing.B) {
			r := a.start()
			defer r.Close()
			b.SetBytes(int64(len(event)))
			b.ReportAllocs()
			for b.Loop() {
				r.Feed(event, false)
			}
		})
	}
}

func BenchmarkEmbeddings(b *testing.B) {
	body := []byte(`{"data":[{"embedding":[` + strings.Repeat("-0.006929283,", 3072) + `0]}],` + chatUsage + "}")
	b.SetBytes(int64(len(body)))
	for b.Loop() {
		r := plainOf(Embeddings, "").start()
		r.Feed(body, true)
		r.Close()
	}
}
