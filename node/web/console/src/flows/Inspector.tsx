import { Trash2 } from "lucide-react";
import { useState } from "react";
import type { FlowBlock, FlowOutline } from "../gen/client/apiv1/console_pb";
import { Button, Field } from "../ui";
import { current, edit, editIfSound, update } from "./draft";
import { cut, freeName, itemKeys, join, pathOf, removeBlock, rename, sourceOf, type Flow } from "./edit";

interface EntryProps {
  label: string;
  value: string;
  hint?: string;
  placeholder?: string;
  rows?: number;
  onCommit: (value: string) => void;
}

/** A text field whose change is one edit, made on Enter or on leaving it. */
function Entry({ label, value, hint, placeholder, rows, onCommit }: EntryProps) {
  const [typed, setTyped] = useState<string>();
  const commit = () => {
    if (typed !== undefined && typed !== value) onCommit(rows ? typed : typed.trim());
    setTyped(undefined);
  };
  const shared = { value: typed ?? value, placeholder, spellCheck: false, onBlur: commit };
  return (
    <Field label={label} hint={hint}>
      {rows ? (
        <textarea {...shared} rows={rows} onChange={(e) => setTyped(e.target.value)} />
      ) : (
        <input {...shared} onChange={(e) => setTyped(e.target.value)} onKeyDown={(e) => e.key === "Enter" && commit()} />
      )}
    </Field>
  );
}

const setting = (flow: Flow, path: string[]) => ({
  value: flow.get(...path),
  onCommit: (value: string) => edit((f) => f.set(path, value)),
});

const words = (text: string, separator: string) =>
  text
    .split(separator)
    .map((word) => word.trim())
    .filter(Boolean);

const listSetting = (flow: Flow, path: string[], separator: string, change = edit) => ({
  value: flow.list(...path).join(separator),
  onCommit: (value: string) => change((f) => f.set(path, words(value, separator.trim() || separator))),
});

export function FlowSettings({ flow }: { flow: Flow }) {
  return (
    <>
      <h2>Flow</h2>
      <Entry label="Name" {...setting(flow, ["name"])} />
      {flow.keys("params").length > 0 && <h3>Parameters</h3>}
      {flow.keys("params").map((name) => (
        <Entry
          key={name}
          label={name}
          hint={flow.get("params", name, "description")}
          {...setting(flow, flow.long(["params", name], "default"))}
        />
      ))}
      <small>Choose a block to edit it. Drag from an output to an input to join them.</small>
    </>
  );
}

interface Props {
  flow: Flow;
  outline: FlowOutline;
  block: FlowBlock;
}

export function Inspector({ flow, outline, block, onChoose }: Props & { onChoose: (name: string | undefined) => void }) {
  const path = pathOf(block);
  const renameTo = (name: string) =>
    edit((f) => {
      rename(f, outline, block, name);
      const { places } = current();
      if (Object.hasOwn(places, block.name)) update({ places: { ...places, [name]: places[block.name]! } });
      onChoose(name);
    });
  return (
    <>
      <div className="row between">
        <h2>{block.data ? "Data" : block.service ? block.source : "Command"}</h2>
        <Button
          kind="quiet"
          icon={Trash2}
          label={`Delete ${block.name} and its links`}
          onClick={() => edit((f) => removeBlock(f, outline, block))}
        />
      </div>
      {block.description && <p className="muted">{block.description}</p>}
      <Entry label="Name" value={block.name} onCommit={renameTo} />
      {!block.data ? (
        <StepSettings flow={flow} outline={outline} block={block} />
      ) : flow.has(...path, "published") ? (
        <Entry label="Published as" {...setting(flow, [...path, "published"])} />
      ) : (
        <>
          <Entry label="Files" hint="Paths or patterns, one a line" rows={3} {...listSetting(flow, flow.long(path, "path"), "\n")} />
          <Entry
            label="Type"
            placeholder="any"
            value={flow.get(...path, "type")}
            onCommit={(type) =>
              edit((f) => {
                if (f.get(...path)) f.set(path, { path: f.list(...path) });
                f.set([...path, "type"], type);
              })
            }
          />
        </>
      )}
    </>
  );
}

function StepSettings({ flow, outline, block }: Props) {
  const at = (...keys: string[]) => [...pathOf(block), ...keys];
  return (
    <>
      {!block.service &&
        (flow.has(...at("command")) ? (
          <Entry label="Command" hint="One argument a line" rows={4} {...listSetting(flow, at("command"), "\n")} />
        ) : (
          <Entry label="Script" hint="{NAME} stands for a port's files" rows={4} {...setting(flow, at("shell"))} />
        ))}
      {block.params.length > 0 && <h3>Parameters</h3>}
      {block.params.map((p) => (
        <Entry
          key={p.name}
          label={p.name}
          placeholder={p.default ?? "required"}
          hint={p.description || p.choices.join(", ")}
          {...setting(flow, at("with", p.name))}
        />
      ))}
      <Inputs flow={flow} outline={outline} block={block} />
      {!block.service && (
        <>
          <h3>Outputs</h3>
          {block.outputs.map(({ name }) => (
            <Entry key={name} label={name} {...setting(flow, flow.long(at("out", name), "path"))} />
          ))}
          <Entry
            label="New output"
            placeholder="its name"
            value=""
            onCommit={(name) => editIfSound((f) => f.set(at("out", name), `${name}.txt`))}
          />
        </>
      )}
      <h3>Tasks</h3>
      <Items flow={flow} outline={outline} block={block} />
      <div className="pair">
        <Entry label="Cores" placeholder="1" {...setting(flow, at("cpus"))} />
        <Entry label="Memory" placeholder="such as 8G" {...setting(flow, at("memory"))} />
        <Entry label="Retries" placeholder="0" {...setting(flow, at("retries"))} />
        <Entry label="Timeout" placeholder="none" {...setting(flow, at("timeout"))} />
      </div>
      <Entry label="Only on nodes where" placeholder="gpus >= 1" {...setting(flow, at("require"))} />
      <Entry label="Start after" placeholder="names of steps" {...listSetting(flow, at("after"), ", ", editIfSound)} />
    </>
  );
}

/** Links as lists to choose from, which is how a keyboard makes them. */
function Inputs({ outline, block }: Props) {
  const sources = outline.blocks.flatMap((b) => (b === block ? [] : b.outputs.map((port) => sourceOf(b.name, port.name))));
  const options = sources.map((source) => <option key={source}>{source}</option>);
  const ports = [...block.inputs, ...block.outputs].map((port) => port.name);
  return (
    <>
      {(block.inputs.length > 0 || !block.service) && <h3>Inputs</h3>}
      {block.inputs.map(({ name, type }) => {
        const link = outline.links.find((l) => l.to === block.name && l.toPort === name);
        return (
          <Field key={name} label={type && type !== name ? `${name} (${type})` : name}>
            <select
              value={link ? sourceOf(link.from, link.fromPort) : ""}
              disabled={link?.key === ""}
              onChange={({ target: { value } }) =>
                value ? editIfSound((f) => join(f, value, block.name, name)) : link && edit((f) => cut(f, link))
              }
            >
              <option value="">not joined</option>
              {options}
            </select>
          </Field>
        );
      })}
      {!block.service && (
        <Field label="New input">
          <select
            value=""
            onChange={({ target: { value } }) =>
              editIfSound((f) => join(f, value, block.name, freeName(value.split(".").at(-1) ?? "", ports)))
            }
          >
            <option value="">choose its source</option>
            {options}
          </select>
        </Field>
      )}
    </>
  );
}

function Items({ flow, outline, block }: Props) {
  const path = pathOf(block);
  const key = itemKeys.find((key) => flow.has(...path, key));
  const axes = flow.keys(...path, "each");
  const links = outline.links.filter((link) => link.to === block.name);
  const steps = outline.blocks.filter((b) => !b.data && links.some((link) => link.from === b.name));
  const choices = new Map<string, string>([
    ["", "One task"],
    ...steps.map(({ name }) => [`each_task_of ${name}`, `Each task of ${name}`] as const),
    ...links
      .filter((link) => link.key === "in")
      .flatMap(({ toPort }) => [
        [`each_file_of ${toPort}`, `Each file of ${toPort}`] as const,
        [`each_row_of ${toPort}`, `Each row of ${toPort}`] as const,
      ]),
    ...block.params.map(({ name }) => [`each ${name}`, `Each value of ${name}`] as const),
    ["array", "Each number in a range"],
  ]);
  const chosen = key === undefined || key === "array" ? (key ?? "") : `${key} ${axes.join(", ") || flow.get(...path, key)}`;
  if (!choices.has(chosen)) choices.set(chosen, chosen.replaceAll("_", " "));

  function choose(choice: string) {
    const [key = "", name = ""] = choice.split(" ");
    const param = block.params.find((p) => p.name === name);
    editIfSound((f) => {
      for (const old of itemKeys) f.remove([...path, old]);
      if (key === "each") {
        f.set([...path, key, name], param?.choices.length ? param.choices : [f.get(...path, "with", name) || (param?.default ?? "1")]);
        f.remove([...path, "with", name]);
      } else if (key) f.set([...path, key], name || "1-10");
    });
  }
  return (
    <>
      <Field label="A task for">
        <select value={chosen} onChange={(e) => choose(e.target.value)}>
          {[...choices].map(([value, title]) => (
            <option key={value} value={value}>
              {title}
            </option>
          ))}
        </select>
      </Field>
      {key === "array" && <Entry label="Range" {...setting(flow, [...path, key])} />}
      {axes.map((axis) => (
        <Entry key={axis} label={`Values of ${axis}`} {...listSetting(flow, [...path, "each", axis], ", ")} />
      ))}
    </>
  );
}
