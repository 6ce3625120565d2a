import { Denied, QuotaledgerError } from "./errors.js";
import type { Schemas } from "./schemas.js";
import { encode, type Server } from "./server.js";
import { isProviderError, TokenCounter } from "./tokens.js";

/** A call that was admitted. */
export interface Call {
  /** Undefined if no enforcer answered and the client fails open. */
  readonly decision: Schemas["CheckResponse"] | undefined;
  /** Whether an earlier check had this idempotency key. Only the first settlement of the two is charged. */
  readonly repeat: boolean;
  /** Adds real usage, by meter. A meter's total replaces its estimate, and one never added to keeps its estimate. */
  addUsage(units: Record<string, number | bigint>): void;
  /**
   * Counts one request to an LLM provider, which `work` makes, and adds its tokens to this call's usage. An error of the
   * provider's SDK that `work` throws counts as the provider's failure.
   */
  countTokens<T>(work: (tokens: TokenCounter) => T | Promise<T>): Promise<T>;
  /** Settles, once. A failure is logged and not thrown, since it would hide the call's own result or error. */
  settle(): Promise<void>;
}

export async function admit(
  enforcer: Server,
  request: Schemas["CheckRequest"],
  failOpen: boolean,
  warn: (message: string) => void,
): Promise<Call> {
  const decision = await enforcer.call("post", "/v1/check", request).catch((error: unknown) => {
    // A check that was rejected never passes, or a caller could escape its limits with an oversized field.
    if (!(failOpen && error instanceof QuotaledgerError && error.unanswered)) throw error;
    warn(`a call of tenant ${encode(request.tenant)} passes unrecorded: ${error.message}`);
    return undefined;
  });
  if (decision && !decision.allowed) throw new Denied(decision);

  const totals = new Map<string, bigint>();
  const add = (units: Record<string, number | bigint>) => {
    for (const [meter, count] of Object.entries(units)) totals.set(meter, (totals.get(meter) ?? 0n) + BigInt(count));
  };
  const counters: TokenCounter[] = [];
  const end = (): Schemas["SettleRequest"] => {
    const otherUsage = [...totals.values()].some((units) => units !== 0n);
    if (counters.length > 0 && counters.every((counter) => counter.failed) && !otherUsage) return { failed: true };
    for (const counter of counters) add(counter.usage);
    const usage = Object.fromEntries([...totals].map(([meter, units]) => [meter, String(units)]));
    return counters.some((counter) => counter.estimated) ? { usage, estimated: true } : { usage };
  };
  let settling: Promise<void> | undefined;
  const settle = async () => {
    if (!decision?.ticket) return;
    const outcome = end();
    try {
      await enforcer.call("post", "/v1/settle", { ticket: decision.ticket, ...outcome });
    } catch (error) {
      warn(`decision ${decision.decision_id} may stay charged at its estimate, not ${encode(outcome)}: ${error}`);
    }
  };
  return {
    decision,
    repeat: decision?.repeat ?? false,
    addUsage(units) {
      if (settling) warn(`usage came after its call was settled, and is not charged: ${encode(units)}`);
      add(units);
    },
    async countTokens(work) {
      if (settling) warn("tokens are counted after their call was settled, and are not charged");
      const counter = new TokenCounter(Number(request.usage?.input_tokens ?? 0));
      counters.push(counter);
      try {
        return await work(counter);
      } catch (error) {
        if (isProviderError(error)) counter.fail();
        throw error;
      }
    },
    settle: () => (settling ??= settle()),
  };
}
