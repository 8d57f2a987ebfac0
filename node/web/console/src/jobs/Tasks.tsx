import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Inbox } from "lucide-react";
import { useEffect, useRef, useState } from "react";
import { api } from "../api";
import { count, duration, size } from "../format";
import type { Job, Step, Task } from "../gen/client/apiv1/api_pb";
import { Badge, Card, Choice, Empty, Failure, Form, Notice, Pager, Table, textOf } from "../ui";
import { ended } from "./Jobs";

/** Pages through the tasks of a job or step. */
export function useTaskPages(job: string, of: Job | Step, limit: number, state = "") {
  const [starts, setStarts] = useState([0]);
  const from = starts.at(-1);
  const { data, error } = useQuery({
    queryKey: ["tasks", job, state, from, limit, of.state],
    queryFn: () => api.browse.taskPage({ job, from, limit, state }),
    refetchInterval: ended(of) ? false : 1000,
    placeholderData: keepPreviousData,
    enabled: of.tasks > 0,
  });
  return {
    rows: of.tasks > 0 ? data?.rows : [],
    error,
    jump: (position: number) => setStarts(position > 0 ? [0, position] : [0]),
    back: starts.length > 1 && (() => setStarts(starts.slice(0, -1))),
    next: !!data?.next && (() => setStarts([...starts, data.next])),
  };
}

export function Tasks({ job, of, title }: { job: string; of: Job | Step; title: string }) {
  const [show, setShow] = useState<"All" | "Running" | "Failed">(of.state === "failed" && of.failed > 0 ? "Failed" : "All");
  const { rows, error, jump, back, next } = useTaskPages(job, of, 10, show === "All" ? "" : show.toLowerCase());
  const tasks = rows?.flatMap((row) => row.task ?? []) ?? [];
  const [picked, pick] = useState<Task>();
  const task = picked ? (tasks.find((t) => t.index === picked.index) ?? picked) : tasks[0];
  return (
    <div className="halves">
      <Card
        title={title}
        flush
        actions={
          <Choice
            label="Show"
            options={["All", "Running", "Failed"]}
            value={show}
            onChange={(value) => {
              setShow(value);
              jump(0);
            }}
          />
        }
      >
        <Failure error={error} />
        {rows?.length === 0 ? (
          <Empty icon={Inbox} title={show === "All" ? "Its tasks are not known yet" : `No ${show.toLowerCase()} tasks`} />
        ) : (
          <Table
            rows={tasks}
            chosen={(t) => t.index === task?.index}
            columns={[
              [
                "Task",
                (t) => (
                  <button className="link" aria-label={`Task ${t.index}`} onClick={() => pick(t)}>
                    {t.item || String(t.index)}
                  </button>
                ),
                "main",
              ],
              ["State", (t) => <Badge state={t.state} />],
              ["Node", (t) => t.node],
              ["Time", (t) => t.started && duration(t.seconds), "number"],
              ["Memory", (t) => t.peakMemory > 0 && size(t.peakMemory), "number minor"],
            ]}
          />
        )}
        {(back || next) && (
          <Pager back={back} next={next}>
            <Form onSubmit={(form) => jump(Number(textOf(form, "row")) - 1)}>
              <input name="row" type="number" min={1} max={of.tasks} required aria-label="Go to row" placeholder="Go to row" />
            </Form>
          </Pager>
        )}
      </Card>
      <Card
        title={task ? `Log of task ${task.index}` : "Log"}
        actions={task && task.attempts > 1 && <small>{count(task.attempts, "attempt")}</small>}
      >
        {task?.reason && <Notice state="failed">{task.reason}</Notice>}
        {task && (
          <Log key={`${task.index} ${task.attempts} ${task.state === "cancelled"}`} job={job} index={task.index} over={ended(task)} />
        )}
      </Card>
    </div>
  );
}

/** A log keeps its last so many characters. */
const kept = 200_000;

interface Piece {
  stream: "stdout" | "stderr";
  text: string;
}

function Log({ job, index, over }: { job: string; index: bigint; over: boolean }) {
  const [{ pieces, cut }, setLog] = useState({ pieces: [] as Piece[], cut: false });
  const [error, setError] = useState<unknown>();
  const box = useRef<HTMLPreElement>(null);
  const following = useRef(true);
  useEffect(() => {
    const abort = new AbortController();
    const decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() };
    async function follow() {
      let [pieces, length, cut] = [[] as Piece[], 0, false];
      for await (const batch of api.jobs.results({ job, index, follow: true, logs: true }, { signal: abort.signal })) {
        for (const { part } of batch.parts) {
          if (part.case === "restarted") [pieces, length, cut] = [[], 0, false];
          if (part.case !== "stdout" && part.case !== "stderr") continue;
          const text = decoders[part.case].decode(part.value, { stream: true });
          pieces.push({ stream: part.case, text });
          for (length += text.length; length > kept && pieces.length > 1; cut = true) length -= pieces.shift()?.text.length ?? 0;
        }
        setLog({ pieces: [...pieces], cut });
      }
    }
    follow().catch((error: unknown) => abort.signal.aborted || setError(error));
    return () => abort.abort();
  }, [job, index]);
  useEffect(() => {
    if (following.current) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [pieces]);
  return (
    <>
      <Failure error={error} />
      <pre
        ref={box}
        className="log"
        role="log"
        tabIndex={0}
        onScroll={({ currentTarget: e }) => (following.current = e.scrollTop + e.clientHeight > e.scrollHeight - 20)}
      >
        {cut && <i>{"The start is left out here. Results has all of it.\n"}</i>}
        {pieces.map(({ stream, text }, i) => (
          <span key={i} className={stream}>
            {text}
          </span>
        ))}
        {pieces.length === 0 && <i>{over ? "It printed nothing." : "Nothing has been printed yet."}</i>}
      </pre>
    </>
  );
}
