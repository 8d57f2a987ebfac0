import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { ReactFlowProvider } from "@xyflow/react";
import { Ban, CircleCheck, FilePlus, FolderOpen, LayoutGrid, Play, Redo2, Save, Undo2, Workflow, X } from "lucide-react";
import { useEffect, useMemo, useRef, useState } from "react";
import { api, useAction, usePoll } from "../api";
import { count, whole } from "../format";
import type { Job } from "../gen/client/apiv1/api_pb";
import type { FlowProblem } from "../gen/client/apiv1/console_pb";
import { useJob } from "../jobs/Job";
import { ended, Progress, took } from "../jobs/Jobs";
import { Results } from "../jobs/Results";
import { Badge, Button, Choice, Dialog, Empty, Failure, Notice, Table, Tick, useSettled } from "../ui";
import { blockOf, Canvas } from "./Canvas";
import { current, open, outlineQuery, redo, settled, undo, unsaved, update, useDraft, write } from "./draft";
import { Flow } from "./edit";
import { FlowSettings, Inspector } from "./Inspector";
import { Palette } from "./Palette";

export function Editor() {
  const draft = useDraft();
  const { path, text } = draft;
  const [chosen, choose] = useState<string>();
  const [view, setView] = useState<"Canvas" | "YAML">("Canvas");
  const [opening, setOpening] = useState(false);
  const [rerun, setRerun] = useState(false);
  const flow = useMemo(() => new Flow(text), [text]);
  const calm = useSettled(text, 400);
  const sketch = useQuery({ ...outlineQuery(path, view === "YAML" ? calm : text), placeholderData: keepPreviousData });
  const check = usePoll(["check", path, calm], () => api.desk.checkFlow({ file: { path, text: calm } }), false, calm !== "");
  const job = useJob(draft.job).data;

  const save = useAction(async () => {
    await settled();
    const { path, text, loaded } = current();
    await api.desk.saveFlow({ file: { path, text }, loaded });
    update({ loaded: text });
  });
  const run = useAction(async () => {
    await settled();
    const { path, text } = current();
    update({ job: (await api.desk.runFlow({ file: { path, text }, fresh: rerun })).id });
    choose(undefined);
  });
  const { mutate: saveNow } = save;
  useEffect(() => {
    function onKey(event: KeyboardEvent) {
      const typing = event.target instanceof HTMLInputElement || event.target instanceof HTMLTextAreaElement;
      const keys: Record<string, (() => void) | false> = {
        s: () => saveNow(),
        z: !typing && (event.shiftKey ? redo : undo),
        y: !typing && redo,
      };
      const act = (event.ctrlKey || event.metaKey) && keys[event.key.toLowerCase()];
      if (!act) return;
      event.preventDefault();
      (document.activeElement as HTMLElement | null)?.closest("input")?.blur();
      act();
    }
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, [saveNow]);

  const outline = sketch.data;
  const checked = calm === text ? check.data : undefined;
  const problems = text === "" ? [] : ((checked ?? outline)?.problems ?? []);
  const block = outline?.blocks.find((b) => b.name === chosen);
  const mayDiscard = () => !unsaved(draft) || confirm(`Discard the changes to ${path}?`);
  const failed = run.error ? run : save;
  return (
    <div className="editor">
      <header className="row">
        <h1>Flow editor</h1>
        <input
          key={path}
          aria-label="File name"
          className="mono"
          defaultValue={path}
          onBlur={({ target: { value } }) => value !== path && update({ path: value, loaded: undefined })}
        />
        <small role="status">{unsaved(draft) ? "Not saved" : draft.loaded !== undefined && "Saved"}</small>
        <Choice label="View" options={["Canvas", "YAML"]} value={view} onChange={setView} />
        <div>
          <Button kind="quiet" icon={Undo2} label="Undo" disabled={draft.past.length === 0} onClick={undo} />
          <Button kind="quiet" icon={Redo2} label="Redo" disabled={draft.future.length === 0} onClick={redo} />
          <Button kind="quiet" icon={LayoutGrid} label="Tidy up" onClick={() => update({ places: {}, layout: draft.layout + 1 })} />
          <Button kind="quiet" icon={FilePlus} label="New flow" onClick={() => mayDiscard() && open()} />
        </div>
        <Button icon={FolderOpen} onClick={() => setOpening(true)}>
          Open
        </Button>
        <Button icon={Save} disabled={text === ""} onClick={() => save.mutate()}>
          Save
        </Button>
        <Button kind="primary" icon={Play} disabled={text === "" || run.isPending} onClick={() => run.mutate()}>
          Run
        </Button>
      </header>
      <Palette local={outline?.services ?? []} onAdded={choose} />
      <div className="stage">
        <div className="canvas">
          {view === "YAML" ? (
            <Source text={text} />
          ) : (
            outline && (
              <ReactFlowProvider>
                <Canvas
                  outline={outline}
                  fresh={!sketch.isPlaceholderData}
                  problems={problems}
                  job={job}
                  chosen={chosen}
                  onChoose={choose}
                />
                {outline.blocks.length === 0 && (
                  <Empty icon={Workflow} title="Drag services and data here">
                    Then join their ports, and run the flow.
                  </Empty>
                )}
              </ReactFlowProvider>
            )
          )}
          {(draft.refusal !== undefined || failed.error) && (
            <div className="toast">
              {draft.refusal ? (
                <Notice state="failed">
                  <b>Refused:</b> {draft.refusal}
                </Notice>
              ) : (
                <Failure error={failed.error} />
              )}
              <Button
                kind="quiet"
                icon={X}
                label="Dismiss"
                onClick={() => {
                  update({ refusal: undefined });
                  failed.reset();
                }}
              />
            </div>
          )}
        </div>
        <Failure error={sketch.error ?? check.error} />
        {text !== "" && <Problems problems={problems} notes={checked?.notes} onChoose={choose} />}
      </div>
      <aside className="inspector stack" aria-label="Settings">
        {outline && block ? (
          <Inspector key={block.name} flow={flow} outline={outline} block={block} onChoose={choose} />
        ) : (
          <>
            {job && <Run job={job} />}
            <FlowSettings flow={flow} />
            <Tick label="Reuse earlier results" checked={!rerun} onChange={() => setRerun(!rerun)} />
          </>
        )}
      </aside>
      {opening && <Open mayDiscard={mayDiscard} onClose={() => setOpening(false)} />}
    </div>
  );
}

function Source({ text }: { text: string }) {
  const typing = useRef(false);
  return (
    <textarea
      aria-label="The flow's YAML"
      spellCheck={false}
      wrap="off"
      value={text}
      onBlur={() => (typing.current = false)}
      onChange={({ target: { value } }) => {
        write(text.includes("\r\n") ? value.replaceAll("\n", "\r\n") : value, typing.current);
        typing.current = true;
      }}
    />
  );
}

function Problems({ problems, notes, onChoose }: { problems: FlowProblem[]; notes?: FlowProblem[]; onChoose: (name: string) => void }) {
  return (
    <section className="problems" aria-label="Problems">
      {problems.length > 0 ? (
        <b>{count(problems.length, "problem")}</b>
      ) : notes ? (
        <b className="row tone-good">
          <CircleCheck size={15} aria-hidden /> Ready to run
        </b>
      ) : (
        <span className="muted">Checking…</span>
      )}
      {[...problems, ...(notes ?? [])].map(({ step, line, message }, i) => (
        <p key={i}>
          {step && (
            <button className="link" onClick={() => onChoose(blockOf(step))}>
              {step}
            </button>
          )}{" "}
          {message} {line > 0 && <small>line {line}</small>}
        </p>
      ))}
    </section>
  );
}

function Run({ job }: { job: Job }) {
  const cancel = useAction(() => api.jobs.cancel({ job: job.id }));
  return (
    <section className="stack run" aria-label="Latest run">
      <div className="row between">
        <h2>Latest run</h2>
        <Badge state={job.state} />
      </div>
      <Progress of={job} />
      <div className="row between">
        <small>
          {whole(job.done)} of {count(job.tasks, "task")}, {took(job)}
        </small>
        <a href={`#/jobs/${job.id}`}>Tasks and logs</a>
      </div>
      {ended(job) ? (
        <Results job={job} />
      ) : (
        <Button kind="danger" icon={Ban} onClick={() => cancel.mutate()}>
          Cancel
        </Button>
      )}
    </section>
  );
}

function Open({ mayDiscard, onClose }: { mayDiscard: () => boolean; onClose: () => void }) {
  const { data, error } = usePoll(["folder"], () => api.desk.folder({}), false);
  const load = useAction(async (path: string) => {
    open(await api.desk.loadFlow({ path }));
    onClose();
  });
  return (
    <Dialog title="Open a flow" onClose={onClose}>
      <Failure error={error ?? load.error} />
      {data?.flows.length === 0 ? (
        <Empty icon={FolderOpen} title="No flows here">
          Run <code>peergrid ui</code> in the folder that has them. This one is {data.path}.
        </Empty>
      ) : (
        <Table
          rows={data?.flows ?? []}
          perPage={12}
          columns={[
            [
              `In ${data?.path ?? ""}`,
              (path) => (
                <button className="link" onClick={() => mayDiscard() && load.mutate(path)}>
                  {path}
                </button>
              ),
              "main",
            ],
          ]}
        />
      )}
    </Dialog>
  );
}
