import { Search, SearchX, X } from "lucide-react";
import { useMemo, useState } from "react";
import { api, usePoll, useStatus } from "../api";
import { Events } from "../Events";
import { byName, count, credits, percent, size, sum, whole } from "../format";
import type { NetworkMap } from "../gen/client/apiv1/browse_pb";
import type { Node } from "../gen/client/apiv1/find_pb";
import { Badge, Bar, Button, Card, Empty, Facts, Failure, Notice, Page, Stat, Table, useSettled } from "../ui";
import { load, MapView } from "./Map";

export function Network() {
  const self = useStatus().data?.id;
  const [chosen, choose] = useState<string>();
  const [typed, setTyped] = useState("");
  const expression = useSettled(typed.trim(), 300);
  const { data: map, error } = usePoll(["map"], () => api.atlas.map({}), 2000);
  const search = usePoll(["find", expression], () => api.node.find({ require: expression }), 5000, expression !== "");
  const found = useMemo(() => search.data && new Set(search.data.nodes.map((n) => n.id)), [search.data]);

  const nodes = map?.nodes ?? [];
  const grids = map?.grids ?? [];
  const listed = nodes.filter((n) => found?.has(n.id) ?? true).sort((a, b) => byName(a.name, b.name));
  const node = nodes.find((n) => n.id === chosen);
  const [cores, busy] = [sum(grids, (g) => g.cpus), sum(grids, (g) => g.busyCpus)];
  return (
    <Page
      title="Network"
      about="Every machine in the network, around the super-peer of its grid."
      actions={
        <label className="search">
          <Search size={15} aria-hidden />
          <input
            type="search"
            aria-label="Find nodes"
            placeholder='cpus >= 4 && os == "linux"'
            spellCheck={false}
            value={typed}
            onChange={(e) => setTyped(e.target.value)}
          />
        </label>
      }
    >
      <Failure error={search.error} />
      {error && <Notice>The map is not current: the node is looking for its super-peer.</Notice>}
      {map && map.silentGrids > 0 && <Notice>{count(map.silentGrids, "grid")} did not answer, so some nodes may be missing.</Notice>}
      <div className="stats">
        <Stat label="Nodes" value={whole(nodes.length)} note={`in ${count(grids.length, "grid")}`} />
        <Stat label="Cores busy" value={`${whole(busy)} of ${whole(cores)}`} share={busy / (cores || 1)} />
        <Stat
          label="Tasks waiting"
          value={whole(sum(grids, (g) => g.waiting))}
          note={`${count(map?.offloads.length ?? 0, "offload")} under way`}
        />
        <Stat
          label="Memory lent"
          value={size(sum(nodes, (n) => n.memory))}
          note={count(
            sum(nodes, (n) => n.gpus),
            "GPU",
          )}
        />
      </div>
      <div className="split">
        <div className="card">
          {map ? <MapView map={map} self={self} chosen={chosen} found={found} onChoose={choose} /> : <div className="map" />}
        </div>
        {map && node ? <NodeCard map={map} node={node} onClose={() => choose(undefined)} /> : <Events title="Activity" />}
      </div>
      <Card title={found ? `${count(listed.length, "node")} found` : "Nodes"} flush>
        {found?.size === 0 ? (
          <Empty icon={SearchX} title="No node matches">
            Expressions are those of <code>peergrid find</code>.
          </Empty>
        ) : (
          <Table
            rows={listed}
            perPage={25}
            chosen={(n) => n.id === chosen}
            columns={[
              [
                "Name",
                (n) => (
                  <button
                    className="link"
                    onClick={() => {
                      choose(n.id);
                      scrollTo({ top: 0 });
                    }}
                  >
                    {n.name}
                  </button>
                ),
              ],
              ["State", (n) => <Badge state={n.state} />],
              ["Role", (n) => roleOf(n, map)],
              ["Site", (n) => n.site, "minor"],
              ["Load", (n) => <Bar parts={{ running: load(n) }} total={1} label={`${percent(load(n))} busy`} />, "minor"],
              ["Cores", (n) => n.cpus, "number"],
              ["Memory", (n) => size(n.memory), "number minor"],
              ["System", (n) => `${n.os}/${n.arch}`, "minor"],
              ["Trust", (n) => percent(n.trust), "number minor"],
            ]}
          />
        )}
      </Card>
    </Page>
  );
}

const roleOf = (node: Node, map: NetworkMap | undefined) =>
  node.role === "super" ? "super-peer" : map?.grids.some((g) => g.standby === node.id) ? "standby" : node.guest ? "guest" : "member";

function NodeCard({ map, node, onClose }: { map: NetworkMap; node: Node; onClose: () => void }) {
  const nameOf = (id: string) => map.nodes.find((n) => n.id === id)?.name ?? id;
  const names = (ties: NetworkMap["relays"]) => ties.flatMap((tie) => (tie.from === node.id ? [nameOf(tie.to)] : [])).join(", ");
  return (
    <Card title={node.name} actions={<Button kind="quiet" icon={X} label="Close" onClick={onClose} autoFocus />}>
      <Facts
        of={[
          ["State", <Badge state={node.state} />],
          ["Role", roleOf(node, map)],
          ["Led by", node.role !== "super" && nameOf(node.superPeer)],
          ["Site", node.site],
          ["Cores", `${node.freeCpus} of ${node.cpus} free`],
          ["Memory", size(node.memory)],
          ["Disk", size(node.disk)],
          ["GPUs", node.gpus > 0 && `${node.gpus} × ${node.gpuName}`],
          ["Speed", node.speed.toFixed(2)],
          ["System", `${node.os}/${node.arch}`],
          ["Sandbox", node.sandbox],
          ["Reach", node.reach],
          ["Relays", names(map.relays)],
          ["Offloads to", names(map.offloads)],
          ["Trust", percent(node.trust)],
          ["Price", `${credits(node.price)} a core-hour`],
          ["Record", `${percent(node.success)} success, ${percent(node.availability)} available`],
          ["Shares", node.shares.join(", ")],
          [
            "Labels",
            Object.entries(node.labels)
              .map((pair) => pair.join("="))
              .join(", "),
          ],
          ["Id", <code>{node.id}</code>],
        ]}
      />
    </Card>
  );
}
