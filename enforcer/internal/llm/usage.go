package llm

// The attribute and the meters that a call is reported with, the same for every provider.
const (
	ModelAttribute   = "model"
	InputTokens      = "input_tokens"
	CachedTokens     = "cached_tokens"
	CacheWriteTokens = "cache_write_tokens"
	OutputTokens     = "output_tokens"
)

// Usage is the tokens of one call.
type Usage struct {
	// Input is all of the input, Cached and CacheWrite included.
	Input int64 `json:"input_tokens"`
	// Cached is the input that was read from the provider's cache.
	Cached int64 `json:"cached_tokens"`
	// CacheWrite is the input that was written to the provider's cache.
	CacheWrite int64 `json:"cache_write_tokens"`
	// Output is all of the output, reasoning included.
	Output int64 `json:"output_tokens"`
}

// Meters returns the usage by meter. All four are present, even at 0.
func (u Usage) Meters() map[string]int64 {
	return map[string]int64{InputTokens: u.Input, CachedTokens: u.Cached, CacheWriteTokens: u.CacheWrite, OutputTokens: u.Output}
}

// Result is what a call is settled with.
type Result struct {
	Usage Usage
	// Estimated says that the usage is not the provider's final count.
	Estimated bool
	// Failed says that the upstream failed before any output, so the call costs nothing.
	Failed bool
}
