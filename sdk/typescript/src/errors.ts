import type { Schemas } from "./schemas.js";

/** A call that failed. `status` is HTTP's, or 0 if nothing answered. `field` names what was wrong in a 400. */
export class QuotaledgerError extends Error {
  override name = "QuotaledgerError";

  constructor(
    readonly status: number,
    readonly detail: string,
    readonly field = "",
  ) {
    super(status ? `${status}: ${detail}` : detail);
  }

  /** The server could not be reached, or said that it is unavailable. */
  get unanswered(): boolean {
    return [0, 502, 503, 504].includes(this.status);
  }
}

/** A reservation that was refused. Answer your caller with `status`, the decision's `headers` and `problem`. */
export class Denied extends QuotaledgerError {
  override name = "Denied";
  readonly reason: string;
  readonly problem: Problem;

  constructor(readonly decision: Schemas["CheckResponse"]) {
    const { reason, denied_by, decision_id } = decision;
    const problem = denial(reason, denied_by, decision_id);
    super(problem.status, `denied${denied_by && ` by "${denied_by}"`}: ${reason}`);
    this.reason = reason;
    this.problem = problem;
  }
}

/** The problem+json body of a refusal. It never holds a limit's numbers. */
export type Problem = Schemas["Problem"] & {
  "violated-policies"?: string[];
  reason?: string;
  decision_id?: string;
};

const registry = "https://iana.org/assignments/http-problem-types#";

/** Words a denial as gateways do. */
export function denial(reason: string, deniedBy = "", decisionId = ""): Problem {
  return {
    ...kindOf(reason),
    // A block's id is for staff.
    ...(deniedBy && reason !== "blocked" && { "violated-policies": [deniedBy] }),
    reason,
    ...(decisionId && { decision_id: decisionId }),
  };
}

function kindOf(reason: string): Problem {
  const forbidden = { type: "about:blank", title: "Forbidden", status: 403 };
  switch (reason) {
    case "rate":
    case "concurrency":
    case "quota":
    case "queue_timeout":
      return { type: `${registry}quota-exceeded`, title: "A usage limit was reached", status: 429 };
    case "suspended":
    case "unknown_tenant":
    case "blocked":
      return forbidden;
    case "unpriced":
      return { ...forbidden, detail: "The call uses something that has no price." };
    default:
      // Neither a missing policy nor a reason that this version does not know is the caller's doing.
      return {
        type: `${registry}temporary-reduced-capacity`,
        title: "The call cannot be admitted right now",
        status: 503,
      };
  }
}
