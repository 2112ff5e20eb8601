import { type FormEvent, useState } from "react";
import { ApiError, messageOf, notice, signIn } from "../lib/api";
import { sentence } from "../lib/format";
import { useTitle } from "../lib/router";
import { useStore } from "../lib/store";
import { Note } from "../parts/basics";

const WRONG = "That is no client's key.";

const focus = (field: HTMLElement | null) => field?.focus();

export function SignIn() {
  const [isBusy, setBusy] = useState(false);
  const why = useStore(notice);
  useTitle("Sign in");

  async function submit(event: FormEvent<HTMLFormElement>) {
    event.preventDefault();
    const key = `${new FormData(event.currentTarget).get("key")}`.trim();
    if (!/^[!-~]+$/.test(key)) return notice.set(WRONG);
    setBusy(true);
    await signIn({ "X-API-Key": key }).catch((error) => {
      notice.set(error instanceof ApiError && error.status === 401 ? WRONG : messageOf(error));
    });
    setBusy(false);
  }

  return (
    <main className="sign-in">
      <form className="card" onSubmit={submit}>
        <img src="/ui/icon.svg" alt="" />
        <h1>Sign in to spaced</h1>
        <div role="status">{why && <Note tone="warn">{sentence(why)}</Note>}</div>
        <label>
          API key
          <input ref={focus} name="key" type="password" autoComplete="current-password" required />
        </label>
        <button type="submit" className="button primary" aria-busy={isBusy}>
          Sign in
        </button>
        <p className="dim">
          No key? On the host, <code>spacectl ui</code> prints a link that signs you in.
        </p>
      </form>
    </main>
  );
}
