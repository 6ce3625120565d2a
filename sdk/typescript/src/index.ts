/** A client of quotaledger, for any runtime that has `fetch`. */

export { Client, type Listing, type Options } from "./client.js";
export { Denied, type Problem, QuotaledgerError } from "./errors.js";
export type { Rejected, Sent } from "./events.js";
export { type Describe, limitExpress, limitFetch } from "./middleware.js";
export type { Call } from "./reserve.js";
export type { Schemas } from "./schemas.js";
export type { CallOptions } from "./server.js";
export { TokenCounter, type Tokens } from "./tokens.js";
export { type BillingEvent, verifyWebhook } from "./webhooks.js";
