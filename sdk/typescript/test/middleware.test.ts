import assert from "node:assert/strict";
import { once } from "node:events";
import { type TestContext, test } from "node:test";
import express from "express";
import { type Call, type Client, limitExpress, limitFetch } from "quotaledger";
import { client, connect, env, eventually, expectTokens, newTenant, nobody, serve, url } from "./rig.js";

// Both applications stream three words at 10 tokens each. /stall stops after one, and adds a token when its client leaves.
type Get = (path: string, signal?: AbortSignal) => Promise<Response>;

function describe(target: string) {
  const query = new URL(target, "http://app").searchParams;
  const tenant = query.get("tenant");
  return tenant ? { tenant, app: query.get("app") ?? "", reserve: true, usage: { tokens: 400 } } : undefined;
}

async function expressApp(t: TestContext, ledger: Client): Promise<Get> {
  const app = express().set("env", "test");
  app.use(limitExpress(ledger, (request: express.Request) => describe(request.url)));
  app.use((request, response) => {
    const call: Call | undefined = response.locals.quotaledger;
    for (let word = 0; word < 3; word++) {
      call?.addUsage({ tokens: 10 });
      if (request.path === "/fail") throw new Error("the handler failed");
      response.write("word ");
      if (request.path === "/stall") return void response.on("close", () => call?.addUsage({ tokens: 1 }));
    }
    response.end();
  });
  const address = await serve(t, app);
  return (path, signal) => fetch(address + path, { signal });
}

async function fetchApp(_: TestContext, ledger: Client): Promise<Get> {
  const handle = limitFetch(
    ledger,
    (request) => describe(request.url),
    (request, call) => {
      if (request.url.includes("/fail")) {
        call?.addUsage({ tokens: 10 });
        throw new Error("the handler failed");
      }
      let words = 0;
      return new Response(
        new ReadableStream({
          pull(stream) {
            if (words === 3) return stream.close();
            if (words++ > 0 && request.url.includes("/stall")) return new Promise(() => {});
            call?.addUsage({ tokens: 10 });
            stream.enqueue(new TextEncoder().encode("word "));
          },
          cancel: () => call?.addUsage({ tokens: 1 }),
        }),
      );
    },
  );
  return (path, signal) =>
    handle(new Request(`http://app${path}`, { signal })).catch(() => new Response(null, { status: 500 }));
}

for (const start of [expressApp, fetchApp]) {
  test(`${start.name} settles a response that ends, fails or is abandoned`, async (t) => {
    const [get, tenant] = [await start(t, client), await newTenant()];
    const whole = await get(`/?tenant=${tenant}`);
    assert.equal(await whole.text(), "word word word ");
    assert.match(whole.headers.get("RateLimit") ?? "", /"tokens";r=600/);
    await expectTokens(tenant, 30);

    const reader = (await get(`/stall?tenant=${tenant}`)).body?.getReader();
    await reader?.read();
    await reader?.cancel();
    await expectTokens(tenant, 41);

    const leave = new AbortController();
    await (await get(`/stall?tenant=${tenant}`, leave.signal)).body?.getReader().read();
    leave.abort();
    await expectTokens(tenant, 52);

    assert.equal((await get(`/fail?tenant=${tenant}`)).status, 500);
    await expectTokens(tenant, 62);
    assert.equal((await get("/unchecked")).headers.get("RateLimit"), null);
  });

  test(`${start.name} words a denial as the server does`, async (t) => {
    const [get, known] = [await start(t, client), await newTenant()];
    await client.setBlock({ id: "b", reason: "test", tenant: known, match: { app: "leaked" } });
    await eventually(async () => (await client.check({ tenant: known, app: "leaked" })).reason === "blocked");
    for (const [tenant, app] of [
      [known, "leaked"],
      ["stranger", ""],
    ]) {
      const ours = await get(`/?tenant=${tenant}&app=${app}`);
      const headers = { "Quotaledger-Token": env("EDGE_TOKEN"), "Quotaledger-Tenant": tenant, "Quotaledger-App": app };
      const theirs = await fetch(`${url}/v1/auth`, { headers });
      assert.deepEqual([ours.status, ours.headers.get("Content-Type")], [403, theirs.headers.get("Content-Type")]);
      const problem = await ours.json();
      assert.deepEqual(problem, { ...(await theirs.json()), decision_id: problem.decision_id });
    }

    await client.check({ tenant: known, usage: { tokens: 700 } });
    const over = await get(`/?tenant=${known}`);
    assert.deepEqual([over.status, (await over.json())["violated-policies"]], [429, ["tokens"]]);
    assert.ok(Number(over.headers.get("Retry-After")) > 0);
  });

  test(`${start.name} fails open only when told to, and only in an outage`, async (t) => {
    const down = await nobody(t);
    for (const [options, tenant, status] of [
      [{ url: down }, "any", 503],
      [{ url: down, failOpen: true }, "any", 200],
      [{ token: "wrong", failOpen: true }, "any", 503],
      [{ failOpen: true }, "x".repeat(300), 400],
    ] as const) {
      const get = await start(t, connect(options));
      assert.equal((await get(`/?tenant=${tenant}`)).status, status);
    }
  });
}

test("a client that leaves Express during its check gets its estimate back", async (t) => {
  const tenant = await newTenant();
  await client.check({ tenant, usage: { tokens: 5 } });
  const leave = new AbortController();
  const paths: string[] = [];
  const ledger = connect({
    fetch: (target, request) => fetch(target, request).finally(() => paths.push(String(target))),
  });
  const app = express().use(
    limitExpress(ledger, async (request: express.Request) => {
      leave.abort();
      await once(request.socket, "close");
      return describe(request.url);
    }),
  );
  await assert.rejects(fetch(`${await serve(t, app)}/?tenant=${tenant}`, { signal: leave.signal }));
  await eventually(() => paths.includes(`${url}/v1/settle`));
  await expectTokens(tenant, 5);
});
