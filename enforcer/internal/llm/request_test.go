package llm

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestAPIOf(t *testing.T) {
	for call, want := range map[string]API{
		"POST /v1/chat/completions":             ChatCompletions,
		"POST /openai/v1/chat/completions?a=/b": ChatCompletions,
		"POST /v1/Chat//x/../%63ompletions;a/":  ChatCompletions,
		"POST /v1/responses":                    Responses,
		"POST /v1/responses/compact":            Responses,
		"POST /embeddings":                      Embeddings,
		"POST /v1/messages?beta=true":           Messages,
		"GET /v1/chat/completions":              None,
		"POST /v1/messages/count_tokens":        None,
		"POST /v1/responses/input_tokens":       None,
		"POST /v1/threads/t1/messages":          None,
		"POST /v1/files?a=/messages":            None,
	} {
		method, target, _ := strings.Cut(call, " ")
		if got := APIOf(method, target); got != want {
			t.Errorf("%s: got %v, want %v", call, got, want)
		}
	}
}

func TestEstimates(t *testing.T) {
	image := strings.Repeat("QUJD", 50_000)
	for _, c := range []struct {
		api           API
		fields        string
		input, output int64
	}{
		{ChatCompletions, `"messages":[{"role":"user","content":"123456789"}]`, 6, 500},
		{ChatCompletions, `"max_tokens":10,"n":3`, 1, 30},
		{ChatCompletions, `"max_completion_tokens":1e2,"max_tokens":10`, 1, 100},
		{ChatCompletions, `"max_tokens":null,"n":2,"max_output_tokens":1`, 1, 1000},
		{ChatCompletions, `"max_tokens":0`, 1, 500},
		{ChatCompletions, `"messages":[{"image_url":{"url":"data:image/png;base64,` + image + `"}}]`, 3 + mediaTokens, 500},
		{ChatCompletions, `"tools":[{"file_data":"` + image + `"}]`, 50_003, 500},
		{Responses, `"input":"\u6f6e\u6f6e\u6f6e\u6f6e","max_output_tokens":20,"background":false`, 3, 20},
		{Responses, `"input":"潮潮潮潮"`, 3, 500},
		{Responses, `"input":"\ud83c!"`, 1, 500},
		{Responses, `"input":[{"file_id":"f1"},{"image_url":"https://example.com/a.png"}]`, 4 + 2*mediaTokens, 500},
		{Embeddings, `"input":[[1,2,3],[40000,5]]`, 5, 0},
		{Messages, `"max_tokens":0,"system":"12345678","fallbacks":[ ]`, 2, 0},
		{Messages, `"max_tokens":9,"messages":[{"source":{"data":"` + image + `"}}]`, 3 + mediaTokens, 9},
		{Messages, `"max_tokens":9,"messages":[{"source":{"data":"` + strings.Repeat("the ", 9000) + `"}}]`, 9003, 9},
	} {
		got, forward, refusal := ReadRequest(c.api, "", []byte(`{"m\u006fdel":"l\u0061rge",`+c.fields+"}\n"), Options{OutputTokens: 500})
		want := Request{API: c.api, Model: "large", Estimate: Usage{Input: c.input, Output: c.output}}
		if got != want || forward != nil || refusal != nil {
			t.Errorf("%.80s: got %+v, %+v, want %+v", c.fields, got, refusal, want)
		}
	}
}

func TestAChatStreamAsksForUsage(t *testing.T) {
	for options, want := range map[string]string{
		``:                           `,"stream_options":{"include_usage":true}`,
		`,"stream_options": null `:   `,"stream_options": {"include_usage":true} `,
		`,"stream_options":{ }`:      `,"stream_options":{ "include_usage":true}`,
		`,"stream_options":{"a":{}}`: `,"stream_options":{"a":{},"include_usage":true}`,

		`,"stream_options":{"include_usage": false,"a":1}`: `,"stream_options":{"include_usage": true,"a":1}`,
		`,"stream_options":{"include_usage":null}`:         `,"stream_options":{"include_usage":true}`,
		`,"stream_options":{"include_usage":true}`:         ``,
	} {
		const start = ` {"model":"m","stream":true`
		if want != "" {
			want = start + want + "}\n"
		}
		req, forward, refusal := ReadRequest(ChatCompletions, "", []byte(start+options+"}\n"), Options{})
		if string(forward) != want || !req.Stream || req.AskedForUsage != (want != "") {
			t.Errorf("%s: got %s, %+v, %+v", options, forward, req, refusal)
		}
	}
}

func TestWhatCannotBeMeteredIsRefused(t *testing.T) {
	for _, c := range []struct {
		api         API
		body, param string
	}{
		{ChatCompletions, ``, ""},
		{ChatCompletions, `["secret"]`, ""},
		{ChatCompletions, `{"model":"m","messages":[secret]}`, ""},
		{ChatCompletions, `{"model":"m","messages":[{1:2}]}`, ""},
		{ChatCompletions, `{"model":"m"}{"model":"secret"}`, ""},
		{ChatCompletions, `{"model":"m","a":` + strings.Repeat("[", 20_000) + strings.Repeat("]", 20_000) + "}", ""},
		{ChatCompletions, `{"model":null}`, "model"},
		{ChatCompletions, `{"model":["secret"]}`, "model"},
		{ChatCompletions, `{"model":"large "}`, "model"},
		{ChatCompletions, `{"model":"large\u0000x"}`, "model"},
		{ChatCompletions, "{\"model\":\"large\xff\"}", "model"},
		{ChatCompletions, `{"model":"` + strings.Repeat("secret", 50) + `"}`, "model"},
		{ChatCompletions, `{"model":"small","m\u006fdel":"large"}`, "model"},
		{ChatCompletions, `{"model":"small","MODEL":"large"}`, "model"},
		{ChatCompletions, `{"model":"m","ſtream":true}`, "stream"},
		{ChatCompletions, `{"model":"m","stream":"true"}`, "stream"},
		{ChatCompletions, `{"model":"m","stream_options":"secret"}`, "stream_options"},
		{ChatCompletions, `{"model":"m","stream_options":{"include_usage":true,"include_usage":false}}`, "include_usage"},
		{ChatCompletions, `{"model":"m","max_tokens":1,"maxTokens":9000}`, "max_tokens"},
		{ChatCompletions, `{"model":"m","max_tokens":-1}`, "max_tokens"},
		{ChatCompletions, `{"model":"m","max_tokens":1.5}`, "max_tokens"},
		{ChatCompletions, `{"model":"m","max_tokens":"5"}`, "max_tokens"},
		{ChatCompletions, `{"model":"m","max_tokens":1e19}`, "max_tokens"},
		{ChatCompletions, `{"model":"m","n":0}`, "n"},
		{Responses, `{"model":"m","background":true}`, "background"},
		{Messages, `{"model":"m","fallbacks":"default"}`, "fallbacks"},
		{Messages, `{"model":"m","fallbacks":[{"model":"large"}]}`, "fallbacks"},
	} {
		_, _, r := ReadRequest(c.api, "", []byte(c.body), Options{})
		if r == nil || r.Kind != Invalid || r.Param != c.param || strings.Contains(r.Message, "secret") {
			t.Errorf("%.80s: got %+v, want a refusal for %q", c.body, r, c.param)
		}
	}
}

func TestCompressedRequestsAndTheSizeLimit(t *testing.T) {
	body := `{"model":"m","stream":true,"user":"` + strings.Repeat("x", 999) + `"}`
	expect := func(encoding, sent string, limit int, want Kind) {
		t.Helper()
		if _, _, r := ReadRequest(ChatCompletions, encoding, []byte(sent), Options{MaxRequestBytes: limit}); r == nil || r.Kind != want {
			t.Errorf("%q with a limit of %d: got %+v, want kind %d", encoding, limit, r, want)
		}
	}
	expect("", body, len(body)-1, TooLarge)
	expect("compress", body, 0, Invalid)
	for encoding := range compressors {
		sent := compress(encoding, body)
		_, forward, r := ReadRequest(ChatCompletions, encoding, []byte(sent), Options{MaxRequestBytes: len(body)})
		if !strings.HasPrefix(string(forward), body[:len(body)-1]) {
			t.Errorf("%s: got %+v", encoding, r)
		}
		expect(encoding, sent, len(body)-1, TooLarge)
		expect(encoding, sent[:len(sent)-3], 0, Invalid)
	}
}

func TestReplies(t *testing.T) {
	for _, c := range []struct {
		refusal           Refusal
		status            int
		retry, retryAfter string
	}{
		{Refusal{Kind: Invalid}, 400, "false", ""},
		{Refusal{Kind: TooLarge}, 413, "false", ""},
		{Refusal{Kind: RateLimited, RetryAfter: 1001 * time.Millisecond}, 429, "true", "2"},
		{Refusal{Kind: RateLimited}, 429, "false", ""},
		{Refusal{Kind: QuotaSpent, RetryAfter: time.Minute}, 429, "true", "60"},
		{Refusal{Kind: QuotaSpent, RetryAfter: time.Hour}, 429, "false", "3600"},
		{Refusal{Kind: Unavailable}, 503, "true", ""},
	} {
		got := c.refusal.Reply(Messages)
		if got.Status != c.status || got.Headers["x-should-retry"] != c.retry || got.Headers["retry-after"] != c.retryAfter {
			t.Errorf("%+v: got %d %v", c.refusal, got.Status, got.Headers)
		}
	}
	for api, want := range map[API]string{
		Responses: `{"error":{"code":"insufficient_quota","message":"\"cap\" is spent","param":null,"type":"insufficient_quota"}}`,
		Messages:  `{"error":{"message":"\"cap\" is spent","type":"rate_limit_error"},"type":"error"}`,
	} {
		if got := (Refusal{Kind: QuotaSpent, Message: `"cap" is spent`}).Reply(api).Body; string(got) != want {
			t.Errorf("%v: got %s", api, got)
		}
	}
}

// FuzzRequest holds what is read to what an upstream would read with encoding/json, which ignores
// letter case and takes the last of two fields.
func FuzzRequest(f *testing.F) {
	f.Add(`{"model":"m","stream":true,"n":2,"max_tokens":5,"messages":[{"image_url":{"url":"a"}}]}`)
	f.Add(`{"stream_options":{"include_usage":false,"a":1},"model":"m","stream":true}`)
	f.Add(`{"model":"m","Model":"x","stream_options":null}`)
	f.Fuzz(func(t *testing.T, body string) {
		req, forward, refusal := ReadRequest(ChatCompletions, "", []byte(body), Options{})
		if refusal != nil {
			return
		}
		if forward == nil {
			forward = []byte(body)
		}
		var upstream struct {
			Model   string
			Stream  bool
			N       float64
			Limit   float64 `json:"max_tokens"`
			Options struct {
				Usage bool `json:"include_usage"`
			} `json:"stream_options"`
		}
		err := json.Unmarshal(forward, &upstream)
		if err != nil || upstream.Model != req.Model || upstream.Stream != req.Stream || req.Stream && !upstream.Options.Usage ||
			float64(req.Estimate.Output) < upstream.Limit*max(upstream.N, 1) || req.Estimate.Input < 1 {
			t.Fatalf("read %+v, and the upstream %+v: %v", req, upstream, err)
		}
		otherFields := func(body []byte) (fields map[string]json.RawMessage) {
			_ = json.Unmarshal(body, &fields)
			delete(fields, "stream_options")
			return fields
		}
		if !reflect.DeepEqual(otherFields(forward), otherFields([]byte(body))) {
			t.Fatalf("forwarded %s", forward)
		}
	})
}

func BenchmarkReadRequest(b *testing.B) {
	message := `{"role":"user","content":"` + strings.Repeat(`When does the tide turn at Brest today?\n`, 25) + `"}`
	body := []byte(`{"model":"large","stream":true,"messages":[` + strings.Repeat(message+",", 15) + message + "]}")
	b.SetBytes(int64(len(body)))
	b.ReportAllocs()
	for b.Loop() {
		if _, _, refusal := ReadRequest(ChatCompletions, "", body, Options{}); refusal != nil {
			b.Fatal(refusal.Message)
		}
	}
}
