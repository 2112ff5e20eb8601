import { jsonOf, request, withQuery } from "../lib/api";
import { LIVE, useLoad } from "../lib/load";
import { Link, useAddress } from "../lib/router";
import type { AuditEvent } from "../lib/types";

export const EVENTS = 100;

/** The audit log's latest matches, newest first. Without before, new ones keep coming. */
export function useEvents(filter: Record<string, string>, every = LIVE) {
  const route = (after: string | null) =>
    withQuery("/spaced/audit", { ...filter, after, limit: EVENTS });
  const loaded = useLoad<{ events: AuditEvent[]; readTo: string | null }>(
    route(null),
    async (signal, last) => {
      const response = await request(route(last?.readTo ?? null), { signal });
      const fresh = await jsonOf<AuditEvent[]>(response);
      return {
        events: [...fresh.reverse(), ...(last?.readTo ? last.events : [])].slice(0, EVENTS),
        readTo: response.headers.get("X-Next-Token"),
      };
    },
    filter.before ? 0 : every,
  );
  return { ...loaded, data: loaded.data?.events };
}

export function Older({ events }: { events: AuditEvent[] }) {
  const { param, to } = useAddress();
  const oldest = events[EVENTS - 1];
  if (!oldest && !param("before")) return null;
  return (
    <footer className="pager">
      <span />
      {param("before") && (
        <Link className="button" to={to({ before: "" })}>
          Latest
        </Link>
      )}
      {oldest && (
        <Link className="button" to={to({ before: oldest.seq })}>
          Older
        </Link>
      )}
    </footer>
  );
}
