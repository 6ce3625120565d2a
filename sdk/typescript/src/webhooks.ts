import { Webhook, WebhookVerificationError } from "standardwebhooks";
import { QuotaledgerError } from "./errors.js";

/** A CloudEvent. The JSON Schema of each `type` says what its `data` has. */
export interface BillingEvent {
  id: string;
  type: string;
  time: string;
  /** The tenant, if there is one. */
  subject?: string;
  /** An integer that a number cannot hold exactly is a string here, so read integers with `BigInt`. */
  data: Record<string, unknown>;
}

/**
 * Returns the billing event, if one of the secrets signed it within five minutes of now. Otherwise throws a 401.
 * `body` must be the request's bytes as they came. An event may come twice, so ignore an `id` that you have seen.
 */
export function verifyWebhook(
  body: string | Uint8Array,
  headers: Headers | Record<string, string | string[] | undefined>,
  secrets: string | readonly string[],
): BillingEvent {
  const verifiers = [secrets].flat().map((secret) => new Webhook(secret));
  if (verifiers.length === 0) throw new TypeError("no webhook secret was given");
  const text = typeof body === "string" ? body : new TextDecoder().decode(body);
  const entries = Symbol.iterator in headers ? [...headers] : Object.entries(headers);
  const plain = Object.fromEntries(entries.map(([name, value]) => [name, String(value ?? "")]));
  let why = "";
  for (const verifier of verifiers) {
    try {
      verifier.verify(body, plain, { jsonParse: false });
      return JSON.parse(text.replace(stringOrNumber, quoteIfInexact));
    } catch (error) {
      if (!(error instanceof WebhookVerificationError)) throw error;
      why = error.message;
    }
  }
  throw new QuotaledgerError(401, `the webhook is not verified: ${why}`);
}

const stringOrNumber = /"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g;

function quoteIfInexact(token: string): string {
  return /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${token}"` : token;
}
