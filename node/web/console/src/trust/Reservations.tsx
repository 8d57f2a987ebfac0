import { timestampFromDate } from "@bufbuild/protobuf/wkt";
import { CalendarClock, Plus } from "lucide-react";
import { useState } from "react";
import { api, useAction, usePoll } from "../api";
import { size, when } from "../format";
import { Badge, Button, Card, Dialog, Empty, Failure, Field, Form, Table, textOf } from "../ui";

export function Reservations() {
  const { data, error } = usePoll(["reservations"], () => api.reservations.reservations({}), 3000);
  const cancel = useAction((id: string) => api.reservations.cancelReservation({ id }));
  const [booking, setBooking] = useState(false);
  return (
    <Card
      title="Reservations"
      flush
      actions={
        <Button icon={Plus} onClick={() => setBooking(true)}>
          Reserve
        </Button>
      }
    >
      <Failure error={error ?? cancel.error} />
      {data?.reservations.length === 0 ? (
        <Empty icon={CalendarClock} title="No reservations">
          A reservation sets cores aside on a worker, for your jobs.
        </Empty>
      ) : (
        <Table
          rows={data?.reservations ?? []}
          columns={[
            ["Id", (r) => <code>{r.id}</code>],
            ["State", (r) => <Badge state={r.state} />],
            ["Node", (r) => r.node],
            ["Cores", (r) => r.cpus, "number"],
            ["Memory", (r) => r.memory > 0 && size(r.memory), "number minor"],
            ["From", (r) => when(r.from), "minor"],
            ["Until", (r) => when(r.until), "minor"],
            ["", (r) => r.notice, "main muted minor"],
            [
              "",
              (r) => (
                <button className="link" onClick={() => cancel.mutate(r.id)}>
                  Cancel
                </button>
              ),
              "number",
            ],
          ]}
        />
      )}
      {booking && <Book onClose={() => setBooking(false)} />}
    </Card>
  );
}

function Book({ onClose }: { onClose: () => void }) {
  const book = useAction(async (form: FormData) => {
    const given = (name: string) => textOf(form, name) || undefined;
    const from = given("from");
    await api.reservations.reserve({
      limits: JSON.stringify({ cpus: Number(given("cpus")), memory: Number(given("memory") ?? 0) * 2 ** 30, require: given("require") }),
      from: from === undefined ? undefined : timestampFromDate(new Date(from)),
      length: { seconds: BigInt(Math.round(Number(given("hours")) * 3600)) },
    });
    onClose();
  });
  return (
    <Dialog title="Reserve" onClose={onClose}>
      <Form onSubmit={book.mutate}>
        <div className="fields">
          <Field label="Cores">
            <input name="cpus" type="number" min={1} defaultValue={1} required />
          </Field>
          <Field label="Memory, in GiB">
            <input name="memory" type="number" min={0} step={0.25} placeholder="none set aside" />
          </Field>
          <Field label="From" hint="Now, if left empty">
            <input name="from" type="datetime-local" />
          </Field>
          <Field label="Hours">
            <input name="hours" type="number" min={0} step="any" defaultValue={1} required />
          </Field>
        </div>
        <Field label="Only on nodes where">
          <input name="require" className="mono" placeholder="gpus >= 1" />
        </Field>
        <Failure error={book.error} />
        <div className="row end">
          <Button type="submit" kind="primary" disabled={book.isPending}>
            Book
          </Button>
        </div>
      </Form>
    </Dialog>
  );
}
