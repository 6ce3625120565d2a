import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { inspect } from "node:util";
import { type BillingEvent, type Schemas, verifyWebhook } from "quotaledger";
import { Webhook } from "standardwebhooks";
import { all, client, connect, env, eventually, expectTokens, losingAnswers, newTenant, nobody, serve } from "./rig.js";

const event = (tenant: string, id: string, rows = 1): Schemas["Event"] => ({
  id,
  tenant,
  time: new Date().toISOString(),
  usage: { rows },
});

export async function checkedByTsc(): Promise<string[]> {
  // @ts-expect-error A misspelt field.
  client.check({ tennant: "acme" });
  // @ts-expect-error Money is a string.
  client.adjust({ grant: 1.5 });
  // @ts-expect-error The path needs an id.
  client.endBlock({ tenant: "acme" });
  return (await all(client.listGrants({}))).map((grant) => grant.left);
}

test("a callback is settled however it ends", async () => {
  const tenant = await newTenant();
  const request = { tenant, usage: { tokens: 400 } };
  const result = await client.reserve(request, (call) => {
    call.addUsage({ tokens: 100 });
    call.addUsage({ tokens: 30n });
    return "done";
  });
  assert.equal(result, "done");
  await expectTokens(tenant, 130);

  const own = new Error("the work failed");
  const fail = (tokens: number) =>
    client.reserve(request, async (call) => {
      call.addUsage({ tokens });
      throw own;
    });
  await assert.rejects(fail(7), own);
  await expectTokens(tenant, 137);
  // The enforcer refuses this settlement, and the work's own error still comes out.
  await assert.rejects(fail(-1), own);
  await expectTokens(tenant, 537);

  const denied = client.reserve({ tenant, usage: { tokens: 500 } }, () => assert.fail("denied work ran"));
  await assert.rejects(denied, { name: "Denied", status: 429, reason: "quota" });
});

test("work that is done again under one key is not silent", async () => {
  const request = { tenant: await newTenant(), usage: { tokens: 400 }, idempotency_key: "k" };
  const warnings: string[] = [];
  const ledger = connect({ warn: (message) => warnings.push(message) });
  for (const tokens of [0, 300]) {
    await ledger.reserve(request, (call) => {
      assert.equal(call.repeat, tokens > 0);
      call.addUsage({ tokens });
    });
    assert.equal(warnings.join().includes("not charged"), tokens > 0);
  }
});

test("a settlement is repeated within a bound, and a check is not", async () => {
  const tenant = await newTenant();
  const { fetch, seen } = losingAnswers(4);
  const lossy = connect({ fetch, retries: 1 });
  await assert.rejects(lossy.check({ tenant, usage: { tokens: 1 } }), { status: 0 });
  const { ticket } = await client.check({ tenant, usage: { tokens: 400 }, reserve: true });
  await assert.rejects(lossy.settle({ ticket, usage: { tokens: 10 } }), { status: 0 });
  assert.equal((await lossy.settle({ ticket, usage: { tokens: 10 } })).reason, "repeated");
  assert.deepEqual(seen, ["/v1/check", ...Array(4).fill("/v1/settle")]);
  await expectTokens(tenant, 11);
});

test("a call ends at its timeout or its signal, and no error shows a token", async (t) => {
  const silent = connect({ url: await serve(t, () => {}), timeoutMs: 50, retries: 1000 });
  const error = await silent.check({}).catch((error) => error);
  assert.equal(error.status, 0);
  await assert.rejects(silent.check({ tenant: "x".repeat(2e6) }), { status: 413 });
  await assert.rejects(silent.usage({}, { signal: AbortSignal.timeout(100) }), { name: "TimeoutError" });

  const hidden = (value: unknown) => !inspect(value, { depth: null, showHidden: true }).includes(env("EDGE_TOKEN"));
  assert.ok(hidden(error) && hidden(silent));
  assert.throws(() => connect({ token: `${env("EDGE_TOKEN")}\nx` }), hidden);
});

test("events are batched and repeated, and count once", async () => {
  const tenant = await newTenant();
  const [negative, huge] = [event(tenant, "negative", -1), event(tenant, "x".repeat(2e6))];
  const attributes = Object.fromEntries(Array.from({ length: 30 }, (_, k) => [`a${k}`, "é".repeat(500)]));
  const small = Array.from({ length: 1100 }, (_, n) => event(tenant, `small-${n}`));
  // These fill a request by their size, and not by their number.
  const large = Array.from({ length: 40 }, (_, n) => ({ ...event(tenant, `large-${n}`), attributes }));
  const { fetch, seen } = losingAnswers(1);
  const sent = await connect({ fetch }).sendEvents([negative, huge, ...small, ...large]);
  assert.deepEqual([sent.accepted, seen.length], [1140, 4]);
  assert.deepEqual(
    sent.rejected.map((rejected) => rejected.event),
    [huge, negative],
  );
  assert.match(sent.rejected[1].field, /^usage/);
  await eventually(async () => (await client.preview({ tenant })).total === "11.40");
  assert.equal((await client.sendEvents(small.slice(0, 3))).repeats, 3);
});

test("each route of the OpenAPI file has a method that works", async (t) => {
  const called: string[] = [];
  const ledger = connect({
    fetch(target, request) {
      called.push(`${request?.method} ${new URL(String(target)).pathname}`);
      return fetch(target, request);
    },
  });
  const tenant = await newTenant();
  const write = (id: string) => ({ id, tenant, reason: "test" });
  const ids = async (listing: AsyncIterable<{ id: string }>) => (await all(listing)).map(({ id }) => id).sort();

  await ledger.setTenant({ tenant, status: "active" });
  assert.equal((await ledger.getTenant({ tenant })).current?.plan, "metered");
  assert.ok((await all(ledger.listTenants({}))).some((listed) => listed.tenant === tenant));

  const attributes = { project: "a&b" };
  const { ticket, decision_id } = await ledger.check({ tenant, attributes, usage: { tokens: 9 }, reserve: true });
  assert.ok((await ledger.settle({ ticket, usage: { tokens: "5" } })).settled);
  assert.equal((await ledger.checkBatch({ checks: [{ tenant }] })).results.length, 1);
  const { limits } = await ledger.usage({ tenant, attributes });
  assert.ok(limits.some(({ name }) => name === "projects"));
  assert.equal(limits.find(({ name }) => name === "spend")?.quota, "999999999999999999");

  await ledger.sendEvents([event(tenant, "kept", 500), event(tenant, "wrong", 70)]);
  await eventually(async () => (await ledger.preview({ tenant })).total === "5.70");
  await ledger.void({ ...write("void"), ids: ["wrong"] });
  await ledger.adjust({ ...write("pack"), limit: "tokens", grant: "100", paid: "2.00", expires_at: "never" });
  await assert.rejects(ledger.adjust({ ...write("pack"), amount: "1.00" }), { status: 409 });
  await ledger.giveDiscount({ ...write("discount"), discount: "10%" });
  const from = new Date(Date.now() - 3_600_000).toISOString();
  assert.ok((await ledger.restate({ ...write("restate"), from, dry_run: true })).outcome?.dry_run);
  await assert.rejects(ledger.approve(write("nothing")), { status: 404 });
  assert.deepEqual(await ids(ledger.listApprovals({ tenant })), []);
  await eventually(async () => (await ledger.preview({ tenant })).total === "7.00");
  assert.deepEqual(await ids(ledger.listAdjustments({ tenant })), ["pack"]);
  assert.deepEqual(await ids(ledger.listGrants({ tenant })), ["pack"]);

  const override = { ...write("override"), limit: "tokens" };
  await assert.rejects(ledger.setOverride({ ...override, value: "5001" }), { status: 400, field: "value" });
  await ledger.setOverride({ ...override, value: "2000" });
  assert.equal((await ledger.endOverride(write("override"))).status, "ended");
  assert.deepEqual(await ids(ledger.listOverrides({ tenant })), ["override"]);
  await ledger.setBudget({ ...write("budget"), limit: "projects", subject: { project: "web" }, value: "500" });
  assert.equal((await ledger.endBudget(write("budget"))).status, "ended");
  assert.deepEqual(await ids(ledger.listBudgets({ tenant })), ["budget"]);
  await ledger.resetLimit({ ...write("reset"), limit: "tokens" });
  assert.deepEqual(await ids(ledger.listResets({ tenant })), ["reset"]);
  const blocks = ["a b?#%é", "a/b", "plain"];
  for (const id of blocks) {
    await ledger.setBlock({ ...write(id), match: { app: id } });
    await ledger.endBlock(write(id));
  }
  // The API's routes need no enforcer.
  assert.deepEqual(await ids(connect({ url: await nobody(t) }).listBlocks({ tenant, page_size: 1 })), blocks);
  assert.equal((await all(ledger.listBlocks({ tenant, page_size: 2 }).pages())).length, 2);

  const rows = await all(ledger.usageHistory({ tenant, from, step: "month", group_by: ["app", "project"] }));
  assert.deepEqual(
    rows.filter(({ meter }) => meter === "tokens").map(({ group, units }) => [group.project, units]),
    [["a&b", "5"]],
  );
  assert.ok(
    (await all(ledger.listAccounts({ tenant, limit: "projects" }))).some(({ subject }) => subject.project === "a&b"),
  );
  assert.equal((await all(ledger.listStatements({ tenant, limit: "rows" })))[0].used, "500");
  assert.deepEqual(await all(ledger.listPeriods({ tenant })), []);
  const dashboard = connect({ apiToken: (await ledger.mintToken({ tenant, ttl: "600s" })).token });
  await assert.rejects(dashboard.preview({ tenant: "another" }), { status: 403 });
  assert.ok((await ledger.getDecision({ tenant, id: decision_id })).allowed);

  const { paths } = JSON.parse(readFileSync(env("OPENAPI"), "utf8"));
  for (const path of Object.keys(paths).filter((path) => path.startsWith("/v1/"))) {
    for (const method in paths[path]) {
      const route = new RegExp(`^${method} ${path.replace("{id}", ".+")}$`, "i");
      assert.ok(
        called.some((call) => route.test(call)),
        `no method calls ${method} ${path}`,
      );
    }
  }
});

test("a webhook of the server's is verified with any of the secrets", async (t) => {
  const [secret, other] = [env("WEBHOOK_SECRET"), `whsec_${btoa("o".repeat(32))}`];
  const heard: BillingEvent[] = [];
  await serve(
    t,
    async (request, response) => {
      const body = await buffer(request);
      heard.push(verifyWebhook(body, request.headers, [other, secret]));
      assert.throws(() => verifyWebhook(body, request.headers, other), { status: 401 });
      assert.throws(() => verifyWebhook(`${body} `, request.headers, secret), { status: 401 });
      assert.throws(() => verifyWebhook(body, {}, secret), { status: 401 });
      response.end();
    },
    Number(env("TEST_WEBHOOK_PORT")),
  );
  const tenant = await newTenant();
  await client.adjust({ id: "pack", reason: "test", tenant, limit: "tokens", grant: "100", expires_at: "never" });
  await eventually(() => heard.some(({ subject, type }) => subject === tenant && type === "quotaledger.grant.made.v1"));

  const body = String.raw`{"data": {"used": 999999999999999999, "revision": 2, "text": "\" 999999999999999999"}}`;
  const now = new Date();
  const headers = new Headers({
    "webhook-id": "e1",
    "webhook-timestamp": `${Math.floor(now.getTime() / 1000)}`,
    "webhook-signature": new Webhook(secret).sign("e1", now, body),
  });
  assert.deepEqual(verifyWebhook(body, headers, secret).data, {
    used: "999999999999999999",
    revision: 2,
    text: '" 999999999999999999',
  });
});
