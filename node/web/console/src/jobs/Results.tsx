import { useQuery } from "@tanstack/react-query";
import { dsvFormat } from "d3-dsv";
import { Download, FileText, Sheet } from "lucide-react";
import { useState } from "react";
import { api, useDownload } from "../api";
import { count, size, utf8 } from "../format";
import type { File, Job, Step } from "../gen/client/apiv1/api_pb";
import { Button, Dialog, Failure, Pager, Table, type Column } from "../ui";
import { ended } from "./Jobs";
import { useTaskPages } from "./Tasks";

interface Result {
  job: string;
  index: bigint;
  file: File;
  name: string;
}

const isImage = ({ name }: Result) => /\.(png|jpe?g|gif|webp|svg)$/i.test(name);
const isTable = ({ name }: Result) => /\.[ct]sv$/i.test(name);
const ticketFor = ({ job, index, file }: Result) => ({ job, index, what: { case: "path" as const, value: file.path } });
const keyOf = ({ job, index, file, name }: Result) => [job, String(index), name, file.hash.join()];

const maxSteps = 20;
const maxThumbnail = 8 << 20;
const maxShown = 256 << 10;

/** The files of a job, or of a flow's last steps. */
export function Results({ job }: { job: Job }) {
  if (job.steps.length === 0) return <Gallery job={job.id} of={job} />;
  const steps = job.steps.filter((step) => step.final);
  return (
    <>
      {steps.slice(0, maxSteps).map((step) => (
        <div key={step.name} className="stack tight">
          <h3>{step.name}</h3>
          <Gallery job={`${job.id}/${step.name}`} of={step} />
        </div>
      ))}
      {steps.length > maxSteps && <small>The download has the files of {count(steps.length - maxSteps, "more step")}.</small>}
    </>
  );
}

function Gallery({ job, of }: { job: string; of: Job | Step }) {
  const { rows, error, back, next } = useTaskPages(job, of, 10);
  const [open, setOpen] = useState<Result>();
  const results = rows?.flatMap(({ task, files }) => files.map((file) => ({ job, index: task?.index ?? 0n, file, name: utf8(file.path) })));
  const shown = results?.sort((a, b) => Number(isImage(b)) - Number(isImage(a))).slice(0, 200) ?? [];
  const more = (rows ?? []).reduce((n, row) => n + row.fileCount, 0) - shown.length;
  const tiles = (list: Result[]) =>
    list.length > 0 && (
      <div className="gallery">
        {list.map((result) => {
          const Icon = isTable(result) ? Sheet : FileText;
          return (
            <button key={`${result.index}/${result.name}`} onClick={() => setOpen(result)}>
              {isImage(result) && result.file.size < maxThumbnail ? <Picture result={result} /> : <Icon size={20} aria-hidden />}
              <span>
                {result.name}
                <small>
                  {of.tasks > 1 && `task ${result.index} · `}
                  {size(result.file.size)}
                </small>
              </span>
            </button>
          );
        })}
      </div>
    );
  return (
    <>
      <Failure error={error} />
      {results?.length === 0 && (
        <p className="muted">
          {!ended(of) ? "Files appear here as tasks end." : back || next ? "These tasks wrote no files." : "No files were written."}
        </p>
      )}
      {tiles(shown.filter(isImage))}
      {tiles(shown.filter((result) => !isImage(result)))}
      {more > 0 && <small>The download has {count(more, "more file")} of these tasks.</small>}
      {(back || next) && <Pager back={back} next={next} />}
      {open && <Viewer result={open} onClose={() => setOpen(undefined)} />}
    </>
  );
}

function Picture({ result }: { result: Result }) {
  const ticket = useQuery({
    queryKey: ["ticket", ...keyOf(result)],
    queryFn: () => api.desk.ticket(ticketFor(result)),
    staleTime: 300_000,
  });
  return <img src={ticket.data?.url} alt={result.name} />;
}

function Viewer({ result, onClose }: { result: Result; onClose: () => void }) {
  const download = useDownload();
  return (
    <Dialog wide title={result.name} onClose={onClose}>
      <div className="viewer" tabIndex={0}>
        {isImage(result) ? <Picture result={result} /> : <Text result={result} />}
      </div>
      <Failure error={download.error} />
      <div className="row end">
        <small>
          {size(result.file.size)}
          {!isImage(result) && result.file.size > maxShown && ", of which the start is shown"}
        </small>
        <Button icon={Download} onClick={() => download.mutate(ticketFor(result))}>
          Download
        </Button>
      </div>
    </Dialog>
  );
}

async function readStart({ job, index, file }: Result) {
  const abort = new AbortController();
  const decoder = new TextDecoder();
  let [text, bytes] = ["", 0];
  for await (const { data } of api.browse.readFile({ job, index, path: file.path }, { signal: abort.signal })) {
    text += decoder.decode(data, { stream: true });
    if ((bytes += data.length) >= maxShown) break;
  }
  abort.abort();
  return bytes < file.size ? text.slice(0, text.lastIndexOf("\n") + 1 || undefined) : text;
}

function Text({ result }: { result: Result }) {
  const { data: text, error } = useQuery({ queryKey: ["text", ...keyOf(result)], queryFn: () => readStart(result), staleTime: Infinity });
  if (text === undefined) return <Failure error={error} />;
  if (text.includes("\0")) return <p className="muted">This is not text. Download it to open it.</p>;
  if (!isTable(result)) return <pre>{text}</pre>;

  // The separator is the one that gives the first rows the most cells. Rows of one cell above the header are a title.
  const cells = (separator: string) => dsvFormat(separator).parseRows(text.slice(0, 4096)).flat().length;
  const separator = ["\t", ";", ","].reduce((best, next) => (cells(next) > cells(best) ? next : best));
  const all = dsvFormat(separator)
    .parseRows(text)
    .filter((row) => row.some(Boolean));
  const start = Math.max(
    all.findIndex((row) => row.length > 1),
    0,
  );
  const [header = [], ...rows] = all.slice(start);
  const columns = Array.from(
    {
      length: Math.min(
        all.reduce((most, row) => Math.max(most, row.length), 0),
        200,
      ),
    },
    (_, i): Column<string[]> => {
      const numbers = rows.slice(0, 50).every((row) => !isNaN(Number(row[i] ?? "")));
      return [header[i] ?? "", (row) => row[i], numbers ? "number" : undefined];
    },
  );
  return (
    <>
      {start > 0 && <pre className="muted">{all.slice(0, start).join("\n")}</pre>}
      <Table rows={rows} columns={columns} perPage={100} />
    </>
  );
}
