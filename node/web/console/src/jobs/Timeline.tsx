import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { scaleLinear } from "d3-scale";
import { ChartGantt } from "lucide-react";
import { memo } from "react";
import { api } from "../api";
import { byName, clip, duration, epoch, whole } from "../format";
import type { Job, Task } from "../gen/client/apiv1/api_pb";
import { Card, Empty, tone, useWidth } from "../ui";
import { ended } from "./Jobs";

export function Timeline({ job }: { job: Job }) {
  const sample = useQuery({
    queryKey: ["timeline", job.id, job.state],
    queryFn: () => api.browse.timeline({ job: job.id }),
    refetchInterval: ended(job) ? false : 2000,
    placeholderData: keepPreviousData,
  }).data;
  const [ref, width] = useWidth();
  return (
    <Card title="Timeline by worker" actions={sample && sample.stride > 1 && <small>One task in {whole(sample.stride)} is shown</small>}>
      <div ref={ref} className="timeline">
        {sample?.tasks.some(ran) ? (
          <Chart tasks={sample.tasks} width={width} />
        ) : (
          sample && <Empty icon={ChartGantt} title={job.reused > 0 ? "Every result so far was reused" : "No task has started"} />
        )}
      </div>
    </Card>
  );
}

const ran = (task: Task) => task.started !== undefined && !task.reused;

/** Gives each worker's tasks lanes in which none overlap. */
function byWorker(tasks: Task[]) {
  const workers = new Map<string, { free: number[]; bars: { task: Task; lane: number }[] }>();
  for (const task of tasks) {
    const worker = workers.get(task.node) ?? { free: [], bars: [] };
    const start = epoch(task.started);
    const found = worker.free.findIndex((time) => time <= start + 0.002);
    const lane = found < 0 ? worker.free.length : found;
    worker.free[lane] = start + task.seconds;
    worker.bars.push({ task, lane });
    workers.set(task.node, worker);
  }
  return [...workers].sort(([a], [b]) => byName(a, b));
}

const Chart = memo(function Chart({ tasks, width }: { tasks: Task[]; width: number }) {
  const started = tasks.filter(ran).sort((a, b) => epoch(a.started) - epoch(b.started));
  const origin = epoch(started[0]?.started);
  const end = started.reduce((last, t) => Math.max(last, epoch(t.started) - origin + t.seconds), 0.01);
  const x = scaleLinear([0, end], [96, width - 24]);
  let height = 22;
  const rows = byWorker(started).map(([name, { free, bars }]) => {
    const step = Math.min(16, 44 / free.length);
    const [top, room] = [height, free.length * step];
    height += room + 8;
    return (
      <g key={name} transform={`translate(0 ${top})`}>
        <text y={room / 2 + 3}>{clip(name, 13)}</text>
        {bars.map(({ task, lane }) => (
          <rect
            key={`${task.step} ${task.index}`}
            className={tone(task.state)}
            x={x(epoch(task.started) - origin)}
            y={lane * step}
            width={Math.max(x(task.seconds) - x(0) - 1, 1.5)}
            height={step * 0.85}
            rx={2}
          >
            <title>{`${task.step} ${task.index}: ${task.state}, ${duration(task.seconds)}`}</title>
          </rect>
        ))}
      </g>
    );
  });
  return (
    <svg className="chart" width={width} height={height} role="img" aria-label={`Tasks on ${rows.length} workers over ${duration(end)}`}>
      {x.ticks(width / 130).map((tick) => (
        <g key={tick} transform={`translate(${x(tick)})`}>
          <line y1={17} y2={height} />
          <text y={11} textAnchor="middle">
            {duration(tick)}
          </text>
        </g>
      ))}
      {rows}
    </svg>
  );
});
