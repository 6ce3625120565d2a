import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { TokenCounter, type Tokens } from "quotaledger";
import { connect, env, newTenant } from "./rig.js";

type Sample = { file: string; input_estimate: number; usage: Tokens; estimated: boolean; failed: boolean };

const sampleText = (name: string) => readFileSync(`${env("LLM_SAMPLES")}/${name}`, "utf8");

function readSample(tokens: TokenCounter, name: string): void {
  const text = sampleText(name);
  const data = name.endsWith(".sse") ? (text.match(/(?<=^data:).*/gm) ?? []) : [text];
  for (const item of data) if (item.trim() !== "[DONE]") tokens.read(JSON.parse(item));
}

/** An error with the fields that the official SDKs give theirs. */
const sdkError = (fields = {}) =>
  Object.assign(new Error(), { status: undefined, headers: undefined, error: undefined }, fields);

test("the counts are the gateway's", () => {
  const samples: Sample[] = JSON.parse(sampleText("index.json"));
  assert.ok(samples.length > 0);
  for (const { file, input_estimate, usage, estimated, failed } of samples) {
    const tokens = new TokenCounter(input_estimate);
    readSample(tokens, file);
    assert.deepEqual([file, tokens.usage, tokens.estimated, tokens.failed], [file, usage, estimated, failed]);
  }
});

test("what cannot be a count leaves an estimate", () => {
  for (const count of [-1, 1.5, "7", true, 1e13]) {
    const tokens = new TokenCounter(50);
    tokens.read({ usage: { prompt_tokens: 5, completion_tokens: count } });
    assert.deepEqual([tokens.usage.input_tokens, tokens.estimated], [50, true]);
    assert.throws(() => tokens.read(Promise.resolve({})), /await a promise/);
  }
});

test("a call is settled with its tokens", async () => {
  const tenant = await newTenant();
  let settled: unknown;
  const client = connect({
    async fetch(target, request) {
      const response = await fetch(target, request);
      const { ticket, ...outcome } = JSON.parse(await new Response(request?.body).text());
      if (ticket && response.ok) settled = outcome;
      return response;
    },
  });
  async function settle(...requests: [sample: string, error?: Error][]): Promise<unknown> {
    settled = undefined;
    await client.reserve({ tenant, usage: { input_tokens: 50, output_tokens: 900 } }, async (call) => {
      for (const [sample, error] of requests) {
        const counting = call.countTokens((tokens) => {
          if (sample) readSample(tokens, sample);
          if (error) throw error;
        });
        await (error ? assert.rejects(counting, (thrown) => thrown === error) : counting);
      }
    });
    return settled;
  }
  const usage = (input: number, output: number) => ({
    input_tokens: `${input}`,
    cached_tokens: "0",
    cache_write_tokens: "0",
    output_tokens: `${output}`,
  });

  const overloaded = sdkError({ status: 529 });
  for (const error of [overloaded, sdkError({ error: { type: "error" } }), sdkError({ cause: new Error() })]) {
    assert.deepEqual(await settle(["", error]), { failed: true });
  }
  // A timeout or an abort, and the application's own error.
  for (const error of [sdkError(), Object.assign(new Error(), { status: 500 })]) {
    assert.deepEqual(await settle(["", error]), { usage: usage(50, 0), estimated: true });
  }
  assert.deepEqual(await settle(["chat-stream-dropped.sse", overloaded]), { usage: usage(50, 4), estimated: true });
  assert.deepEqual(await settle(["", overloaded], ["chat-no-details.json"], ["embeddings.json", overloaded]), {
    usage: usage(20, 9),
  });
});
