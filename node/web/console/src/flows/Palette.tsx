import { Box, Database, Files, Plus, SquareTerminal, type LucideIcon } from "lucide-react";
import { useState } from "react";
import { api, usePoll } from "../api";
import { groupBy } from "../format";
import type { FlowBlock } from "../gen/client/apiv1/console_pb";
import type { Entry } from "../gen/client/apiv1/registry_pb";
import { Button, Failure } from "../ui";
import { current, edit, update } from "./draft";
import { freeName, namesIn, type Value } from "./edit";
import { Register } from "./Register";

/** A block that can be added to a flow. */
export interface Offer {
  section: "steps" | "data";
  name: string;
  value: Value;
  about: string;
}

export const dragType = "application/x-peergrid-block";

/** Without a place, the whole flow is laid out anew. */
export function add({ section, name: wanted, value }: Offer, onAdded: (name: string) => void, place?: { x: number; y: number }) {
  edit((flow) => {
    const name = freeName(wanted, namesIn(flow));
    flow.set([section, name], value);
    if (place) update({ places: { ...current().places, [name]: place } });
    else queueMicrotask(() => update({ places: {}, layout: current().layout + 1 }));
    onAdded(name);
  });
}

/** Offers the newest version from each provider, and names the provider only where there are several. */
function offers(entries: Entry[] = []) {
  const names = groupBy(entries, (e) => e.name);
  const newest = [...names.values()].flatMap((named) => {
    const providers = groupBy(named, (e) => e.provider);
    return [...providers.values()].map(([e]) => ({ e, rivals: providers.size > 1 }));
  });
  return newest.map(({ e, rivals }): Offer => {
    const ref = `${rivals ? `${e.provider}/` : ""}${e.name}@${e.version}`;
    const about = (rivals ? `From ${e.providerName}. ` : "") + (e.description || e.type);
    return e.kind === "data"
      ? { section: "data", name: e.name, value: { published: ref }, about }
      : { section: "steps", name: e.name, value: { service: ref }, about };
  });
}

export function Palette({ local, onAdded }: { local: FlowBlock[]; onAdded: (name: string) => void }) {
  const services = usePoll(["registry", "service"], () => api.registry.entries({ kind: "service" }), 20_000);
  const data = usePoll(["registry", "data"], () => api.registry.entries({ kind: "data" }), 20_000);
  const [filter, setFilter] = useState("");
  const [registering, setRegistering] = useState(false);
  const items = (icon: LucideIcon, list: Offer[]) =>
    list
      .filter((offer) => `${offer.name} ${offer.about}`.toLowerCase().includes(filter.toLowerCase()))
      .slice(0, 100)
      .map((offer, i) => <Item key={i} icon={icon} offer={offer} onAdded={onAdded} />);
  return (
    <aside className="palette" aria-label="Blocks to add">
      <input type="search" aria-label="Filter blocks" placeholder="Filter" value={filter} onChange={(e) => setFilter(e.target.value)} />
      <div className="offers">
        <Failure error={services.error ?? data.error} />
        {local.length > 0 && <h3>In this flow</h3>}
        {items(
          Box,
          local.map((s) => ({ section: "steps", name: s.name, value: { service: s.name }, about: s.description })),
        )}
        <h3>Services</h3>
        {items(Box, offers(services.data?.entries))}
        {services.data?.entries.length === 0 && <small>None is registered yet.</small>}
        <h3>Data</h3>
        {items(Database, offers(data.data?.entries))}
        {data.data?.entries.length === 0 && <small>None is registered yet.</small>}
        <h3>Your own</h3>
        {items(SquareTerminal, [
          {
            section: "steps",
            name: "command",
            value: { shell: "date > {result}", out: { result: "result.txt" } },
            about: "Any shell script",
          },
        ])}
        {items(Files, [{ section: "data", name: "files", value: { path: "*.csv" }, about: "From the flow's folder" }])}
      </div>
      <Button icon={Plus} onClick={() => setRegistering(true)}>
        Register
      </Button>
      {registering && <Register onClose={() => setRegistering(false)} />}
    </aside>
  );
}

function Item({ icon: Icon, offer, onAdded }: { icon: LucideIcon; offer: Offer; onAdded: (name: string) => void }) {
  // Firefox does not let a button be dragged.
  return (
    <div
      className="offer"
      role="button"
      tabIndex={0}
      aria-label={`Add ${offer.name}`}
      title={offer.about}
      draggable
      onDragStart={(event) => event.dataTransfer.setData(dragType, JSON.stringify(offer))}
      onClick={() => add(offer, onAdded)}
      onKeyDown={(event) => (event.key === "Enter" || event.key === " ") && add(offer, onAdded)}
    >
      <Icon size={15} aria-hidden />
      <span>
        {offer.name}
        <small>{offer.about}</small>
      </span>
    </div>
  );
}
