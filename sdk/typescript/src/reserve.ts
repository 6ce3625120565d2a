import { Denied, QuotaledgerError } from "./errors.js";
import type { Schemas } from "./schemas.js";
import { encode, type Server } from "./server.js";

/** A call that was admitted. */
export interface Call {
  /** Undefined if no enforcer answered and the client fails open. */
  readonly decision: Schemas["CheckResponse"] | undefined;
  /** Whether an earlier check had this idempotency key. Only the first settlement of the two is charged. */
  readonly repeat: boolean;
  /** Adds real usage, by meter. A meter's total replaces its estimate, and one never added to keeps its estimate. */
  addUsage(units: Record<string, number | bigint>): void;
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
  let settling: Promise<void> | undefined;
  const settle = async () => {
    if (!decision?.ticket) return;
    const usage = Object.fromEntries([...totals].map(([meter, units]) => [meter, String(units)]));
    try {
      await enforcer.call("post", "/v1/settle", { ticket: decision.ticket, usage });
    } catch (error) {
      warn(`decision ${decision.decision_id} may stay charged at its estimate, not ${encode(usage)}: ${error}`);
    }
  };
  return {
    decision,
    repeat: decision?.repeat ?? false,
    addUsage(units) {
      if (settling) warn(`usage came after its call was settled, and is not charged: ${encode(units)}`);
      for (const [meter, count] of Object.entries(units)) totals.set(meter, (totals.get(meter) ?? 0n) + BigInt(count));
    },
    settle: () => (settling ??= settle()),
  };
}
