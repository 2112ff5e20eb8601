import { type FormEvent, type ReactNode, useEffect, useRef, useState } from "react";
import { messageOf } from "../lib/api";
import { sentence } from "../lib/format";
import { refresh } from "../lib/load";
import { Store, useStore } from "../lib/store";
import { Note, tell } from "./basics";

interface Question {
  title: string;
  body: ReactNode;
  verb: string;
  isDangerous?: boolean;
  run(form: FormData): Promise<unknown>;
}

const question = new Store<Question | null>(null);

/** Show a form, which stays until its work has succeeded or it is cancelled. */
export const ask = (asked: Question) => question.set(asked);

function Dialog({ asked }: { asked: Question }) {
  const element = useRef<HTMLDialogElement>(null);
  const [isBusy, setBusy] = useState(false);
  const [error, setError] = useState("");
  useEffect(() => element.current?.showModal(), []);

  async function submit(event: FormEvent<HTMLFormElement>) {
    event.preventDefault();
    if (isBusy) return;
    setBusy(true);
    setError("");
    try {
      await asked.run(new FormData(event.currentTarget));
      element.current?.close();
    } catch (thrown) {
      if (element.current?.open) setError(messageOf(thrown));
      else tell(messageOf(thrown), true);
    }
    setBusy(false);
    refresh();
  }

  return (
    <dialog ref={element} aria-label={asked.title} onClose={() => question.set(null)}>
      <form onSubmit={submit}>
        <h2>{asked.title}</h2>
        {asked.body}
        {error && <Note tone="bad">{sentence(error)}</Note>}
        <footer className="row">
          <button type="button" className="button" onClick={() => element.current?.close()}>
            {isBusy ? "Close" : "Cancel"}
          </button>
          <button
            type="submit"
            className={asked.isDangerous ? "button danger" : "button primary"}
            aria-busy={isBusy}
          >
            {asked.verb}
          </button>
        </footer>
      </form>
    </dialog>
  );
}

export function Dialogs() {
  const asked = useStore(question);
  useEffect(() => () => question.set(null), []);
  return asked && <Dialog asked={asked} />;
}

export function Tick(props: { name: string; value?: string; isOn?: boolean; children: ReactNode }) {
  return (
    <label className="tick">
      <input type="checkbox" name={props.name} value={props.value} defaultChecked={props.isOn} />
      <span>{props.children}</span>
    </label>
  );
}
