import { type Events, type Sent, send } from "./events.js";
import { admit, type Call } from "./reserve.js";
import type { Answer, Fields, Method, Path, Schemas } from "./schemas.js";
import { type CallOptions, Server } from "./server.js";

export interface Options {
  /** The enforcer, which takes checks, settlements and `usage`. */
  url: string;
  token?: string | undefined;
  /** The server of every other route. The default is the enforcer's address. */
  apiUrl?: string | undefined;
  /** The default is the enforcer's token. */
  apiToken?: string | undefined;
  /** How long to wait for the enforcer. The default is a second; keep it above the longest queue wait in the policy. */
  timeoutMs?: number;
  /** How long to wait for the API. The default is 30 seconds. */
  apiTimeoutMs?: number;
  /** How often to repeat a call that got no answer, or a 429, 502, 503 or 504. The default is 3. A check is never repeated. */
  retries?: number;
  /** Lets `reserve` and the middleware pass a call, unrecorded, when no enforcer answers. */
  failOpen?: boolean;
  /** Hears of failed checks, and of settlements that fail or charge nothing. The default is `console.warn`. */
  warn?: (message: string) => void;
  /** In place of the global one, for a private authority or a client certificate. */
  fetch?: typeof fetch;
}

/** The items of every page. A page is fetched when the iteration reaches it. */
export interface Listing<Page, Item> extends AsyncIterable<Item> {
  /** Yields whole answers, for their other fields, such as `complete_until`. */
  pages(): AsyncGenerator<Page>;
}

export type Route<M extends Method, P extends Path> = (
  fields: Fields<M, P>,
  options?: CallOptions,
) => Promise<Answer<M, P>>;

export type Paged<P extends Path, Key extends keyof Answer<"get", P>> = (
  fields: Fields<"get", P>,
  options?: CallOptions,
) => Listing<Answer<"get", P>, Answer<"get", P>[Key] extends (infer Item)[] ? Item : never>;

const enforcerPaths: Path[] = ["/v1/check", "/v1/check-batch", "/v1/settle", "/v1/usage"];

/** Calls an enforcer and the API. Fields have the names that they have in JSON. */
export class Client {
  readonly #enforcer: Server;
  readonly #api: Server;
  readonly #failOpen: boolean;
  /** Where the client and its middleware report what they do not throw. */
  readonly warn: (message: string) => void;

  constructor(options: Options) {
    const { url, token, retries = 3, fetch = globalThis.fetch } = options;
    this.warn = options.warn ?? ((message) => console.warn(`quotaledger: ${message}`));
    const shared = { retries, fetch, warn: this.warn };
    this.#enforcer = new Server({ ...shared, url, token, timeoutMs: options.timeoutMs ?? 1000 });
    this.#api = new Server({
      ...shared,
      url: options.apiUrl ?? url,
      token: options.apiToken ?? token,
      timeoutMs: options.apiTimeoutMs ?? 30_000,
    });
    this.#failOpen = options.failOpen ?? false;
  }

  readonly check = this.#route("post", "/v1/check");
  readonly checkBatch = this.#route("post", "/v1/check-batch");
  readonly settle = this.#route("post", "/v1/settle");
  readonly usage = this.#route("get", "/v1/usage");

  readonly setTenant = this.#route("post", "/v1/tenants");
  readonly getTenant = this.#route("get", "/v1/tenant");
  readonly listTenants = this.#paged("/v1/tenants", "tenants");
  readonly mintToken = this.#route("post", "/v1/tokens");

  readonly adjust = this.#route("post", "/v1/adjustments");
  readonly listAdjustments = this.#paged("/v1/adjustments", "adjustments");
  readonly giveDiscount = this.#route("post", "/v1/discounts");
  readonly void = this.#route("post", "/v1/voids");
  readonly restate = this.#route("post", "/v1/restatements");
  readonly approve = this.#route("post", "/v1/approvals");
  readonly listApprovals = this.#paged("/v1/approvals", "approvals");

  readonly setOverride = this.#route("post", "/v1/overrides");
  readonly endOverride = this.#route("delete", "/v1/overrides/{id}");
  readonly listOverrides = this.#paged("/v1/overrides", "overrides");
  readonly setBudget = this.#route("post", "/v1/budgets");
  readonly endBudget = this.#route("delete", "/v1/budgets/{id}");
  readonly listBudgets = this.#paged("/v1/budgets", "budgets");
  readonly setBlock = this.#route("post", "/v1/blocks");
  readonly endBlock = this.#route("delete", "/v1/blocks/{id}");
  readonly listBlocks = this.#paged("/v1/blocks", "blocks");
  readonly resetLimit = this.#route("post", "/v1/resets");
  readonly listResets = this.#paged("/v1/resets", "resets");

  readonly usageHistory = this.#paged("/v1/usage/history", "rows");
  readonly listAccounts = this.#paged("/v1/accounts", "accounts");
  readonly listGrants = this.#paged("/v1/grants", "grants");
  readonly listStatements = this.#paged("/v1/statements", "statements");
  readonly listPeriods = this.#paged("/v1/periods", "periods");
  readonly preview = this.#route("get", "/v1/preview");
  readonly getDecision = this.#route("get", "/v1/decisions/{id}");

  /** Sends events in batches, and resolves once they are durable. After an error, all are safe to send again. */
  sendEvents(events: Events, options?: CallOptions): Promise<Sent> {
    return send(this.#api, events, options);
  }

  /** Reserves `usage` or throws `Denied`, runs `work`, and settles however that ends. */
  async reserve<T>(request: Schemas["CheckRequest"], work: (call: Call) => T | Promise<T>): Promise<T> {
    const call = await this.admit({ reserve: true, ...request });
    try {
      return await work(call);
    } finally {
      await call.settle();
    }
  }

  /** Checks a call or throws `Denied`, and leaves it to you to settle. It suits work that outlasts a callback. */
  admit(request: Schemas["CheckRequest"]): Promise<Call> {
    return admit(this.#enforcer, request, this.#failOpen, this.warn);
  }

  #route<M extends Method, P extends Path>(method: M, path: P): Route<M, P> {
    return (fields, options) =>
      (enforcerPaths.includes(path) ? this.#enforcer : this.#api).call(method, path, fields, options);
  }

  #paged<P extends Path, Key extends keyof Answer<"get", P>>(path: P, key: Key): Paged<P, Key> {
    const get = this.#route("get", path);
    return (fields, options) => {
      async function* pages() {
        for (let asked = fields; ; ) {
          const page = await get(asked, options);
          yield page;
          const { next } = page as { next: string };
          if (!next) return;
          asked = Object.assign({}, fields, { after: next });
        }
      }
      return {
        pages,
        async *[Symbol.asyncIterator]() {
          for await (const page of pages()) yield* (page as Answer<"get", P>)[key] as never[];
        },
      };
    };
  }
}
