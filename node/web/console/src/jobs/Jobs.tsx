import { ListChecks, Plus } from "lucide-react";
import { useState } from "react";
import { api, usePoll } from "../api";
import { duration, epoch, whole, when } from "../format";
import type { Job, Step } from "../gen/client/apiv1/api_pb";
import { Badge, Bar, Button, Card, Choice, Empty, Failure, Page, Table } from "../ui";
import { Submit } from "./Submit";

export const ended = ({ state }: { state: string }) => ["done", "failed", "cancelled"].includes(state);

export const took = (job: Job) => duration(epoch(job.finished) - epoch(job.submitted));

export function Progress({ of: { done, failed, running, tasks } }: { of: Job | Step }) {
  return (
    <Bar parts={{ done, failed, running }} total={tasks} label={`${done} done, ${failed} failed and ${running} running, of ${tasks}`} />
  );
}

export function Jobs() {
  const { data, error } = usePoll(["jobs"], () => api.jobs.jobs({}), 1500);
  const [submitting, setSubmitting] = useState(false);
  const [show, setShow] = useState<"All" | "Active" | "Failed">("All");
  const jobs = data?.jobs.filter((j) => ({ All: true, Active: !ended(j), Failed: j.state === "failed" })[show]).reverse();
  return (
    <Page
      title="Jobs"
      about="The work that this node has submitted."
      actions={
        <Button kind="primary" icon={Plus} onClick={() => setSubmitting(true)}>
          New job
        </Button>
      }
    >
      <Failure error={error} />
      <Card
        title="Newest first"
        flush
        actions={<Choice label="Show" options={["All", "Active", "Failed"]} value={show} onChange={setShow} />}
      >
        {jobs?.length === 0 ? (
          <Empty icon={ListChecks} title={show === "All" ? "No jobs yet" : `No ${show.toLowerCase()} jobs`}>
            Start one with New job, in the <a href="#/flows">flow editor</a>, or with <code>peergrid run</code>.
          </Empty>
        ) : (
          <Table
            rows={jobs ?? []}
            perPage={50}
            columns={[
              [
                "Job",
                (j) => (
                  <>
                    <a href={`#/jobs/${j.id}`}>{j.name || j.id}</a>
                    <small className="mono">{j.command}</small>
                  </>
                ),
                "main",
              ],
              ["State", (j) => <Badge state={j.state} />],
              ["Progress", (j) => <Progress of={j} />, "minor"],
              ["Done", (j) => `${whole(j.done)} / ${whole(j.tasks)}`, "number"],
              ["Time", (j) => (j.remaining === undefined || ended(j) ? took(j) : `${duration(j.remaining)} left`), "number minor"],
              ["Submitted", (j) => when(j.submitted), "number minor"],
            ]}
          />
        )}
      </Card>
      {submitting && <Submit onClose={() => setSubmitting(false)} />}
    </Page>
  );
}
