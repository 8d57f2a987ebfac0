import dagre from "@dagrejs/dagre";
import {
  Background,
  Controls,
  Handle,
  Position,
  ReactFlow,
  useNodesInitialized,
  useReactFlow,
  useUpdateNodeInternals,
  type Connection,
  type Edge,
  type Node,
  type NodeProps,
} from "@xyflow/react";
import { Box, Database, Layers, SquareTerminal, TriangleAlert } from "lucide-react";
import { useEffect, useMemo, useRef, useState } from "react";
import { groupBy, sum, whole } from "../format";
import type { Job, Step } from "../gen/client/apiv1/api_pb";
import type { FlowBlock, FlowLink, FlowOutline, FlowProblem } from "../gen/client/apiv1/console_pb";
import { Badge, tone } from "../ui";
import { current, edit, editIfSound, update, useDraft } from "./draft";
import { cut, freeName, join, removeBlock, sourceOf } from "./edit";
import { add, dragType, type Offer } from "./Palette";

type BlockNode = Node<{ block: FlowBlock; problem: string | undefined; run: ReturnType<typeof runOf> }>;

/** The handles that are no port: a block as a whole, and an input that a command does not have yet. */
const [entire, newInput] = ["*", "+"];

const width = 172;
const heightOf = (block: FlowBlock) => 58 + 22 * (block.inputs.length + block.outputs.length + (block.data || block.service ? 0 : 1));

/** A block that uses a service may be many steps, which are named BLOCK/INNER. */
export const blockOf = (step: string) => step.split("/")[0] ?? "";

function runOf(steps: Step[] = []) {
  const state = ["failed", "running", "cancelled", "waiting", "done"].find((state) => steps.some((step) => step.state === state));
  return state === undefined ? undefined : { state, done: sum(steps, (s) => s.done), tasks: sum(steps, (s) => s.tasks) };
}

function arrange({ blocks, links }: FlowOutline) {
  const graph = new dagre.graphlib.Graph().setGraph({ rankdir: "LR", nodesep: 56, ranksep: 40 });
  for (const block of blocks) graph.setNode(`:${block.name}`, { width, height: heightOf(block) });
  for (const link of links) graph.setEdge(`:${link.from}`, `:${link.to}`, {});
  dagre.layout(graph);
  return (block: FlowBlock) => {
    const { x, y } = graph.node(`:${block.name}`) as { x: number; y: number };
    return { x: x - width / 2, y: y - heightOf(block) / 2 };
  };
}

interface Props {
  outline: FlowOutline;
  /** The outline is that of the text as it is now. */
  fresh: boolean;
  problems: FlowProblem[];
  job: Job | undefined;
  chosen: string | undefined;
  onChoose: (name: string | undefined) => void;
}

const nodeTypes = { block: BlockView };

export function Canvas({ outline, fresh, problems, job, chosen, onChoose }: Props) {
  const { places, layout } = useDraft();
  const view = useReactFlow();
  const [chosenLink, chooseLink] = useState<string>();
  const [sizes, setSizes] = useState(new Map<string, { width: number; height: number }>());
  const arranged = useMemo(() => arrange(outline), [outline]);
  const steps = groupBy(job?.steps ?? [], (step) => blockOf(step.name));
  const faults = groupBy(problems, (problem) => blockOf(problem.step));
  const nodes = outline.blocks.map((block): BlockNode => ({
    id: block.name,
    type: "block",
    position: (Object.hasOwn(places, block.name) && places[block.name]) || arranged(block),
    measured: sizes.get(block.name),
    selected: block.name === chosen,
    ariaLabel: `${block.data ? "Data" : "Step"} ${block.name}`,
    data: { block, problem: faults.get(block.name)?.[0].message, run: runOf(steps.get(block.name)) },
  }));
  const edges = outline.links.map((link): Edge<{ link: FlowLink }> => {
    const id = [link.from, link.fromPort, link.to, link.toPort, link.key].join(" ");
    return {
      id,
      source: link.from,
      sourceHandle: link.fromPort || entire,
      target: link.to,
      targetHandle: link.toPort || entire,
      selected: id === chosenLink,
      animated: runOf(steps.get(link.to))?.state === "running",
      className: link.toPort ? "" : "order",
      ariaLabel: `Link from ${sourceOf(link.from, link.fromPort)} to ${sourceOf(link.to, link.toPort)}`,
      data: { link },
    };
  });

  const measured = useNodesInitialized();
  const fitted = useRef(-1);
  useEffect(() => {
    if (!fresh || fitted.current === layout || (!measured && outline.blocks.length > 0)) return;
    fitted.current = layout;
    void (outline.blocks.length > 0
      ? view.fitView({ minZoom: 0.55, maxZoom: 1, padding: 0.06 })
      : view.setViewport({ x: 0, y: 0, zoom: 0.9 }));
  }, [fresh, layout, measured, outline, view]);

  /** Keeps the blocks where they are, since an edit would have them all laid out anew. */
  const pin = () => update({ places: { ...Object.fromEntries(nodes.map((n) => [n.id, n.position])), ...current().places } });

  function connect({ source, sourceHandle, target, targetHandle }: Connection) {
    const port = sourceHandle === entire ? "" : (sourceHandle ?? "");
    pin();
    editIfSound((flow) => {
      const after = ["steps", target, "after"];
      if (targetHandle === entire) return flow.set(after, [...new Set([...flow.list(...after), source])]);
      const ports = ["in", "out"].flatMap((side) => flow.keys("steps", target, side));
      join(flow, sourceOf(source, port), target, targetHandle === newInput ? freeName(port || source, ports) : (targetHandle ?? ""));
    });
  }

  return (
    <ReactFlow
      nodes={nodes}
      edges={edges}
      nodeTypes={nodeTypes}
      minZoom={0.1}
      maxZoom={1.5}
      deleteKeyCode={["Delete", "Backspace"]}
      selectionKeyCode={null}
      multiSelectionKeyCode={null}
      proOptions={{ hideAttribution: true }}
      onConnect={connect}
      onNodesChange={(changes) => {
        for (const change of changes) {
          if (change.type === "position" && change.position) update({ places: { ...current().places, [change.id]: change.position } });
        }
        const resized = changes.flatMap((change) => (change.type === "dimensions" ? [[change.id, change.dimensions!] as const] : []));
        if (resized.length > 0) setSizes((sizes) => new Map([...sizes, ...resized]));
        const picks = changes.filter((change) => change.type === "select");
        if (picks.length > 0) onChoose(picks.find((change) => change.selected)?.id);
      }}
      onEdgesChange={(changes) => {
        const picks = changes.filter((change) => change.type === "select");
        if (picks.length > 0) chooseLink(picks.find((change) => change.selected)?.id);
      }}
      onDelete={({ nodes: gone, edges: cuts }) => {
        pin();
        edit((flow) => {
          if (gone.length === 0) cuts.forEach((edge) => edge.data && cut(flow, edge.data.link));
          gone.forEach((node) => removeBlock(flow, outline, node.data.block));
        });
      }}
      onDragOver={(event) => event.dataTransfer.types.includes(dragType) && event.preventDefault()}
      onDrop={(event) => {
        const { x, y } = view.screenToFlowPosition({ x: event.clientX, y: event.clientY });
        event.preventDefault();
        pin();
        add(JSON.parse(event.dataTransfer.getData(dragType)) as Offer, onChoose, { x: x - width / 2, y: y - 20 });
      }}
    >
      <Background gap={26} size={2} />
      <Controls showInteractive={false} position="top-right" />
    </ReactFlow>
  );
}

/** Gives each type of port a colour of its own. */
const hue = (type: string) =>
  type ? `hue-${[...type.toLowerCase()].reduce((hash, c) => (hash * 31 + c.charCodeAt(0)) % 9973, 7) % 8}` : "";

function BlockView({ id, data: { block, problem, run } }: NodeProps<BlockNode>) {
  const Icon = block.data ? Database : block.service ? Box : SquareTerminal;
  const remeasure = useUpdateNodeInternals();
  const ports = [...block.inputs, ...block.outputs].map((port) => port.name).join();
  // A new block is measured anyway. Asking for that once more would have every block update all the others.
  const measured = useRef(ports);
  useEffect(() => {
    if (measured.current !== ports) remeasure(id);
    measured.current = ports;
  }, [id, ports, remeasure]);
  return (
    <div className={`block ${run ? `ran ${tone(run.state)}` : ""}`} style={{ width }}>
      <header>
        {!block.data && <Handle id={entire} type="target" position={Position.Left} className="entire" title="Start after another step" />}
        <Icon size={15} aria-hidden />
        <b>{block.name}</b>
        {block.many && <Layers size={13} aria-label="a task for each item" />}
        {problem && (
          <span className="problem" title={problem}>
            <TriangleAlert size={14} aria-label={problem} />
          </span>
        )}
        {!block.data && (
          <Handle id={entire} type="source" position={Position.Right} className="entire" title="Make another step wait for this one" />
        )}
      </header>
      <div className="caption">
        {run ? (
          <>
            <Badge state={run.state} />
            {run.tasks > 1 && `${whole(run.done)} / ${whole(run.tasks)}`}
          </>
        ) : (
          <span className="mono">{block.source}</span>
        )}
      </div>
      {block.inputs.map((port) => (
        <div key={port.name} className={`port ${hue(port.type)}`} title={port.description || port.type}>
          <Handle id={port.name} type="target" position={Position.Left} />
          {port.name} {port.type !== port.name && <small>{port.type}</small>}
        </div>
      ))}
      {!block.data && !block.service && (
        <div className="port">
          <Handle id={newInput} type="target" position={Position.Left} className="entire" />
          <small>new input</small>
        </div>
      )}
      {block.outputs.map((port) => (
        <div key={port.name} className={`port out ${hue(port.type)}`} title={port.description || port.type}>
          {port.type !== port.name && <small>{port.type}</small>} {port.name || "files"}
          <Handle id={port.name || entire} type="source" position={Position.Right} />
        </div>
      ))}
    </div>
  );
}
