import { call, withQuery } from "../lib/api";
import { LIVE, useLoad } from "../lib/load";
import { Link, useAddress } from "../lib/router";
import type { AuditEvent } from "../lib/types";

export const EVENTS = 100;

/** The audit log's latest matches, newest first. Without before, new ones keep coming. */
export function useEvents(filter: Record<string, string>, every = LIVE) {
  const route = (after: number | null) =>
    withQuery("/spaced/audit", { ...filter, after, limit: EVENTS });
  return useLoad<AuditEvent[]>(
    route(null),
    async (signal, last = []) => {
      const fresh = await call<AuditEvent[]>(route(last[0]?.seq ?? null), { signal });
      return [...fresh.reverse(), ...last].slice(0, EVENTS);
    },
    filter.before ? 0 : every,
  );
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
