import { useSyncExternalStore } from "react";
import { api, messageOf, queries } from "../api";
import type { FlowProblem } from "../gen/client/apiv1/console_pb";
import { Flow } from "./edit";

/** The flow that is being edited. It outlasts a reload of the page. */
interface Draft {
  path: string;
  text: string;
  /** The text of its file, if it has one. */
  loaded?: string;
  past: string[];
  future: string[];
  /** Where the user has put blocks. The file has no place for that. */
  places: Record<string, { x: number; y: number }>;
  /** Its latest run. */
  job?: string;
  /** Why the last edit was not made. */
  refusal?: string;
  /** Counts the times that all blocks were laid out anew. */
  layout: number;
}

const blank: Draft = { path: "flow.yaml", text: "", past: [], future: [], places: {}, layout: 0 };
let draft = { ...blank, ...(JSON.parse(sessionStorage.getItem("draft") ?? "{}") as Partial<Draft>) };
const listeners = new Set<() => void>();

export const current = () => draft;

export const unsaved = (d: Draft) => d.text !== (d.loaded ?? "");

addEventListener("pagehide", () => sessionStorage.setItem("draft", JSON.stringify({ ...draft, past: [], future: [], refusal: undefined })));
addEventListener("beforeunload", (event) => unsaved(draft) && event.preventDefault());

export function update(change: Partial<Draft>) {
  draft = { ...draft, ...change };
  listeners.forEach((listener) => listener());
}

function subscribe(listener: () => void) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

export const useDraft = () => useSyncExternalStore(subscribe, current);

export function open(file?: { path: string; text: string }) {
  update({
    ...blank,
    ...(file && { path: file.path, text: file.text }),
    loaded: file?.text,
    job: undefined,
    refusal: undefined,
    layout: draft.layout + 1,
  });
}

/** Changes the text. Unless it goes on with the last change, as typing does, it can be undone by itself. */
export function write(text: string, goesOn = false) {
  if (text === draft.text) return;
  update({ text, past: goesOn ? draft.past : [...draft.past.slice(-200), draft.text], future: [], refusal: undefined });
}

export function undo() {
  const text = draft.past.at(-1);
  if (text !== undefined) update({ text, past: draft.past.slice(0, -1), future: [...draft.future, draft.text], refusal: undefined });
}

export function redo() {
  const text = draft.future.at(-1);
  if (text !== undefined) update({ text, future: draft.future.slice(0, -1), past: [...draft.past, draft.text], refusal: undefined });
}

export const outlineQuery = (path: string, text: string) => ({
  queryKey: ["outline", path, text],
  queryFn: () => api.desk.checkFlow({ file: { path, text }, quick: true }),
  staleTime: 10_000,
});

let queue = Promise.resolve();

/** Resolves once the edits asked for so far are made or refused. */
export const settled = () => queue;

function inTurn(step: () => void | Promise<void>) {
  queue = queue.then(step).catch((error: unknown) => update({ refusal: messageOf(error) }));
}

function edited(change: (flow: Flow) => void) {
  const flow = new Flow(draft.text);
  change(flow);
  return flow.toString();
}

export function edit(change: (flow: Flow) => void) {
  inTurn(() => write(edited(change)));
}

/** Makes an edit unless the node finds a fault in the result that the flow did not have before. */
export function editIfSound(change: (flow: Flow) => void) {
  inTurn(async () => {
    const { path, text: before } = draft;
    const text = edited(change);
    const faultsOf = async (text: string) => (await queries.fetchQuery(outlineQuery(path, text))).faults;
    const [old, faults] = await Promise.all([faultsOf(before), faultsOf(text)]);
    const same = (a: FlowProblem) => (b: FlowProblem) => a.step === b.step && a.message === b.message;
    const fault = faults.find((f) => !old.some(same(f)));
    if (fault) throw new Error(fault.message);
    if (draft.text === before) write(text);
  });
}
