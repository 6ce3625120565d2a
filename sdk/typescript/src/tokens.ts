// Reads token counts from OpenAI's and Anthropic's answers, by the rules of the gateway's reader.

/** The four meters. `input_tokens` includes `cached_tokens` and `cache_write_tokens`. */
export type Tokens = Record<"input_tokens" | "cached_tokens" | "cache_write_tokens" | "output_tokens", number>;

// Where each provider's usage has the meters. In a path, "a|b" is either name.
const openaiPaths: Record<keyof Tokens, string> = {
  input_tokens: "prompt_tokens|input_tokens",
  cached_tokens: "prompt_tokens_details|input_tokens_details.cached_tokens",
  cache_write_tokens: "prompt_tokens_details|input_tokens_details.cache_write_tokens",
  output_tokens: "completion_tokens|output_tokens",
};
const anthropicPaths: Record<keyof Tokens, string> = {
  input_tokens: "input_tokens",
  cached_tokens: "cache_read_input_tokens",
  cache_write_tokens: "cache_creation_input_tokens",
  output_tokens: "output_tokens",
};
const textPaths = [
  "choices.delta|message.content|refusal|reasoning|reasoning_content",
  "choices.delta|message.audio.transcript",
  "choices.delta|message.function_call.arguments",
  "choices.delta|message.tool_calls.function|custom.arguments|input",
  "output.arguments|input",
  "output.content|summary.text|refusal",
  "delta.text|thinking|partial_json",
  "content.text|thinking|input",
];
const startEvents = ["message_start", "response.created", "response.queued", "response.in_progress"];
const bytesPerToken = 4;
const mostTokens = 1e12;

/** Counts the tokens of one request to an LLM provider. It keeps no text. */
export class TokenCounter {
  readonly #inputEstimate: number;
  readonly #counts: Partial<Tokens> = {};
  /** The iterations that Anthropic's totals leave out. */
  #iterations: Partial<Tokens>[] = [];
  #textBytes = 0;
  #anthropic = false;
  #final = false;
  #hasOutput = false;
  #hasError = false;

  /** `inputEstimate` stands in for the input until the provider states it. */
  constructor(inputEstimate = 0) {
    this.#inputEstimate = inputEstimate;
  }

  /** Reads a whole answer or a stream's next event, as the provider's SDK or `JSON.parse` gives it, and returns it. */
  read<T extends object>(answer: T): T {
    if (typeof answer === "string" || field(answer, "then")) {
      throw new TypeError("read takes an answer or an event; await a promise, and parse JSON, first");
    }
    const kind = String(field(answer, "type") ?? "");
    const body = field(answer, kind === "message_start" ? "message" : "response") ?? answer;
    this.#anthropic ||= kind.startsWith("message");
    this.#hasError ||= kind === "error" || kind === "response.failed" || sizeOf(field(body, "error")) > 0;

    let size = sizeOf(textPaths.map((path) => find(answer, path)));
    if (kind.startsWith("response.")) size += sizeOf(field(answer, "delta"));
    if (size > 0) [this.#hasOutput, this.#final] = [true, false];
    if (kind !== "response.audio.delta") this.#textBytes += size;

    const usage = field(body, "usage");
    if (usage && this.#readUsage(usage)) {
      // Embeddings have no output to state.
      if (field(answer, "data")) this.#counts.output_tokens = 0;
      // Some servers of chat completions put a running total on every chunk.
      const running =
        find(answer, "choices").length > 0 && !find(answer, "choices.finish_reason|message").some(Boolean);
      this.#final = !startEvents.includes(kind) && (!running || (size === 0 && this.#hasOutput));
    }
    return answer;
  }

  /** Notes that the provider failed. That costs nothing, unless output or a final count came first. */
  fail(): void {
    this.#hasError ||= !this.#counted();
  }

  /** Whether the provider failed before any output. */
  get failed(): boolean {
    return this.#hasError && !this.#hasOutput;
  }

  /** Whether `usage` is an estimate, for want of the provider's final count. */
  get estimated(): boolean {
    return !this.failed && !this.#counted();
  }

  /** The four meters so far. */
  get usage(): Tokens {
    if (this.failed) return { input_tokens: 0, cached_tokens: 0, cache_write_tokens: 0, output_tokens: 0 };
    const usage = this.#stated();
    if (this.estimated) {
      usage.input_tokens ||= this.#inputEstimate;
      usage.output_tokens = Math.max(usage.output_tokens, Math.ceil(this.#textBytes / bytesPerToken));
    }
    return usage;
  }

  #counted(): boolean {
    // Every request has input, so a count of none is from a server that does not count.
    return this.#final && this.#counts.output_tokens !== undefined && this.#stated().input_tokens > 0;
  }

  #stated(): Tokens {
    const total = (meter: keyof Tokens) => sum([this.#counts, ...this.#iterations].map((part) => part[meter] ?? 0));
    const input = total("input_tokens") + (this.#anthropic ? total("cached_tokens") + total("cache_write_tokens") : 0);
    const cached = Math.min(total("cached_tokens"), input);
    return {
      input_tokens: input,
      cached_tokens: cached,
      cache_write_tokens: Math.min(total("cache_write_tokens"), input - cached),
      output_tokens: total("output_tokens"),
    };
  }

  /** Takes the counts that a usage states, which are running totals, unless one cannot be a count. */
  #readUsage(usage: unknown): boolean {
    const paths = Object.entries(this.#anthropic ? anthropicPaths : openaiPaths);
    const countsOf = (part: unknown) =>
      Object.fromEntries(paths.flatMap(([meter, path]) => find(part, path).map((count) => [meter, count])));
    const counts = countsOf(usage);
    const iterations = find(usage, "iterations").filter(isLeftOut).map(countsOf);
    if (![counts, ...iterations].flatMap(Object.values).every(isCount)) return false;
    Object.assign(this.#counts, counts);
    if (iterations.length > 0) this.#iterations = iterations;
    return true;
  }
}

/**
 * Whether an official SDK says that its provider failed: with a status, an error event, or the cause of a failed
 * connection. A timeout and an abort have none of them. Fields are tested, since a bundler may rename classes.
 */
export function isProviderError(error: unknown): boolean {
  const ofSdk = error instanceof Error && ["status", "headers", "error"].every((name) => name in error);
  return ofSdk && ["status", "error", "cause"].some((name) => field(error, name));
}

const isCount = (n: unknown) => typeof n === "number" && Number.isInteger(n) && n >= 0 && n <= mostTokens;
const isLeftOut = (iteration: unknown) => ["compaction", "advisor_message"].includes(String(field(iteration, "type")));
const sum = (numbers: number[]) => numbers.reduce((a, b) => a + b, 0);
const field = (value: unknown, name: string) => (value as Record<string, unknown> | null | undefined)?.[name];

/** Returns the values at a dotted path. An array's items stand in the place of the array. */
function find(value: unknown, path: string): unknown[] {
  let found = [value];
  for (const names of path.split(".")) {
    found = found.flatMap((parent) => names.split("|").flatMap((name) => field(parent, name) ?? []));
  }
  return found;
}

const utf8 = new TextEncoder();

/** The UTF-8 bytes of all the strings in a value. */
function sizeOf(value: unknown): number {
  if (typeof value === "string") return utf8.encode(value).length;
  return value && typeof value === "object" ? sum(Object.values(value).map(sizeOf)) : 0;
}
