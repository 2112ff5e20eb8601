import { useEffect, useRef, useState } from "react";
import { ApiError, call, messageOf } from "./api";
import { Store } from "./store";

export const LIVE = 2000;
const RETRY = 1500;

const changes = new Store(0);

/** Have all that is live load again now, as after an action. */
export const refresh = () => changes.set(changes.value + 1);

export interface Loaded<T> {
  data?: T;
  error?: ApiError;
  reload(): void;
}

/**
 * Load what key stands for, or nothing for null; with every, again after so many milliseconds.
 * load is given its last result, and old data stays while the daemon is away.
 */
export function useLoad<T>(
  key: string | null,
  load: (signal: AbortSignal, last?: T) => Promise<T>,
  every = 0,
  evenHidden = false,
): Loaded<T> {
  const [state, setState] = useState<{ key: string; data?: T; error?: ApiError }>();
  const [round, setRound] = useState(0);
  const latest = useRef(load);
  latest.current = load;
  const full = `${round} ${key}`;

  useEffect(() => {
    if (key === null) return;
    const stop = new AbortController();
    let data: T | undefined;
    let timer = 0;
    let isBusy = false;
    let isDue = false;

    async function run() {
      clearTimeout(timer);
      isDue = isBusy;
      if (isBusy) return;
      let wait = every;
      isBusy = true;
      try {
        if (data === undefined || evenHidden || !document.hidden) {
          data = await latest.current(stop.signal, data);
          if (!stop.signal.aborted) setState({ key: full, data });
        }
      } catch (thrown) {
        const error = thrown instanceof ApiError ? thrown : new ApiError(502, messageOf(thrown));
        if (error.status === 0) wait = RETRY;
        else if (!stop.signal.aborted) setState({ key: full, data, error });
      }
      isBusy = false;
      if (wait > 0 && !stop.signal.aborted) timer = setTimeout(run, isDue ? 0 : wait);
    }

    run();
    const unsubscribe = changes.subscribe(() => every > 0 && run());
    return () => {
      stop.abort();
      clearTimeout(timer);
      unsubscribe();
    };
  }, [key, full, every, evenHidden]);

  return { ...(state?.key === full ? state : {}), reload: () => setRound(round + 1) };
}

export function useGet<T>(path: string | null, every = 0, evenHidden = false) {
  return useLoad(path, (signal) => call<T>(path ?? "", { signal }), every, evenHidden);
}
