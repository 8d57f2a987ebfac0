import { useQuery } from "@tanstack/react-query";
import { Ban, Download, RotateCw } from "lucide-react";
import { useState } from "react";
import { api, useAction, useDownload, usePoll } from "../api";
import { count, duration, percent, whole, when } from "../format";
import type { Job } from "../gen/client/apiv1/api_pb";
import { Badge, Bar, Button, Card, Failure, Notice, Page, Stat, Table } from "../ui";
import { ended, Progress, took } from "./Jobs";
import { Results } from "./Results";
import { Tasks } from "./Tasks";
import { Timeline } from "./Timeline";

export function useJob(id: string | undefined) {
  return useQuery({
    queryKey: ["job", id],
    queryFn: () => api.jobs.getJob({ job: id }),
    enabled: id !== undefined,
    refetchInterval: ({ state }) => (state.data && ended(state.data) ? 5000 : 400),
  });
}

export function JobPage({ id }: { id: string }) {
  const { data: job, error } = useJob(id);
  const cancel = useAction(() => api.jobs.cancel({ job: id }));
  const retry = useAction(() => api.jobs.retry({ job: id }));
  const download = useDownload();
  const [picked, pick] = useState<string>();
  if (!job)
    return (
      <Page title="Job">
        <Failure error={error} />
      </Page>
    );

  const step = job.steps.find((s) => s.name === picked) ?? job.steps.find((s) => s.failed > 0) ?? job.steps[0];
  const taskRef = step ? `${job.id}/${step.name}` : job.id;
  return (
    <Page
      title={
        <>
          <a href="#/jobs" className="crumb">
            Jobs
          </a>
          {job.name || job.id} <Badge state={job.state} />
        </>
      }
      about={<span className="mono">{job.command}</span>}
      actions={
        <>
          {!ended(job) && (
            <Button kind="danger" icon={Ban} disabled={cancel.isPending} onClick={() => cancel.mutate()}>
              Cancel
            </Button>
          )}
          {ended(job) && job.state !== "done" && (
            <Button kind="primary" icon={RotateCw} onClick={() => retry.mutate()}>
              Retry
            </Button>
          )}
          <Button icon={Download} onClick={() => download.mutate({ job: job.id, what: { case: "results", value: true } })}>
            Results
          </Button>
          <Button icon={Download} onClick={() => download.mutate({ job: job.id, what: { case: "tasks", value: true } })}>
            Tasks as CSV
          </Button>
        </>
      }
    >
      <Failure error={error ?? cancel.error ?? retry.error ?? download.error} />
      {job.notices.slice(-5).map((notice, i) => (
        <Notice key={i}>{notice}</Notice>
      ))}
      <div className="stats">
        <div className="card stat">
          <span className="muted">Done</span>
          <b>
            {whole(job.done)} <small>of {whole(job.tasks)}</small>
          </b>
          <Progress of={job} />
        </div>
        <Stat label="Running" value={whole(job.running)} note={`${whole(job.waiting)} waiting`} />
        <Stat
          label="Failed"
          value={whole(job.failed)}
          note={job.reused ? `${whole(job.reused)} reused` : `${whole(job.cancelled)} cancelled`}
        />
        {ended(job) ? (
          <Stat label="Took" value={took(job)} note={`from ${when(job.submitted)}`} />
        ) : (
          <Stat label="Time left" value={job.remaining === undefined ? "–" : duration(job.remaining)} note={`${took(job)} so far`} />
        )}
      </div>
      {job.waiting > 0 && <Why job={job} />}
      {step && (
        <Card title="Steps" flush>
          <Table
            rows={job.steps}
            perPage={15}
            chosen={(s) => s === step}
            columns={[
              [
                "Step",
                (s) => (
                  <button className="link" onClick={() => pick(s.name)}>
                    {s.name}
                  </button>
                ),
              ],
              ["State", (s) => <Badge state={s.state} />],
              ["Progress", (s) => <Progress of={s} />, "minor"],
              ["Done", (s) => `${whole(s.done)} / ${whole(s.tasks)}`, "number"],
              [
                "",
                (s) => s.reason || (s.reused > 0 ? `${whole(s.reused)} reused` : <span className="mono">{s.command}</span>),
                "main muted minor",
              ],
            ]}
          />
        </Card>
      )}
      <Timeline job={job} />
      <Card title="Results">
        <Results job={job} />
      </Card>
      <Tasks key={taskRef} job={taskRef} title={step ? `Tasks of ${step.name}` : "Tasks"} of={step ?? job} />
    </Page>
  );
}

function Why({ job }: { job: Job }) {
  const why = usePoll(["why", job.id], () => api.jobs.why({ job: job.id }), 5000).data;
  if (!why) return null;
  const remarks = [why.change, ...why.refusals.map((r) => `${count(r.count, "node")}: ${r.reason}`), ...why.setbacks].filter(Boolean);
  const stuck = why.matches === 0 || job.running === 0;
  return (
    <Card title="Why tasks wait">
      {why.matches === 0 ? (
        <Notice>{why.summary}</Notice>
      ) : (
        <p>
          {why.matches} of {count(why.nodes, "node")} can run them. They start as cores come free
          {job.steps.length > 0 && " and earlier steps end"}.
        </p>
      )}
      {remarks.map((remark, i) => (
        <p key={i} className="muted">
          {remark}
        </p>
      ))}
      {stuck && why.clauses.length > 0 && (
        <Table
          rows={why.clauses}
          columns={[
            ["Need", (c) => <code>{c.text}</code>],
            ["", (c) => <Bar parts={{ done: c.passed }} total={why.nodes} label={percent(c.passed / why.nodes)} />, "minor"],
            ["Nodes", (c) => `${c.passed} of ${why.nodes}`, "number"],
            ["Nearest offer", (c) => c.nearest, "main"],
          ]}
        />
      )}
    </Card>
  );
}
