import type { Client } from "./client.js";
import { Denied, denial, type Problem, QuotaledgerError } from "./errors.js";
import type { Call } from "./reserve.js";
import type { Schemas } from "./schemas.js";

type Check = Schemas["CheckRequest"];

/**
 * Returns the check for a request, or undefined to leave it unchecked. Take the tenant from what authentication
 * established, never from a header that the caller can set. A check with no endpoint or path gets the request's.
 */
export type Describe<R> = (request: R) => Check | undefined | Promise<Check | undefined>;

type Verdict = { headers: Record<string, string> } & ({ call: Call } | { problem: Problem });

async function decide(client: Client, check: Check, method: string, path: string): Promise<Verdict> {
  try {
    const call = await client.admit(check.endpoint || check.path ? check : { ...check, method, path });
    return { call, headers: call.decision?.headers ?? {} };
  } catch (error) {
    if (!(error instanceof QuotaledgerError)) throw error;
    const headers = { "Content-Type": "application/problem+json" };
    if (error instanceof Denied) return { problem: error.problem, headers: { ...error.decision.headers, ...headers } };
    if (error.status === 400 || error.status === 413) {
      return { problem: { type: "about:blank", title: "Bad Request", status: 400, detail: error.detail }, headers };
    }
    client.warn(`a call is refused, because its check failed: ${error.message}`);
    return { problem: denial("unavailable"), headers };
  }
}

// What the middleware uses of Express's types, so that the package does not depend on them.
interface ExpressRequest {
  method: string;
  baseUrl: string;
  path: string;
}

interface ExpressResponse {
  statusCode: number;
  closed: boolean;
  locals: Record<string, unknown>;
  setHeader(name: string, value: string): unknown;
  end(body: string): unknown;
  once(event: "close", listener: () => void): unknown;
}

/**
 * Returns Express middleware that checks each request, and settles when the response has ended or its client has gone.
 * Handlers find their `Call` in `res.locals.quotaledger`.
 */
export function limitExpress<R extends ExpressRequest>(client: Client, describe: Describe<R>) {
  async function passes(request: R, response: ExpressResponse): Promise<boolean> {
    const check = await describe(request);
    if (!check) return true;
    const verdict = await decide(client, check, request.method, request.baseUrl + request.path);
    for (const [name, value] of Object.entries(verdict.headers)) response.setHeader(name, value);
    if ("problem" in verdict) {
      response.statusCode = verdict.problem.status;
      response.end(JSON.stringify(verdict.problem));
      return false;
    }
    const { call } = verdict;
    if (response.closed) {
      // The client left during the check, so no handler runs, and the estimate goes back.
      if (check.reserve) call.addUsage(Object.fromEntries(Object.keys(check.usage ?? {}).map((meter) => [meter, 0])));
      await call.settle();
      return false;
    }
    // The timer lets a handler's own listener for "close" add the last of its usage.
    response.once("close", () => setTimeout(call.settle));
    response.locals.quotaledger = call;
    return true;
  }
  return (request: R, response: ExpressResponse, next: (error?: unknown) => void): void => {
    passes(request, response).then((passed) => passed && next(), next);
  };
}

/**
 * Wraps a handler of the kind that Hono, Next.js, Deno and Bun take. It checks each request, and settles when the handler
 * throws, or when the response's body has ended, failed or been cancelled. An unchecked request has no `call`.
 */
export function limitFetch<R extends Request, Rest extends unknown[]>(
  client: Client,
  describe: Describe<R>,
  handler: (request: R, call: Call | undefined, ...rest: Rest) => Response | Promise<Response>,
): (request: R, ...rest: Rest) => Promise<Response> {
  return async (request, ...rest) => {
    const check = await describe(request);
    if (!check) return handler(request, undefined, ...rest);
    const verdict = await decide(client, check, request.method, new URL(request.url).pathname);
    if ("problem" in verdict) {
      return new Response(JSON.stringify(verdict.problem), {
        status: verdict.problem.status,
        headers: verdict.headers,
      });
    }
    const { call } = verdict;
    try {
      const response = await handler(request, call, ...rest);
      // A server does not read the body of an answer to HEAD.
      const body = request.method === "HEAD" ? null : response.body;
      if (!body) {
        await response.body?.cancel();
        await call.settle();
      }
      // An upgrade to a WebSocket cannot be copied.
      if (response.status < 200) return response;
      const copy = new Response(body && settledAtEnd(body, call, request.signal), response);
      for (const [name, value] of Object.entries(verdict.headers)) copy.headers.set(name, value);
      return copy;
    } catch (error) {
      await call.settle();
      throw error;
    }
  };
}

function settledAtEnd(body: ReadableStream<Uint8Array>, call: Call, gone: AbortSignal): ReadableStream<Uint8Array> {
  const reader = body.getReader();
  let cancelling: Promise<void> | undefined;
  // Cancelling fails only if the body has failed, which its reader hears of.
  const cancel = (reason: unknown) => (cancelling ??= reader.cancel(reason).then(call.settle, call.settle));
  // A server whose client has gone may drop the body without cancelling it.
  if (gone.aborted) void cancel(gone.reason);
  gone.addEventListener("abort", () => cancel(gone.reason));
  return new ReadableStream({
    cancel,
    async pull(controller) {
      const { done, value } = await reader.read().catch(async (error: unknown) => {
        await call.settle();
        throw error;
      });
      if (!done) return controller.enqueue(value);
      // A cancelled body reads as ended while its source is still adding the last of its usage.
      await cancelling;
      // The response ends after the settlement, since some platforms stop a handler as soon as it has.
      await call.settle();
      controller.close();
    },
  });
}
