import { Copy, Play, Ticket, Unplug, UserPlus, UserX } from "lucide-react";
import { useState } from "react";
import { api, useAction, usePoll, useStatus } from "./api";
import { Events } from "./Events";
import { clip, count, when } from "./format";
import { Badge, Button, Card, Dialog, Empty, Failure, Field, Form, Notice, Page, Table, textOf } from "./ui";

export function Operate() {
  const status = useStatus().data;
  const health = usePoll(["health"], () => api.operator.getHealth({}), 2000).data;
  const checks = usePoll(["doctor"], () => api.node.doctor({}), false);
  const invites = usePoll(["invites"], () => api.operator.invites({}), 5000);
  const [inviting, setInviting] = useState(false);
  const [revoking, setRevoking] = useState<string>();
  return (
    <Page
      title={<>Operate {health && <Badge state={health.ready ? "ready" : "not ready"} />}</>}
      about={status?.admin ? "Admit and expel nodes, and look after this one." : "Look after this node. Only admins can invite and revoke."}
      actions={
        <>
          <Button kind="danger" icon={UserX} disabled={!status?.admin} onClick={() => setRevoking("")}>
            Revoke a node
          </Button>
          <Button kind="primary" icon={UserPlus} disabled={!status?.admin} onClick={() => setInviting(true)}>
            Invite
          </Button>
        </>
      }
    >
      {health?.problems.map((problem) => (
        <Notice key={problem}>{problem}</Notice>
      ))}
      <div className="split">
        <div className="stack">
          <Card title="Invites" flush>
            <Failure error={invites.error} />
            {invites.data?.invites.length === 0 ? (
              <Empty icon={Ticket} title="No invites yet">
                An invite lets other machines join this network.
              </Empty>
            ) : (
              <Table
                rows={invites.data?.invites ?? []}
                perPage={10}
                columns={[
                  ["Invite", (i) => <code title={i.id}>…{i.id.slice(-8)}</code>],
                  ["State", (i) => <Badge state={i.state} />],
                  ["Admits", (i) => (i.public ? "guests" : "members"), "minor"],
                  ["Expires", (i) => when(i.expires), "minor"],
                  ["Joined", (i) => clip(i.nodes.join(", "), 200), "main minor"],
                  [
                    "",
                    (i) =>
                      status?.admin &&
                      i.state !== "revoked" && (
                        <button className="link" onClick={() => setRevoking(i.id)}>
                          Revoke
                        </button>
                      ),
                    "number",
                  ],
                ]}
              />
            )}
          </Card>
          <Drain drained={status?.drained ?? false} />
          <Card title="Checks" flush>
            <Failure error={checks.error} />
            <Table
              rows={checks.data?.checks ?? []}
              columns={[
                ["Check", (c) => c.name],
                ["State", (c) => <Badge state={c.state} />],
                [
                  "Finding",
                  (c) => (
                    <>
                      {c.detail}
                      <small>{c.remedy}</small>
                    </>
                  ),
                  "wrap",
                ],
              ]}
            />
          </Card>
        </div>
        <Events title="Events" />
      </div>
      {inviting && <Invite onClose={() => setInviting(false)} />}
      {revoking !== undefined && <Revoke target={revoking} onClose={() => setRevoking(undefined)} />}
    </Page>
  );
}

function Drain({ drained }: { drained: boolean }) {
  const left = usePoll(["draining"], () => api.operator.getDraining({}), 1000, drained).data;
  const toggle = useAction(async () => void (await (drained ? api.node.resume({}) : api.operator.drain({}))));
  return (
    <Card
      title="Drain"
      actions={
        <Button icon={drained ? Play : Unplug} onClick={() => toggle.mutate()}>
          {drained ? "Resume" : "Drain"}
        </Button>
      }
    >
      <p className="muted">
        Before maintenance: the node hands its grid to the standby, takes no new tasks, and lets the running ones end.
      </p>
      <Failure error={toggle.error} />
      {drained && left && (
        <p role="status">
          {left.running + left.members === 0
            ? "Drained. The node can be stopped."
            : `It still runs ${count(left.running, "task")}, and leads ${count(left.members, "member")}.`}
        </p>
      )}
      {drained && left && left.members > 0 && !left.standby && <Notice>No other node may lead this grid, so this one still does.</Notice>}
    </Card>
  );
}

function Invite({ onClose }: { onClose: () => void }) {
  const invite = useAction((form: FormData) =>
    api.node.invite({
      expires: { seconds: BigInt(textOf(form, "hours")) * 3600n },
      public: textOf(form, "admits") !== "members",
      maySubmit: textOf(form, "admits") === "submitters",
    }),
  );
  const command = `peergrid up -d --join ${invite.data?.token}`;
  const copy = useAction(() => navigator.clipboard.writeText(command));
  return (
    <Dialog title="Invite machines" onClose={onClose}>
      {invite.data ? (
        <>
          <p>Run this on each machine before {when(invite.data.expires)}. It is not shown again.</p>
          <pre className="token">{command}</pre>
          <p className="muted">{invite.data.audience}</p>
          <div className="row end">
            <Button kind="primary" icon={Copy} autoFocus onClick={() => copy.mutate()}>
              {copy.isSuccess ? "Copied" : "Copy"}
            </Button>
          </div>
        </>
      ) : (
        <Form onSubmit={invite.mutate}>
          <div className="fields">
            <Field label="It admits">
              <select name="admits">
                <option value="members">Members</option>
                <option value="guests">Guests, who only lend</option>
                <option value="submitters">Guests, who may submit too</option>
              </select>
            </Field>
            <Field label="It lasts">
              <select name="hours" defaultValue={168}>
                <option value={1}>An hour</option>
                <option value={24}>A day</option>
                <option value={168}>A week</option>
                <option value={720}>30 days</option>
              </select>
            </Field>
          </div>
          <Failure error={invite.error} />
          <div className="row end">
            <Button type="submit" kind="primary">
              Make the invite
            </Button>
          </div>
        </Form>
      )}
    </Dialog>
  );
}

function Revoke({ target, onClose }: { target: string; onClose: () => void }) {
  const revoke = useAction((form: FormData) => api.node.revoke({ node: textOf(form, "node") }));
  return (
    <Dialog title="Revoke" onClose={onClose}>
      {revoke.data ? (
        <>
          <p role="status">Revoked. {revoke.data.nodes.length > 0 && `Now out of the network: ${revoke.data.nodes.join(", ")}.`}</p>
          {revoke.data.notes.map((note) => (
            <Notice key={note}>{note}</Notice>
          ))}
        </>
      ) : (
        <Form onSubmit={revoke.mutate}>
          <Field
            label="A node's name or id, or an invite's id"
            hint="Revoking an invite expels every node that joined by it. Neither can be undone."
          >
            <input name="node" required defaultValue={target} className="mono" />
          </Field>
          <Failure error={revoke.error} />
          <div className="row end">
            <Button type="submit" kind="danger" disabled={revoke.isPending}>
              Revoke for good
            </Button>
          </div>
        </Form>
      )}
    </Dialog>
  );
}
