import { QuotaledgerError } from "./errors.js";
import type { Answer, Fields, Method, Path } from "./schemas.js";

export interface CallOptions {
  /** Ends the call and its retries, which then reject with the signal's reason. */
  signal?: AbortSignal;
}

interface Settings {
  url: string;
  token: string | undefined;
  timeoutMs: number;
  retries: number;
  fetch: typeof fetch;
  warn: (message: string) => void;
}

const firstWaitMs = 200;
const longestWaitMs = 5000;
const mostBytes = 1 << 20;
// The enforcer may have charged the first attempt. Every other write has an id or a ticket, which counts once.
const unsafeToRepeat: Path[] = ["/v1/check", "/v1/check-batch"];

/** An address, and how to call it. */
export class Server {
  // Private, so that printing a client does not show its token.
  readonly #settings: Settings;

  constructor(settings: Settings) {
    if (!/^https?:\/\/[^@]+$/.test(settings.url)) {
      throw new TypeError("an address must start with http:// or https://, and hold no password");
    }
    // fetch would put a header that it cannot send into its error.
    if (settings.token && !/^[!-~]+$/.test(settings.token)) {
      throw new TypeError("a token must be printable ASCII, with no space or line break");
    }
    this.#settings = settings;
  }

  async call<M extends Method, P extends Path>(
    method: M,
    path: P,
    fields: Fields<M, P>,
    { signal }: CallOptions = {},
  ): Promise<Answer<M, P>> {
    const { url, token, timeoutMs, retries, fetch, warn } = this.#settings;
    const target = url.replace(/\/$/, "") + (method === "post" ? path : withParameters(path, fields as object));
    const body = method === "post" ? new TextEncoder().encode(encode(fields)) : null;
    // A server may hang up on a body that is too large, which would look like an outage, and might fail open.
    if (body && body.length > mostBytes) throw new QuotaledgerError(413, "a request may have at most 1 MiB");
    const request: RequestInit = {
      method: method.toUpperCase(),
      headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
      body,
      redirect: "manual",
    };
    for (let attempt = 0; ; attempt++) {
      let retryAfterMs = 0;
      try {
        const timeout = AbortSignal.timeout(timeoutMs);
        const response = await fetch(target, {
          ...request,
          signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
        });
        retryAfterMs = 1000 * Number(response.headers.get("Retry-After")) || 0;
        const answered = answer(response, await response.text());
        // A later attempt may be the repeat of one whose answer was lost.
        if (path === "/v1/settle" && attempt === 0) warnIfSettledBefore(fields as object, answered, warn);
        return answered as Answer<M, P>;
      } catch (thrown) {
        signal?.throwIfAborted();
        const error = thrown instanceof QuotaledgerError ? thrown : noAnswer(thrown);
        if (attempt >= retries || unsafeToRepeat.includes(path) || !(error.unanswered || error.status === 429)) {
          throw error;
        }
      }
      const backoffMs = firstWaitMs * 2 ** attempt * (0.5 + Math.random() / 2);
      await sleep(Math.min(Math.max(backoffMs, retryAfterMs), longestWaitMs), signal);
    }
  }
}

function warnIfSettledBefore(
  { usage = {} }: { usage?: object },
  { reason, decision_id }: { reason?: string; decision_id?: string },
  warn: Settings["warn"],
): void {
  if (reason !== "repeated") return;
  const advice = "work that is done again needs a new idempotency key";
  warn(`decision ${decision_id} was already settled, so ${encode(usage)} is not charged; ${advice}`);
}

/** Writes a request as JSON, with a bigint as the string that the API takes for it. */
export function encode(fields: unknown): string {
  return JSON.stringify(fields, (_, value) => {
    // JSON has null for NaN and Infinity, which the API would take as a field that was left out.
    return typeof value === "bigint" || (typeof value === "number" && !Number.isFinite(value)) ? String(value) : value;
  });
}

function withParameters(path: string, fields: object): string {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(fields)) {
    if (path.includes(`{${name}}`)) {
      path = path.replace(`{${name}}`, encodeURIComponent(value));
    } else if (Array.isArray(value)) {
      for (const item of value) query.append(name, item);
    } else if (typeof value === "object") {
      for (const [key, item] of Object.entries(value ?? {})) query.append(`${name}.${key}`, String(item));
    } else if (value !== undefined) {
      query.append(name, value);
    }
  }
  return `${path}?${query}`;
}

function answer(response: Response, text: string): object {
  let body: { detail?: string; field?: string } | undefined;
  try {
    body = JSON.parse(text);
  } catch {
    // A proxy's page is not quoted, since it may repeat the request's headers.
  }
  if (typeof body !== "object" || body === null) {
    throw new QuotaledgerError(response.status, "the answer is not quotaledger's JSON; check the address");
  }
  if (!response.ok) throw new QuotaledgerError(response.status, body.detail || response.statusText, body.field);
  return body;
}

function noAnswer(thrown: unknown): QuotaledgerError {
  return new QuotaledgerError(0, `quotaledger did not answer: ${(thrown instanceof Error && thrown.cause) || thrown}`);
}

/** Waits, but no longer than until the signal aborts. */
function sleep(ms: number, signal: AbortSignal | undefined): Promise<void> {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    signal?.addEventListener("abort", wake);
  });
}
