import { Play } from "lucide-react";
import { useState } from "react";
import { upload, useAction } from "../api";
import { Button, Dialog, Failure, Field, Form, Tick } from "../ui";

/** What a job can have a task for, by its key in a job file. */
const kinds = {
  "": "Just one",
  array: "One for each number in a range",
  each_file: "One for each file",
  each_row: "One for each row of a CSV table",
  each_line: "One for each line of a file",
};

export function Submit({ onClose }: { onClose: () => void }) {
  const [kind, setKind] = useState("");
  const submit = useAction(async (form: FormData) => {
    location.hash = `#/jobs/${await upload("submit", form)}`;
  });
  return (
    <Dialog title="New job" onClose={onClose}>
      <Form onSubmit={submit.mutate}>
        <Field
          label="Command"
          hint="A shell script. {} is the task's item, and {NAME} a column of the table. Files that it writes come back."
        >
          <textarea name="shell" required rows={3} spellCheck={false} placeholder="python3 fit.py --seed {} > result.csv" />
        </Field>
        <div className="fields">
          <Field label="Tasks">
            <select value={kind} onChange={(e) => setKind(e.target.value)}>
              {Object.entries(kinds).map(([key, title]) => (
                <option key={key} value={key}>
                  {title}
                </option>
              ))}
            </select>
          </Field>
          {kind === "array" && (
            <Field label="Range">
              <input name="array" required placeholder="1-100" />
            </Field>
          )}
          {kind.startsWith("each") && (
            <Field label="Items">
              <input key={kind} name={kind} type="file" required multiple={kind === "each_file"} />
            </Field>
          )}
        </div>
        <div className="fields">
          <Field label="Files for every task">
            <input name="input" type="file" multiple />
          </Field>
          <Field label="Name">
            <input name="name" placeholder="optional" />
          </Field>
        </div>
        <details>
          <summary>Needs and limits</summary>
          <div className="fields">
            <Field label="Cores">
              <input name="cpus" type="number" min={1} placeholder="1" />
            </Field>
            <Field label="Memory">
              <input name="memory" placeholder="such as 8G" />
            </Field>
            <Field label="Timeout">
              <input name="timeout" placeholder="such as 2h" />
            </Field>
            <Field label="Retries">
              <input name="retries" type="number" min={0} placeholder="0" />
            </Field>
            <Field label="Only on nodes where">
              <input name="require" className="mono" placeholder="gpus >= 1" />
            </Field>
            <Field label="Container image">
              <input name="image" />
            </Field>
            <Field label="Service">
              <select name="qos">
                <option value="">best-effort</option>
                <option>controlled</option>
                <option>guaranteed</option>
              </select>
            </Field>
            <Field label="Estimate for one task">
              <input name="estimate" placeholder="such as 5m" />
            </Field>
            <Field label="Deadline">
              <input name="deadline" placeholder="such as 3h" />
            </Field>
            <Field label="Budget, in credits">
              <input name="budget" type="number" min={0} step="any" />
            </Field>
            <Field label="Keeper">
              <input name="keeper" placeholder="this node" />
            </Field>
            <Tick name="allow_guests" value="true" label="Guests may run it" />
          </div>
        </details>
        <Failure error={submit.error} />
        <div className="row end">
          <Button type="submit" kind="primary" icon={Play} disabled={submit.isPending}>
            {submit.isPending ? "Sending…" : "Submit"}
          </Button>
        </div>
      </Form>
    </Dialog>
  );
}
