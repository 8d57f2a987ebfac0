import { Coins } from "lucide-react";
import { useState } from "react";
import { api, usePoll } from "../api";
import { count, credits, duration, groupBy, sum, whole, when } from "../format";
import type { LedgerEntry } from "../gen/client/apiv1/ledger_pb";
import { Badge, Card, Choice, Empty, Failure, Stat, Table, type Column } from "../ui";

const useLedger = () => usePoll(["ledger"], async () => (await api.ledger.ledger({})).entries.reverse(), 5000);

const on = (side: string, entries: LedgerEntry[]) => entries.filter((entry) => entry.side === side);
const total = (entries: LedgerEntry[]) => credits(sum(entries, (entry) => entry.credits));

export function Balance() {
  const entries = useLedger().data ?? [];
  const time = (side: string) => `for ${duration(sum(on(side, entries), (e) => e.coreSeconds))} of core time`;
  return (
    <div className="stats">
      <Stat label="Credits earned" value={total(on("earned", entries))} note={time("earned")} />
      <Stat label="Credits spent" value={total(on("spent", entries))} note={time("spent")} />
      <Stat
        label="Peers dealt with"
        value={whole(new Set(entries.map((e) => e.peer)).size)}
        note={`in ${count(new Set(entries.map((e) => e.job)).size, "job")}`}
      />
      <Stat label="Breaches" value={whole(sum(entries, (e) => e.breaches))} note="tasks that went unpaid" />
    </div>
  );
}

export function Ledger() {
  const { data: entries, error } = useLedger();
  const [view, setView] = useState<"By job" | "By peer" | "Contracts">("By job");
  return (
    <Card
      title="Ledger"
      flush
      actions={<Choice label="Show" options={["By job", "By peer", "Contracts"]} value={view} onChange={setView} />}
    >
      <Failure error={error} />
      {entries?.length === 0 ? (
        <Empty icon={Coins} title="Nothing earned or spent yet">
          Each task that one node runs for another is entered on both sides.
        </Empty>
      ) : view === "Contracts" ? (
        <Contracts entries={entries ?? []} />
      ) : (
        <Totals key={view} entries={entries ?? []} byJob={view === "By job"} />
      )}
    </Card>
  );
}

const jobOf = (entry: LedgerEntry) => entry.jobName || entry.job;
const peerOf = (entry: LedgerEntry) => entry.peerName || entry.peer;

function Totals({ entries, byJob }: { entries: LedgerEntry[]; byJob: boolean }) {
  const groups = groupBy(entries, (entry) => (byJob ? entry.job : entry.peer));
  const [own, other] = byJob ? [jobOf, peerOf] : [peerOf, jobOf];
  const side = (title: string): Column<LedgerEntry[]> => [title, (group) => total(on(title.toLowerCase(), group)), "number"];
  return (
    <Table
      rows={[...groups.values()]}
      perPage={10}
      columns={[
        [byJob ? "Job" : "Peer", (group) => own(group[0])],
        [byJob ? "Peers" : "Jobs", (group) => [...new Set(group.map(other))].slice(0, 20).join(", "), "main muted minor"],
        ["Receipts", (group) => <Badge state={group.every((e) => e.settled) ? "settled" : "pending"} />],
        ["Tasks", (group) => whole(sum(group, (e) => e.tasks)), "number minor"],
        ["Core time", (group) => duration(sum(group, (e) => e.coreSeconds)), "number minor"],
        side("Earned"),
        side("Spent"),
      ]}
    />
  );
}

function Contracts({ entries }: { entries: LedgerEntry[] }) {
  return (
    <Table
      rows={entries.flatMap((entry) => entry.contracts.map((contract) => ({ entry, contract })))}
      perPage={10}
      columns={[
        ["Job", ({ entry }) => jobOf(entry), "main"],
        ["With", ({ entry }) => `${peerOf(entry)}, as ${entry.side === "spent" ? "worker" : "owner"}`],
        ["State", ({ entry, contract }) => <Badge state={entry.breaches > 0 ? "breached" : contract.signed ? "signed" : "offered"} />],
        ["Service", ({ contract }) => contract.qos, "minor"],
        ["Deadline", ({ contract }) => when(contract.deadline), "minor"],
        ["Per core-hour", ({ contract }) => credits(contract.price), "number"],
      ]}
    />
  );
}
