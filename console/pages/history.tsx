import { type FormEvent, Fragment, useEffect, useRef, useState } from "react";
import { call, withQuery } from "../lib/api";
import { counted, oneLine, sentence, titleOf, visible } from "../lib/format";
import { LIVE, useGet } from "../lib/load";
import { Link, navigate, useAddress } from "../lib/router";
import { LOGIN } from "../lib/shell";
import type { Sandbox, SandboxPage, Step, Write } from "../lib/types";
import {
  Action,
  Ago,
  Await,
  Card,
  Choice,
  Empty,
  Note,
  Pager,
  pageWithin,
  Request,
  State,
  tell,
} from "../parts/basics";
import { ask } from "../parts/dialog";
import { Diff } from "../parts/diff";

const PAGE = 50;

const useSteps = ({ id }: Sandbox) => useGet<Step[]>(`/sandboxes/${id}/history`, LIVE);

/** Most commands come wrapped in a shell, which only gets in the way of a short title. */
export function gist({ command }: Step) {
  const script = /^(?:\S*\/)?(?:ba)?sh (?:-l )?-l?c '((?:[^']|'\\'')*)'$/.exec(command)?.[1];
  if (script === LOGIN) return "Shell";
  return oneLine(script?.replace(/'\\''/g, "'") ?? command);
}

/** The steps that an undo has taken back, unless it was itself undone. */
function undoneOf(steps: Step[]) {
  const undone = new Set<number>();
  let from = Number.POSITIVE_INFINITY;
  for (const { step, kind, command } of [...steps].reverse()) {
    if (step >= from) undone.add(step);
    else if (kind === "undo") from = Number(command.split(" ")[1]);
  }
  return undone;
}

/** The steps right after this one that are no longer kept, in words, if there are any. */
function gapAfter({ step }: Step, steps: Step[]) {
  const last = (steps.find((other) => other.step > step)?.step ?? step + 1) - 1;
  if (last === step) return "";
  return last === step + 1 ? `Step ${last} is` : `Steps ${step + 1} to ${last} are`;
}

function Outcome({ step }: { step: Step }) {
  if (step.status === null) return step.kind === "exec" ? <span>no exit seen</span> : null;
  return <span className={step.status === 0 ? "" : "failure"}>exit {step.status}</span>;
}

function Writes({ writes }: { writes: Write[] }) {
  return (
    <ul className="writes">
      {writes.map((write, i) => (
        <li key={i}>
          <Request to={write} /> {write.count > 1 && <small>{write.count} times</small>}
        </li>
      ))}
    </ul>
  );
}

function undo(sandbox: Sandbox, step: Step, steps: Step[]) {
  const later = steps.filter((other) => other.step >= step.step);
  const writes = later.flatMap((other) => other.writes);
  const gap = later.map((other) => gapAfter(other, later)).find(Boolean);
  ask({
    title: `Return to before step ${step.step}?`,
    verb: "Undo",
    body: (
      <>
        <p>
          Files, memory and processes go back, and running commands end. The present state is kept,
          so you can undo this too.
        </p>
        {writes.length > 0 && (
          <Note tone="warn">
            <div>
              What was sent outside stays done:
              <Writes writes={writes} />
            </div>
          </Note>
        )}
        {gap && (
          <Note tone="warn">
            {gap} no longer kept, so more may have been sent outside. The audit log has it all.
          </Note>
        )}
      </>
    ),
    async run() {
      await call(`/sandboxes/${sandbox.id}/undo`, { body: { step: step.step } });
      tell(`Back before step ${step.step}`);
    },
  });
}

function Detail({ sandbox, step, steps }: { sandbox: Sandbox; step: Step; steps: Step[] }) {
  const next = steps.find((other) => other.step > step.step && other.snapshot);
  const until = next ? next.step - 1 : (steps[steps.length - 1]?.step ?? step.step);
  const actions = step.snapshot && (
    <>
      <Link className="button" to={`/sandboxes/${sandbox.id}/changes?from=${step.snapshot}`}>
        Compare with now
      </Link>
      <Action run={() => undo(sandbox, step, steps)}>Undo to before this</Action>
    </>
  );
  return (
    <div className="stack">
      <Card title={`Step ${step.step}`} actions={actions}>
        <div className="padded stack">
          <pre className="command">{visible(step.command)}</pre>
          <div className="facts">
            <Outcome step={step} />
            <span>{new Date(step.time).toLocaleString()}</span>
            {step.writes.length === 0 && <span>no outside writes</span>}
          </div>
          {step.writes.length > 0 && (
            <Note tone="warn">
              <div>
                Outside writes, which no undo takes back:
                <Writes writes={step.writes} />
              </div>
            </Note>
          )}
          {step.error && <Note>It has no checkpoint. {sentence(step.error)}.</Note>}
          {step.snapshot && until > step.step && (
            <Note>The files below also have the changes of the steps up to {until}.</Note>
          )}
        </div>
      </Card>
      {step.snapshot && (
        <Diff sandbox={sandbox} from={step.snapshot} to={next?.snapshot ?? ""} path="" />
      )}
    </div>
  );
}

function StepEntry(props: { step: Step; isChosen: boolean; isUndone: boolean }) {
  const { step, isChosen, isUndone } = props;
  const { to } = useAddress();
  const element = useRef<HTMLLIElement>(null);
  useEffect(() => {
    if (isChosen) element.current?.scrollIntoView({ block: "nearest" });
  }, [isChosen]);
  return (
    <li ref={element} className={step.status ? "failed" : ""}>
      <Link
        to={to({ step: step.step, file: "", files: 0, force: "" })}
        aria-current={isChosen ? "step" : undefined}
      >
        <span className="knot">{step.step}</span>
        <code className={isUndone ? "undone" : ""}>{gist(step)}</code>
        <span className="facts">
          <Ago time={step.time} />
          <Outcome step={step} />
          {isUndone && <span>undone</span>}
          {step.writes.length > 0 && (
            <span className="caution">{counted(step.writes.length, "outside write")}</span>
          )}
        </span>
      </Link>
    </li>
  );
}

function BranchEntry({ branch }: { branch: Sandbox }) {
  return (
    <li className="fork">
      <Link to={`/sandboxes/${branch.id}/changes`}>
        <span className="knot">↳</span>
        <span>Branch {titleOf(branch)}</span>
        <span className="facts">
          <Ago time={branch.created} />
          <State is={branch.state} />
        </span>
      </Link>
    </li>
  );
}

function Timeline({ sandbox, steps }: { sandbox: Sandbox; steps: Step[] }) {
  const { param, set } = useAddress();
  const route = withQuery("/spaced/sandboxes", { source: sandbox.id });
  const branches = useGet<SandboxPage>(route, 2 * LIVE).data?.sandboxes ?? [];
  const timeOf = (entry: Step | Sandbox) =>
    Date.parse("step" in entry ? entry.time : entry.created);
  const entries = [...steps, ...branches].reverse().sort((a, b) => timeOf(b) - timeOf(a));
  const undone = undoneOf(steps);

  // Without a choice, the page stays on the step that was the last when it opened.
  const [first] = useState(steps[steps.length - 1]?.step);
  const wanted = Number(param("step")) || first || steps[0]?.step;
  const chosen = steps.find(({ step }) => step === wanted);
  const place = chosen && param("step") ? entries.indexOf(chosen) : 0;
  const page = pageWithin(param("page") || `${Math.floor(place / PAGE)}`, entries.length, PAGE);

  if (entries.length === 0) {
    return (
      <Card>
        <Empty title={sandbox.history ? "No steps yet" : "This sandbox keeps no history"}>
          {sandbox.history
            ? "Each command, copy and file write will appear here."
            : "Changes still shows how its files differ from its start."}
        </Empty>
      </Card>
    );
  }
  return (
    <div className="split">
      <Card>
        <ol className="timeline" aria-label="Steps and branches">
          {entries.slice(page * PAGE, (page + 1) * PAGE).map((entry) =>
            "step" in entry ? (
              <Fragment key={entry.step}>
                {gapAfter(entry, steps) && (
                  <li className="gap">{gapAfter(entry, steps)} no longer kept</li>
                )}
                <StepEntry
                  step={entry}
                  isChosen={entry === chosen}
                  isUndone={undone.has(entry.step)}
                />
              </Fragment>
            ) : (
              <BranchEntry key={entry.id} branch={entry} />
            ),
          )}
        </ol>
        <Pager
          page={page}
          size={PAGE}
          total={entries.length}
          go={(page) => set({ page: `${page}` })}
        />
      </Card>
      {chosen ? (
        <Detail key={chosen.step} sandbox={sandbox} step={chosen} steps={steps} />
      ) : (
        <Card>
          <Empty title={wanted ? `Step ${wanted} is not kept` : "No steps yet"} />
        </Card>
      )}
    </div>
  );
}

export function History({ sandbox }: { sandbox: Sandbox }) {
  return (
    <Await of={useSteps(sandbox)}>{(steps) => <Timeline sandbox={sandbox} steps={steps} />}</Await>
  );
}

export function Changes({ sandbox }: { sandbox: Sandbox }) {
  const { param, to: changed } = useAddress();
  const [from, to, path] = [param("from"), param("to"), param("path")];
  const go = (change: Record<string, string>) =>
    navigate(changed({ ...change, files: 0, force: "" }));
  const points = (useSteps(sandbox).data ?? []).flatMap((step): [string, string][] =>
    step.snapshot ? [[step.snapshot, `before step ${step.step}: ${gist(step).slice(0, 40)}`]] : [],
  );

  function narrow(event: FormEvent<HTMLFormElement>) {
    event.preventDefault();
    go({ path: `${new FormData(event.currentTarget).get("path")}` });
  }

  return (
    <>
      <form className="row compare" onSubmit={narrow}>
        From
        <Choice
          label="From"
          value={from}
          options={[["", "its start"], ...points]}
          set={(from) => go({ from })}
        />
        to
        <Choice label="To" value={to} options={[["", "now"], ...points]} set={(to) => go({ to })} />
        <input
          key={path}
          name="path"
          defaultValue={path}
          aria-label="Folder"
          placeholder="Only in this folder, such as /src"
        />
        <button type="submit" className="button">
          Compare
        </button>
      </form>
      <Diff {...{ sandbox, from, to, path }} />
    </>
  );
}
