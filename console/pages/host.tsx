import { sentence, size } from "../lib/format";
import { LIVE, useGet } from "../lib/load";
import type { ClusterNode, Status } from "../lib/types";
import { Ago, Await, Card, Empty, Note, Page, State, Table, useSession } from "../parts/basics";
import { Pools } from "./templates";

const RESULTS = ["fail", "warn", "ok"];

function Capacity(props: { name: string; used: number; most: number; show?(n: number): string }) {
  const { name, used, most, show = String } = props;
  return (
    <section className="card capacity">
      <h2>{name}</h2>
      <div>
        <strong>{show(used)}</strong>{" "}
        <span className="dim">{most > 0 ? `of ${show(most)}` : "with no limit"}</span>
      </div>
      <progress
        className={most > 0 && used > 0.9 * most ? "full" : ""}
        aria-label={name}
        value={most > 0 ? used : 0}
        max={most || 1}
      />
    </section>
  );
}

function Nodes({ status }: { status: Status }) {
  const isClustered = "cluster_error" in status;
  const nodes = useGet<ClusterNode[]>(isClustered ? "/spaced/nodes" : null, 2 * LIVE);
  const alone = { ...status, name: status.node, state: "ready", address: "in no cluster" };
  return (
    <Await<ClusterNode[]> of={isClustered ? nodes : { ...nodes, data: [alone] }}>
      {(all) => (
        <Table heads={["Node", "State", "Sandboxes", "-Memory"]}>
          {all.map(({ name, state, address, reason, used, limits }) => (
            <tr key={name}>
              <td className="grow">
                <b>{name}</b> <small>{address}</small>
                {reason && <small className="block">{sentence(reason)}</small>}
              </td>
              <td>
                <State is={state} />
              </td>
              <td>{used && limits && `${used.sandboxes} of ${limits.sandboxes}`}</td>
              <td className="wide">{used && size(used.memory)}</td>
            </tr>
          ))}
        </Table>
      )}
    </Await>
  );
}

function Doctor() {
  const { doctor } = useSession();
  const checks = [...(doctor?.checks ?? [])];
  checks.sort((a, b) => RESULTS.indexOf(a.result) - RESULTS.indexOf(b.result));
  const when = doctor && (
    <small>
      Checked <Ago time={doctor.time} />; each link of <code>spacectl ui</code> checks anew
    </small>
  );
  return (
    <Card title="Doctor" actions={when}>
      {doctor ? (
        <Table heads={["Result", "Check", "Finding"]}>
          {checks.map((check, i) => (
            <tr key={i}>
              <td>
                <State is={check.result} />
              </td>
              <td>{check.name}</td>
              <td className="grow">
                {check.detail}
                {check.fix && <small className="block">Fix: {check.fix}</small>}
              </td>
            </tr>
          ))}
        </Table>
      ) : (
        <Empty title="This session has no findings">Run spacectl doctor on the host.</Empty>
      )}
    </Card>
  );
}

export function Host() {
  const loaded = useGet<Status>("/spaced/status", LIVE);
  const { version, vmm } = loaded.data ?? {};
  const about = vmm && (
    <small>{`spaced ${version} · ${vmm.driver} ${vmm.version} · ${vmm.accel}`}</small>
  );
  return (
    <Page title="Host" actions={about}>
      <Await of={loaded}>
        {(status) => {
          const { used, limits, space } = status;
          return (
            <>
              {[
                status.audit_error,
                status.accel_error,
                status.seccomp_error,
                status.cluster_error,
              ].map(
                (error) =>
                  error && (
                    <Note key={error} tone="bad">
                      {sentence(error)}
                    </Note>
                  ),
              )}
              <div className="columns small">
                <Capacity name="Sandboxes" used={used.sandboxes} most={limits.sandboxes} />
                <Capacity name="Memory" used={used.memory} most={limits.memory} show={size} />
                <Capacity name="Sandboxes' disk" used={used.disk} most={limits.disk} show={size} />
                <Capacity
                  name="File system"
                  used={space.size - space.free}
                  most={space.size}
                  show={size}
                />
              </div>
              <div className="columns">
                <Card title="Pools">
                  <Pools templates={status.templates} />
                </Card>
                <Card title="Nodes">
                  <Nodes status={status} />
                </Card>
              </div>
              <Doctor />
            </>
          );
        }}
      </Await>
    </Page>
  );
}
