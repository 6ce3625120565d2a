import type { Schemas } from "./schemas.js";
import { type CallOptions, encode, type Server } from "./server.js";

type Event = Schemas["Event"];
export type Events = Iterable<Event> | AsyncIterable<Event>;

/** An event that was not recorded, and would be rejected again. */
export interface Rejected {
  event: Event;
  field: string;
  detail: string;
}

/** What came of some events. `accepted` includes the `repeats`, which had been sent before and count once. */
export interface Sent {
  accepted: number;
  repeats: number;
  rejected: Rejected[];
}

const batchEvents = 1000;
// A body may have 1 MiB. This leaves room for what stands around and between the events.
const batchBytes = 1_000_000;

export async function send(api: Server, events: Events, options?: CallOptions): Promise<Sent> {
  const sent: Sent = { accepted: 0, repeats: 0, rejected: [] };
  const utf8 = new TextEncoder();
  let batch: Event[] = [];
  let room = batchBytes;

  const flush = async () => {
    const { results } = await api.call("post", "/v1/events", { events: batch }, options);
    for (const [i, event] of batch.entries()) {
      const { status, repeat, field, detail } = results[i] as Schemas["EventResult"];
      if (status === "accepted") {
        sent.accepted++;
        sent.repeats += Number(repeat);
      } else {
        sent.rejected.push({ event, field, detail });
      }
    }
    batch = [];
    room = batchBytes;
  };

  for await (const event of events) {
    const size = utf8.encode(encode(event)).length;
    if (size > batchBytes) {
      sent.rejected.push({
        event,
        field: "",
        detail: `the event has ${size} bytes, and no request may have that many`,
      });
      continue;
    }
    if (batch.length === batchEvents || size > room) await flush();
    batch.push(event);
    room -= size;
  }
  if (batch.length > 0) await flush();
  return sent;
}
