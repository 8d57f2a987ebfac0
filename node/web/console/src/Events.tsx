import { Activity } from "lucide-react";
import { api, queries, usePoll } from "./api";
import { when } from "./format";
import type { Event } from "./gen/client/apiv1/operator_pb";
import { Card, Empty, Failure, tone } from "./ui";

/** The latest events, newest first. Only those after the last one known are asked for. */
async function latest() {
  const known = queries.getQueryData<Event[]>(["events"]) ?? [];
  const news: Event[] = [];
  for await (const list of api.operator.events({ after: known[0]?.number })) news.push(...list.events);
  // Offloads come several a second, and would crowd out all else.
  const all = [...news.reverse(), ...known];
  const newest = ["offload.sent", "offload.taken"].map((kind) => all.find((event) => event.kind === kind));
  return all.filter((event) => !event.kind.startsWith("offload.") || newest.includes(event)).slice(0, 100);
}

/** An event's message is the same for all of its kind, so this puts the names in. */
function sentence({ kind, message, details }: Event) {
  const [subject, verb] = kind.split(".");
  if (subject === "job") return `Job ${details.name || details.job} ${verb === "done" || verb === "cancelled" ? "is" : "has"} ${verb}`;
  if (subject === "member") return `${details.name} has ${verb}`;
  if (kind === "grid.failover") return `${details.to} has taken over from ${details.from}`;
  if (kind === "grid.entered") return `In the grid of ${details.super_peer}`;
  return message.charAt(0).toUpperCase() + message.slice(1);
}

function stateOf({ kind }: Event) {
  if (/failed|revoked|caught/.test(kind)) return "failed";
  if (/failover|left|lost|paused|drain/.test(kind)) return "warning";
  return /done|joined/.test(kind) ? "done" : "";
}

export function Events({ title }: { title: string }) {
  const { data: events, error } = usePoll(["events"], latest, 2000);
  return (
    <Card title={title} flush>
      <Failure error={error} />
      {events?.length === 0 && <Empty icon={Activity} title="Nothing has happened yet" />}
      <ol className="events" aria-label="Events" tabIndex={0}>
        {events?.map((event) => (
          <li key={event.number} className={`key ${tone(stateOf(event))}`}>
            <div>
              {sentence(event)}
              <small>{when(event.time)}</small>
            </div>
          </li>
        ))}
      </ol>
    </Card>
  );
}
