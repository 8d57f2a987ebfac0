import { Background, Controls, ReactFlow, useReactFlow, useStore, ViewportPortal } from "@xyflow/react";
import { Star } from "lucide-react";
import { memo, useEffect, useMemo } from "react";
import { clip, count, whole } from "../format";
import type { NetworkMap, Tie } from "../gen/client/apiv1/browse_pb";
import type { Node } from "../gen/client/apiv1/find_pb";
import { tone } from "../ui";
import { arc, layOut, type Disc, type Spot } from "./layout";

interface Props {
  map: NetworkMap;
  self: string | undefined;
  chosen: string | undefined;
  /** The ids that a search found, if there is one. */
  found: Set<string> | undefined;
  onChoose: (id: string) => void;
}

export const load = (node: Node) => (node.cpus > 0 && node.state !== "paused" ? Math.max(0, 1 - node.freeCpus / node.cpus) : 0);

export function MapView(props: Props) {
  return (
    <div className="map">
      <ReactFlow minZoom={0.05} maxZoom={3} zoomOnScroll={false} preventScrolling={false} proOptions={{ hideAttribution: true }}>
        <Background gap={26} size={1.8} />
        <Scene {...props} />
      </ReactFlow>
      <div className="legend muted">
        <span className="key tone-good">free</span>
        <span className="key tone-live">busy</span>
        <span className="key tone-warn">paused</span>
        <span className="key line relay">relayed</span>
        <span className="key line offload">offloading</span>
      </div>
    </div>
  );
}

function Scene({ map, self, chosen, found, onChoose }: Props) {
  const viewWidth = useStore((s) => s.width);
  const viewHeight = useStore((s) => s.height);
  const { discs, spots, width, height } = useMemo(() => layOut(map, viewWidth / viewHeight || 2), [map, viewWidth, viewHeight]);
  const { setViewport, viewportInitialized } = useReactFlow();
  const whole = useMemo(() => {
    const zoom = Math.min(viewWidth / width, viewHeight / height, 1.25);
    return { zoom, x: (viewWidth - zoom * width) / 2, y: (viewHeight - zoom * height) / 2 };
  }, [viewWidth, viewHeight, width, height]);
  useEffect(() => {
    if (viewportInitialized && whole.zoom > 0) void setViewport(whole);
  }, [whole, setViewport, viewportInitialized]);

  const curves = (ties: Tie[], kind: string) =>
    ties.map(({ from, to }) => {
      const [a, b] = [spots.get(from), spots.get(to)];
      return a && b && a !== b && <path key={kind + from + to} className={kind} d={arc(a, b)} />;
    });
  // A link to a node's own super-peer is drawn as its spoke.
  const superOf = new Map(map.nodes.map((n) => [n.id, n.superPeer]));
  const relayed = new Set(map.relays.map((tie) => tie.from));
  const shownRelays = map.relays.filter((tie) => superOf.get(tie.from) !== tie.to && (map.relays.length <= 40 || tie.from === chosen));
  const crowded = new Set(discs.filter((d) => !d.roomy).map((d) => d.id));
  return (
    <>
      <Controls showInteractive={false} position="top-right" onFitView={() => void setViewport(whole)} />
      <ViewportPortal>
        <svg className="scene" width={width} height={height} role="img" aria-label="A map of the nodes that the table below lists">
          <marker id="arrow" viewBox="0 0 8 8" refX="5" refY="4" markerWidth="5" markerHeight="5" orient="auto">
            <path d="M0 0 8 4 0 8z" />
          </marker>
          {discs.map((disc) => (
            <GridDisc key={disc.id} disc={disc} spots={spots} relayed={relayed} />
          ))}
          {curves(shownRelays, "relay")}
          {curves(map.offloads, "offload")}
          {map.nodes.map((node) => (
            <Dot
              key={node.id}
              {...spots.get(node.id)!}
              id={node.id}
              name={node.name}
              state={node.state}
              load={load(node)}
              label={crowded.has(node.superPeer) ? "" : clip(node.name, 14) + (node.id === self ? " (you)" : "")}
              look={[
                node.role === "super" && "super",
                node.id === chosen && "chosen",
                relayed.has(node.id) && "relayed",
                found && !found.has(node.id) && "dim",
              ]
                .filter(Boolean)
                .join(" ")}
              onChoose={onChoose}
            />
          ))}
        </svg>
      </ViewportPortal>
    </>
  );
}

function GridDisc({ disc, spots, relayed }: { disc: Disc; spots: Map<string, Spot>; relayed: Set<string> }) {
  const { grid, x, y, r } = disc;
  const size = Math.max(15, r / 7.5 / (disc.roomy ? 1.5 : 1));
  return (
    <g className="disc">
      <circle cx={x} cy={y} r={r} />
      <text x={x} y={y - r - 14 - size} fontSize={size} className="title">
        {clip([grid?.site, grid?.superPeerName].filter(Boolean).join(" · "), 30)}
      </text>
      <text x={x} y={y - r - 11} fontSize={size * 0.8}>
        {count(disc.members.length, "node")}
        {grid && ` · ${whole(grid.busyCpus)}/${whole(grid.cpus)} cores`}
        {grid && grid.waiting > 0 && ` · ${whole(grid.waiting)} waiting`}
      </text>
      {disc.roomy &&
        disc.members.map(({ id }) => (
          <line key={id} className={relayed.has(id) ? "relay" : "spoke"} x1={x} y1={y} x2={spots.get(id)?.x} y2={spots.get(id)?.y} />
        ))}
    </g>
  );
}

type DotProps = Spot & Record<"id" | "name" | "state" | "label" | "look", string> & { load: number; onChoose: (id: string) => void };

const Dot = memo(function Dot({ id, name, state, label, look, load, x, y, r, onChoose }: DotProps) {
  return (
    <g className={`dot ${look} ${tone(load > 0 ? "busy" : state)}`} style={{ translate: `${x}px ${y}px` }} onClick={() => onChoose(id)}>
      <title>{`${name}: ${state}`}</title>
      <circle className="rim" r={r} strokeWidth={r / 4.5} />
      <circle className="load" r={r} strokeWidth={r / 4.5} pathLength={1} strokeDasharray={`${load} 1`} />
      <circle className="core" r={r * (look.startsWith("super") ? 0.68 : 0.45)} />
      {look.startsWith("super") && <Star x={-8} y={-8} size={16} />}
      {label && <text y={r + 16}>{label}</text>}
    </g>
  );
});
