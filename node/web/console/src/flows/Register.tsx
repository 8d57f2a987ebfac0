import { useState } from "react";
import { stringify } from "yaml";
import { upload, useAction } from "../api";
import { Button, Choice, Dialog, Failure, Field, Form, textOf } from "../ui";

/** Reads lines of NAME: WORDS. */
function table<T>(form: FormData, field: string, value: (words: string) => T) {
  const lines = textOf(form, field)
    .split(/\r?\n/)
    .filter((line) => line.trim());
  const pairs = lines
    .map((line) => /^([^:]*):?(.*)/.exec(line) ?? [])
    .map(([, name = "", rest = ""]) => [name.trim(), value(rest.trim())] as const);
  return pairs.length > 0 ? Object.fromEntries(pairs) : undefined;
}

function definition(form: FormData) {
  const service = {
    service: textOf(form, "name"),
    version: textOf(form, "version"),
    description: textOf(form, "description"),
    params: table(form, "params", (words) => words || null),
    in: table(form, "in", (type) => type || null),
    out: table(form, "out", (words) => ({ path: words.split(/\s+/)[0], type: words.split(/\s+/)[1] })),
    inputs: form.getAll("file").flatMap((file) => (typeof file !== "string" && file.name) || []),
    shell: textOf(form, "shell"),
  };
  return new File([stringify(service)], `${service.service}.service.yaml`);
}

export function Register({ onClose }: { onClose: () => void }) {
  const [kind, setKind] = useState<"Service" | "Data set">("Service");
  const register = useAction(async (form: FormData) => {
    await upload("publish", kind === "Service" ? [["definition", definition(form)], ...form] : form);
    onClose();
  });
  const lines = { rows: 2, spellCheck: false };
  return (
    <Dialog title="Register for everyone in the network" onClose={onClose}>
      <Choice label="Kind" options={["Service", "Data set"]} value={kind} onChange={setKind} />
      <Form onSubmit={register.mutate}>
        <div className="fields">
          <Field label="Name">
            <input name="name" required />
          </Field>
          <Field label="Version">
            <input name="version" required defaultValue="1" />
          </Field>
        </div>
        <Field label="Description">
          <input name="description" />
        </Field>
        {kind === "Service" && (
          <>
            <Field label="Command" hint="A shell script. {NAME} stands for a port's files or a parameter.">
              <textarea name="shell" required {...lines} placeholder="python3 smooth.py {width} {series} > {smoothed}" />
            </Field>
            <div className="fields">
              <Field label="Inputs" hint="NAME: TYPE, one a line">
                <textarea name="in" {...lines} placeholder="series: table" />
              </Field>
              <Field label="Outputs" hint="NAME: PATH TYPE">
                <textarea name="out" {...lines} placeholder="smoothed: out.csv table" />
              </Field>
            </div>
          </>
        )}
        <div className="fields">
          {kind === "Service" ? (
            <Field label="Parameters" hint="NAME: DEFAULT">
              <textarea name="params" {...lines} placeholder="width: 5" />
            </Field>
          ) : (
            <Field label="Type" hint="Only inputs of this type will take it">
              <input name="type" placeholder="any" />
            </Field>
          )}
          <Field label="Files">
            <input name="file" type="file" multiple required={kind !== "Service"} />
          </Field>
        </div>
        <Failure error={register.error} />
        <div className="row end">
          <Button type="submit" kind="primary" disabled={register.isPending}>
            Register
          </Button>
        </div>
      </Form>
    </Dialog>
  );
}
