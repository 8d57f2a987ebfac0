import { ChevronLeft, ChevronRight, TriangleAlert, X, type LucideIcon } from "lucide-react";
import { useEffect, useId, useRef, useState, type ComponentProps, type ReactNode } from "react";
import { messageOf } from "./api";
import { whole } from "./format";

const tones: Record<string, string> = Object.fromEntries(
  Object.entries({
    good: "done ready available ok valid active pinned proven lending settled signed",
    live: "running busy booked",
    warn: "paused drained warning overloaded seeking alone unreachable accused unproven lost",
    bad: "failed revoked blocked caught breached",
  }).flatMap(([tone, states]) => states.split(" ").map((state) => [state, tone])),
);

/** The class that gives a state its colour. */
export const tone = (state: string) => `tone-${Object.hasOwn(tones, state) ? tones[state] : "plain"}`;

export const Badge = ({ state }: { state: string }) => <span className={`badge ${tone(state)}`}>{state}</span>;

export function Page(props: { title: ReactNode; about?: ReactNode; actions?: ReactNode; children?: ReactNode }) {
  return (
    <div className="page">
      <header>
        <div>
          <h1>{props.title}</h1>
          {props.about && <p className="muted">{props.about}</p>}
        </div>
        <div className="row">{props.actions}</div>
      </header>
      {props.children}
    </div>
  );
}

export function Card(props: { title: ReactNode; actions?: ReactNode; flush?: boolean; children: ReactNode }) {
  const id = useId();
  return (
    <section className="card" aria-labelledby={id}>
      <header>
        <h2 id={id}>{props.title}</h2>
        <div className="row">{props.actions}</div>
      </header>
      <div className={props.flush ? "flush" : "body stack"}>{props.children}</div>
    </section>
  );
}

export function Stat({ label, value, note, share }: { label: string; value: ReactNode; note?: ReactNode; share?: number }) {
  return (
    <div className="card stat">
      <span className="muted">{label}</span>
      <b>{value}</b>
      {share === undefined ? <small>{note}</small> : <Bar parts={{ running: share }} total={1} label={label} />}
    </div>
  );
}

/** A bar with a part for each state. */
export function Bar({ parts, total, label }: { parts: Record<string, number>; total: number; label: string }) {
  return (
    <div className="bar" role="img" aria-label={label} title={label}>
      {Object.entries(parts).map(([state, n]) => (
        <i key={state} className={tone(state)} style={{ width: `${(100 * n) / (total || 1)}%`, minWidth: n > 0 ? 3 : 0 }} />
      ))}
    </div>
  );
}

export function Button({ icon: Icon, kind, label, children, ...rest }: ComponentProps<"button"> & ButtonLook) {
  return (
    <button type="button" className={`button ${kind ?? ""}`} aria-label={label} title={label} {...rest}>
      {Icon && <Icon size={15} aria-hidden />}
      {children}
    </button>
  );
}

interface ButtonLook {
  icon?: LucideIcon;
  kind?: "primary" | "danger" | "quiet";
  label?: string;
}

export function Field({ label, hint, children }: { label: string; hint?: ReactNode; children: ReactNode }) {
  return (
    <div className="field">
      <label>
        <span>{label}</span>
        {children}
      </label>
      {hint && <small>{hint}</small>}
    </div>
  );
}

export function Tick({ label, ...rest }: ComponentProps<"input"> & { label: string }) {
  return (
    <label className="tick">
      <input type="checkbox" {...rest} />
      {label}
    </label>
  );
}

export function Form({ onSubmit, children }: { onSubmit: (data: FormData) => void; children: ReactNode }) {
  return (
    <form
      className="stack"
      onSubmit={(event) => {
        event.preventDefault();
        onSubmit(new FormData(event.currentTarget));
      }}
    >
      {children}
    </form>
  );
}

export function textOf(data: FormData, name: string) {
  const value = data.get(name);
  return typeof value === "string" ? value.trim() : "";
}

export function Choice<T extends string>(props: { label: string; options: readonly T[]; value: T; onChange: (value: T) => void }) {
  return (
    <div className="choice" role="group" aria-label={props.label}>
      {props.options.map((option) => (
        <button key={option} type="button" aria-pressed={option === props.value} onClick={() => props.onChange(option)}>
          {option}
        </button>
      ))}
    </div>
  );
}

export function Empty({ icon: Icon, title, children }: { icon: LucideIcon; title: string; children?: ReactNode }) {
  return (
    <div className="empty">
      <Icon size={22} aria-hidden />
      <b>{title}</b>
      <p className="muted">{children}</p>
    </div>
  );
}

export function Notice({ state = "warning", children }: { state?: string; children: ReactNode }) {
  return (
    <div className={`notice ${tone(state)}`} role={state === "failed" ? "alert" : "status"}>
      <TriangleAlert size={15} aria-hidden />
      <div>{children}</div>
    </div>
  );
}

export const Failure = ({ error }: { error: unknown }) => (error ? <Notice state="failed">{messageOf(error)}</Notice> : null);

/** Names and values. Those without a value are left out. */
export function Facts({ of }: { of: [string, ReactNode][] }) {
  const given = of.filter(([, value]) => Boolean(value));
  return (
    <dl className="facts">
      {given.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function Dialog(props: { title: string; wide?: boolean; onClose: () => void; children: ReactNode }) {
  const ref = useRef<HTMLDialogElement>(null);
  useEffect(() => {
    const opener = document.activeElement as HTMLElement | null;
    ref.current?.showModal();
    ref.current?.querySelector<HTMLElement>("input, textarea, select")?.focus();
    return () => opener?.focus();
  }, []);
  return (
    <dialog ref={ref} className={props.wide ? "wide" : ""} aria-label={props.title} onClose={props.onClose}>
      <Card title={props.title} actions={<Button kind="quiet" icon={X} label="Close" onClick={props.onClose} />}>
        {props.children}
      </Card>
    </dialog>
  );
}

/** A column of a table. One of numbers is aligned to the right, and a minor one is left out on a narrow screen. */
export type Column<T> = [title: string, cell: (row: T) => ReactNode, look?: string];

export function Table<T>(props: { rows: readonly T[]; columns: Column<T>[]; chosen?: (row: T) => boolean; perPage?: number }) {
  const { rows, columns, perPage = Infinity } = props;
  const [wanted, setFrom] = useState(0);
  const from = wanted < rows.length ? wanted : 0;
  const to = Math.min(from + perPage, rows.length);
  return (
    <>
      <div className="scroll">
        <table>
          <thead>
            <tr>
              {columns.map(([title, , look], i) => (
                <th key={i} className={look}>
                  {title}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.slice(from, to).map((row, r) => (
              <tr key={(row as { id?: string }).id ?? r} className={props.chosen?.(row) ? "chosen" : undefined}>
                {columns.map(([, cell, look], i) => (
                  <td key={i} className={look}>
                    {cell(row)}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {rows.length > perPage && (
        <Pager back={from > 0 && (() => setFrom(from - perPage))} next={to < rows.length && (() => setFrom(to))}>
          {whole(from + 1)}–{whole(to)} of {whole(rows.length)}
        </Pager>
      )}
    </>
  );
}

export function Pager({ back, next, children }: { back: false | (() => void); next: false | (() => void); children?: ReactNode }) {
  return (
    <div className="pager row muted">
      {children}
      <Button icon={ChevronLeft} label="Previous page" disabled={!back} onClick={back || undefined} />
      <Button icon={ChevronRight} label="Next page" disabled={!next} onClick={next || undefined} />
    </div>
  );
}

/** Follows a value once it has stopped changing. */
export function useSettled<T>(value: T, milliseconds: number) {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), milliseconds);
    return () => clearTimeout(timer);
  }, [value, milliseconds]);
  return settled;
}

/** Gives an element's width, for a chart that is drawn in pixels. */
export function useWidth() {
  const [width, setWidth] = useState(600);
  const ref = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const observer = new ResizeObserver(([entry]) => entry && setWidth(entry.contentRect.width));
    if (ref.current) observer.observe(ref.current);
    return () => observer.disconnect();
  }, []);
  return [ref, width] as const;
}
