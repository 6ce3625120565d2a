// Ways to reach the `dev` that sdk/with_dev.py starts, and to wait for it.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import type { TestContext } from "node:test";
import { setTimeout } from "node:timers/promises";
import { Client, type Options } from "quotaledger";

export const env = (name: string) => process.env[name] ?? assert.fail(`${name} is not set`);
export const url = env("DEV_URL");

export function connect(options: Partial<Options> = {}): Client {
  const tokens = { token: env("EDGE_TOKEN"), apiToken: env("SHOP_TOKEN") };
  return new Client({ url, apiUrl: url, ...tokens, timeoutMs: 30_000, warn() {}, ...options });
}

export const client = connect();

export async function eventually(condition: () => unknown): Promise<void> {
  const deadline = Date.now() + 60_000;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `this never held: ${condition}`);
    await setTimeout(100);
  }
}

/** Signs up a tenant with 1,000 tokens a month. */
export async function newTenant(): Promise<string> {
  const tenant = `ts-${crypto.randomUUID()}`;
  await client.setTenant({ tenant, plan: "metered" });
  await eventually(async () => (await client.check({ tenant })).allowed);
  return tenant;
}

export function expectTokens(tenant: string, used: number): Promise<void> {
  return eventually(async () =>
    (await client.usage({ tenant })).limits.some((l) => l.name === "tokens" && l.used === `${used}`),
  );
}

/** Serves until the test ends, and returns the address. */
export async function serve(t: TestContext, listener: RequestListener, port = 0): Promise<string> {
  const server = createServer(listener).listen(port, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** The address of a server that hangs up on everyone. */
export const nobody = (t: TestContext) => serve(t, (request) => request.destroy());

/** A fetch that makes every request, loses the first few answers, and lists the paths. */
export function losingAnswers(count: number): { fetch: typeof fetch; seen: string[] } {
  const seen: string[] = [];
  return {
    seen,
    async fetch(target, request) {
      const response = await fetch(target, request);
      if (seen.push(new URL(String(target)).pathname) > count) return response;
      await response.text();
      throw new TypeError("fetch failed");
    },
  };
}

export async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const list: T[] = [];
  for await (const item of items) list.push(item);
  return list;
}
