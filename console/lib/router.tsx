// All that a page shows is in its address, so that it can be bookmarked.

import { type AnchorHTMLAttributes, type MouseEvent, useEffect } from "react";
import { Store, useStore } from "./store";

const TOP = "/ui";
const here = () => location.pathname.slice(TOP.length) + location.search;
const address = new Store(here());

addEventListener("popstate", () => address.set(here()));

export function navigate(to: string, replace = false) {
  const path = location.pathname;
  history[replace ? "replaceState" : "pushState"](null, "", TOP + to);
  address.set(here());
  if (path !== location.pathname) scrollTo(0, 0);
  requestAnimationFrame(() => document.activeElement === document.body && focusPage());
}

/** Without this, the keyboard starts again from the top when what had the focus has gone. */
export const focusPage = () => document.querySelector("main")?.focus({ preventScroll: true });

export function useAddress() {
  const [path = "", query] = useStore(address).split("?");
  const params = new URLSearchParams(query);
  const to = (changes: Record<string, string | number>) => {
    const next = new URLSearchParams(query);
    for (const [name, value] of Object.entries(changes)) {
      if (value) next.set(name, `${value}`);
      else next.delete(name);
    }
    return `${next}` === "" ? path : `${path}?${next}`;
  };
  return {
    words: path.split("/").filter(Boolean),
    param: (name: string) => params.get(name) ?? "",
    /** This address with those parameters changed; an empty one is removed. */
    to,
    set: (changes: Record<string, string | number>) => navigate(to(changes), true),
  };
}

export function Link({ to, ...rest }: { to: string } & AnchorHTMLAttributes<HTMLAnchorElement>) {
  function follow(event: MouseEvent) {
    if (event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    navigate(to);
  }
  return <a {...rest} href={TOP + to} onClick={follow} />;
}

export function useTitle(title: string) {
  useEffect(() => {
    document.title = `${title} · spaced`;
  }, [title]);
}
