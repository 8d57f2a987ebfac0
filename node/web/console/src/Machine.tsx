import { Coffee, Pause, Play } from "lucide-react";
import { api, useAction, usePoll, useStatus } from "./api";
import { count, duration, size, whole } from "./format";
import type { Caps } from "./gen/client/apiv1/operator_pb";
import { Badge, Button, Card, Empty, Facts, Failure, Field, Form, Notice, Page, Stat, Table, textOf, Tick } from "./ui";

export function Machine() {
  const status = useStatus().data;
  const caps = usePoll(["caps"], () => api.operator.getCaps({}), false);
  const pause = useAction((paused: boolean) => (paused ? api.node.pause({}) : api.node.resume({})));
  if (!status) return null;
  return (
    <Page
      title={
        <>
          My machine <Badge state={status.paused ? "paused" : status.drained ? "drained" : status.cpus > 0 ? "lending" : "lends nothing"} />
        </>
      }
      about={`What ${status.name} lends to the network, and to whom.`}
      actions={
        <Button
          kind={status.paused ? "primary" : undefined}
          icon={status.paused ? Play : Pause}
          onClick={() => pause.mutate(!status.paused)}
        >
          {status.paused ? "Resume" : "Pause"}
        </Button>
      }
    >
      <Failure error={pause.error ?? caps.error} />
      {status.notes.map((note) => (
        <Notice key={note}>{note}</Notice>
      ))}
      <div className="stats">
        <Stat label="Running now" value={count(status.running, "task")} note={`on ${count(status.cpus, "core")} lent`} />
        <Stat label="Tasks given" value={whole(status.givenTasks)} note="run for other nodes" />
        <Stat
          label="Core time given"
          value={duration(status.givenCoreSeconds)}
          note={`${duration(status.givenCpuSeconds)} of it computing`}
        />
        <Stat label="Memory lent" value={size(status.memory)} note={`and ${size(status.disk)} of disk`} />
      </div>
      <div className="halves">
        <div className="stack">
          <Card title="Whose work runs here" flush>
            {status.work.length === 0 ? (
              <Empty icon={Coffee} title="Nothing is running">
                {status.idle}
              </Empty>
            ) : (
              <Table
                rows={status.work}
                columns={[
                  ["Owner", (w) => (w.owner === status.id ? "you" : w.ownerName || w.owner)],
                  ["Job", (w) => <code>{w.job}</code>, "main"],
                  ["State", (w) => <Badge state={w.frozen ? "paused" : "running"} />],
                  ["Tasks", (w) => w.tasks, "number"],
                ]}
              />
            )}
          </Card>
          <Card title="This node">
            <Facts
              of={[
                ["Role", status.role === "super" ? "super-peer" : "member"],
                ["Site", status.site],
                ["Sandbox", status.sandbox],
                ["Runtimes", status.runtimes.join(", ")],
                ["Shares", status.shares.join(", ")],
                ["Reach", status.reach],
                ["Peers", `${status.connections.length}, of which ${status.connections.filter((c) => c.relayed).length} by relay`],
                ["Version", status.version],
                ["Id", <code>{status.id}</code>],
              ]}
            />
          </Card>
        </div>
        {caps.data && <CapsForm caps={caps.data} />}
      </div>
    </Page>
  );
}

const MiB = 2 ** 20;
const GiB = 2 ** 30;

function CapsForm({ caps }: { caps: Caps }) {
  const inUnits = (bytes: bigint, unit: number) => (bytes ? String(+(Number(bytes) / unit).toFixed(3)) : "");
  const save = useAction((form: FormData) => {
    const number = (name: string) => (textOf(form, name) === "" ? undefined : Number(textOf(form, name)));
    // A size that was left alone is not rounded.
    const bytes = (name: "memory" | "disk" | "bandwidth", unit: number) =>
      textOf(form, name) === inUnits(caps[name], unit) ? caps[name] : BigInt(Math.round((number(name) ?? 0) * unit));
    return api.operator.setCaps({
      ...caps,
      cpus: number("cpus"),
      gpus: number("gpus"),
      memory: bytes("memory", GiB),
      disk: bytes("disk", GiB),
      bandwidth: bytes("bandwidth", MiB),
      hours: textOf(form, "hours")
        .split("\n")
        .map((line) => line.trim())
        .filter(Boolean),
      whenIdle: form.has("whenIdle"),
      onBattery: form.has("onBattery"),
    });
  });
  const amount = { type: "number", min: 0, step: "any" };
  return (
    <Card title="Caps and hours">
      <Form onSubmit={save.mutate}>
        <div className="fields">
          <Field label="Cores" hint={`The machine has ${caps.machineCpus}. 0 lends nothing.`}>
            <input name="cpus" type="number" min={0} defaultValue={caps.cpus} placeholder="half" />
          </Field>
          <Field label="Memory, in GiB" hint={`The machine has ${size(caps.machineMemory)}.`}>
            <input name="memory" {...amount} defaultValue={inUnits(caps.memory, GiB)} placeholder="half" />
          </Field>
          <Field label="Disk, in GiB">
            <input name="disk" {...amount} defaultValue={inUnits(caps.disk, GiB)} placeholder="up to 20" />
          </Field>
          <Field label="GPUs">
            <input name="gpus" type="number" min={0} defaultValue={caps.gpus} placeholder="all" />
          </Field>
          <Field label="Bandwidth, in MiB a second">
            <input name="bandwidth" {...amount} defaultValue={inUnits(caps.bandwidth, MiB)} placeholder="no cap" />
          </Field>
        </div>
        <Field label="Hours" hint="One span a line, in local time, such as Mon-Fri 18:00-08:00 or Sat-Sun.">
          <textarea name="hours" rows={3} defaultValue={caps.hours.join("\n")} placeholder="always" />
        </Field>
        <div className="stack tight">
          <Tick name="whenIdle" defaultChecked={caps.whenIdle} label="Only while I am not using the machine" />
          <Tick name="onBattery" defaultChecked={caps.onBattery} label="Also on battery" />
        </div>
        <Failure error={save.error} />
        <div className="row end">
          <small role="status">{save.isSuccess && "Saved, and in force"}</small>
          <Button type="submit" kind="primary" disabled={save.isPending}>
            Save
          </Button>
        </div>
      </Form>
    </Card>
  );
}
