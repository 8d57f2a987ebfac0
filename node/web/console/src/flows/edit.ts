// Edits to a flow's text. The text is all that the editor holds, and an edit keeps its comments, anchors, order and unknown keys.
// What the text means is for the node to say, in a FlowOutline.

import { isAlias, isMap, isScalar, isSeq, parseDocument, visit, type Document, type YAMLMap } from "yaml";
import type { FlowBlock, FlowLink, FlowOutline } from "../gen/client/apiv1/console_pb";

export type Value = string | string[] | { [key: string]: Value };

export const fanKeys = ["each_file_of", "each_row_of", "each_task_of"];
export const itemKeys = ["array", "each", "each_line", "each_file", "each_row", ...fanKeys];

/** The node takes keys in any letter case, with - or _, and some in the singular. */
const fold = (key: string) => key.toLowerCase().replace(/[ -]/g, "_");
const keyOf = (key: unknown) => String(isScalar(key) ? key.value : key);

function pairOf(map: unknown, key: string, parent: string | undefined) {
  if (!isMap(map)) return undefined;
  const exact = map.items.find((pair) => keyOf(pair.key) === key);
  if (exact || parent === "steps" || parent === "data") return exact;
  return map.items.find((pair) => [fold(keyOf(pair.key)), `${fold(keyOf(pair.key))}s`].includes(fold(key)));
}

function isJSON(text: string) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

export class Flow {
  private readonly doc: Document;

  constructor(private readonly text: string) {
    // Every value is text, as it is to the node, so that 1.10 stays 1.10.
    this.doc = parseDocument(text, isJSON(text) ? {} : { schema: "failsafe", customTags: ["null"] });
  }

  private node(path: string[]) {
    return path.reduce<unknown>((map, key, i) => {
      const value = pairOf(map, key, path[i - 1])?.value;
      return isAlias(value) ? value.resolve(this.doc) : value;
    }, this.doc.contents);
  }

  keys(...path: string[]) {
    const map = this.node(path);
    return isMap(map) ? map.items.map((pair) => keyOf(pair.key)) : [];
  }

  has(...path: string[]) {
    return this.node(path) !== undefined;
  }

  /** A single value, or a list's values. */
  list(...path: string[]) {
    const node = this.node(path);
    return (isSeq(node) ? node.items : [node]).flatMap((item) => {
      if (isScalar(item)) return item.value === null ? [] : [keyOf(item)];
      // YAML takes a placeholder without quotes for a mapping.
      const placeholder = isMap(item) && item.flow && item.items.length < 2 && !item.items[0]?.value;
      return placeholder ? [`{${item.items.map((pair) => keyOf(pair.key)).join()}}`] : [];
    });
  }

  get(...path: string[]) {
    return this.list(...path).join(", ");
  }

  /** The path of a value that may be written alone, or as one key of a mapping. */
  long(path: string[], key: string) {
    return this.keys(...path).length > 0 && !this.get(...path) ? [...path, key] : path;
  }

  private map(path: string[]) {
    if (this.doc.errors.length > 0) throw new Error("the text is not valid YAML; mend it first");
    if (!isMap(this.doc.contents)) this.doc.contents = this.doc.createNode({});
    let map = this.doc.contents as YAMLMap;
    path.forEach((key, i) => {
      const pair = pairOf(map, key, path[i - 1]) ?? this.doc.createPair(key, null);
      if (isAlias(pair.value)) throw new Error(`${key} is an alias of something else; change it in the YAML`);
      if (!map.items.includes(pair)) map.items.push(pair);
      if (!isMap(pair.value) || (i === 0 && pair.value.items.length === 0)) pair.value = this.doc.createNode({}, { flow: i >= 2 });
      map = pair.value as YAMLMap;
    });
    return map;
  }

  /** Sets a value, or removes the key if the value is empty. */
  set(path: string[], value: Value) {
    const [parent, key] = [path.slice(0, -1), path.at(-1) ?? ""];
    if (value.length === 0) return this.remove(path);
    const map = this.map(parent);
    const pair = pairOf(map, key, parent.at(-1));
    if (pair && isScalar(pair.value) && typeof value === "string") {
      pair.value.value = value;
      return;
    }
    const node = this.doc.createNode(value, { flow: path.length > 2 });
    if (pair) pair.value = node;
    else map.items.push(this.doc.createPair(key, node));
  }

  remove(path: string[]) {
    if (!this.has(...path)) return;
    const parent = path.slice(0, -1);
    const map = this.map(parent);
    const pair = pairOf(map, path.at(-1) ?? "", parent.at(-1));
    map.items = map.items.filter((other) => other !== pair);
    if (map.items.length === 0 && parent.length > 2) this.remove(parent);
  }

  renameKey(section: string, from: string, to: string) {
    const key = pairOf(this.map([section]), from, section)?.key;
    if (isScalar(key)) key.value = to;
  }

  /** Replaces text in every value below a path. */
  replace(path: string[], pattern: RegExp, by: string) {
    const node = this.node(path);
    if (!isMap(node)) return;
    visit(node, {
      Scalar(_, scalar) {
        if (typeof scalar.value === "string") scalar.value = scalar.value.replace(pattern, by);
      },
    });
  }

  toString() {
    const text = isJSON(this.text)
      ? `${JSON.stringify(this.doc, null, 2)}\n`
      : this.doc.toString({ lineWidth: 0, flowCollectionPadding: false });
    return this.text.includes("\r\n") ? text.replace(/\r?\n/g, "\r\n") : text;
  }
}

export const pathOf = (block: FlowBlock) => [block.data ? "data" : "steps", block.name];

export const sourceOf = (block: string, port: string) => (port ? `${block}.${port}` : block);

export function freeName(wanted: string, taken: string[]) {
  const base = wanted.replace(/[^\p{L}\p{N}_-]/gu, "_");
  let name = base;
  for (let n = 2; taken.includes(name); n++) name = `${base}-${n}`;
  return name;
}

export const namesIn = (flow: Flow) => ["steps", "data", "params"].flatMap((section) => flow.keys(section));

/** Joins an output to an input, in place of what led there. */
export function join(flow: Flow, source: string, step: string, input: string) {
  const path = flow.long(["steps", step, "in", input], "from");
  // A step that fans out over the input goes on doing so.
  for (const key of ["each_file_of", "each_row_of"]) {
    if (flow.has(...path) && flow.get("steps", step, key) === flow.get(...path)) flow.set(["steps", step, key], input);
  }
  flow.set(path, source);
}

export function cut(flow: Flow, link: FlowLink) {
  const step = ["steps", link.to];
  if (link.key === "after")
    flow.set(
      [...step, "after"],
      flow.list(...step, "after").filter((name) => name !== link.from),
    );
  if (link.key === "") flow.replace(step, placeholder(link.toPort), "");
  if (link.key === "in") flow.remove([...step, "in", link.toPort]);
  for (const key of fanKeys) {
    const over = flow.get(...step, key);
    const own = key !== "each_task_of" && [link.toPort, link.from, sourceOf(link.from, link.fromPort)].includes(over);
    if (key === link.key || own) flow.remove([...step, key]);
  }
}

/** Names hold nothing that means something in a pattern, but for the dot. */
const placeholder = (name: string) => new RegExp(`\\{${name.replace(".", "\\.")}\\}`, "g");

export function removeBlock(flow: Flow, outline: FlowOutline, block: FlowBlock) {
  for (const link of outline.links) {
    if (link.from !== block.name) continue;
    cut(flow, link);
    if (flow.get("steps", link.to, "each_task_of") === block.name) flow.remove(["steps", link.to, "each_task_of"]);
  }
  flow.remove(pathOf(block));
}

export function rename(flow: Flow, outline: FlowOutline, block: FlowBlock, name: string) {
  if (!/^[\p{L}_][\p{L}\p{N}_-]*$/u.test(name)) throw new Error("a name has letters, digits, - and _, and starts with a letter");
  if (namesIn(flow).includes(name)) throw new Error(`${name} already names something`);
  const renamed = (ref: string) => (ref.split(".")[0] === block.name ? name + ref.slice(block.name.length) : ref);
  for (const link of outline.links.filter((l) => l.from === block.name)) {
    const step = ["steps", link.to];
    const inputs = flow.keys(...step, "in");
    const paths = fanKeys.filter((key) => key === "each_task_of" || !inputs.includes(flow.get(...step, key))).map((key) => [...step, key]);
    if (link.key === "in") paths.push(flow.long([...step, "in", link.toPort], "from"));
    for (const path of paths) flow.set(path, renamed(flow.get(...path)));
    if (link.key === "after") flow.set([...step, "after"], flow.list(...step, "after").map(renamed));
    else if (link.key !== "in" && link.toPort) flow.replace(step, placeholder(link.toPort), `{${renamed(link.toPort)}}`);
  }
  flow.renameKey(block.data ? "data" : "steps", block.name, name);
}
