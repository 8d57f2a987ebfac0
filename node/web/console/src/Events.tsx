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
  return [...news.reverse(), ...known].slice(0, 100);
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
              {event.message}
              <small>{when(event.time)}</small>
            </div>
          </li>
        ))}
      </ol>
    </Card>
  );
}
