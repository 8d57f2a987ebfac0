import { ListChecks, LogOut, Monitor, ShieldCheck, SunMoon, Waypoints, Workflow, Wrench } from "lucide-react";
import { useEffect, useRef, useSyncExternalStore } from "react";
import { api, loggedOut, useAction, useStatus } from "./api";
import { Editor } from "./flows/Editor";
import { JobPage } from "./jobs/Job";
import { Jobs } from "./jobs/Jobs";
import { Machine } from "./Machine";
import { Network } from "./network/Network";
import { Operate } from "./Operate";
import { Trust } from "./trust/Trust";
import { Badge, Button, Notice } from "./ui";

const pages = [
  { path: "network", title: "Network", icon: Waypoints, View: Network },
  { path: "jobs", title: "Jobs", icon: ListChecks, View: Jobs },
  { path: "flows", title: "Flow editor", icon: Workflow, View: Editor },
  { path: "machine", title: "My machine", icon: Monitor, View: Machine },
  { path: "trust", title: "Trust and credits", icon: ShieldCheck, View: Trust },
  { path: "operate", title: "Operate", icon: Wrench, View: Operate },
] as const;

function onNavigation(changed: () => void) {
  addEventListener("hashchange", changed);
  return () => removeEventListener("hashchange", changed);
}

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";

/** Switches between the system's theme and the other one. */
function switchTheme() {
  root.dataset.theme = root.dataset.theme ? "" : matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

export function App() {
  const [, path, job] = useSyncExternalStore(onNavigation, () => location.hash).split("/");
  const page = pages.find((p) => p.path === path) ?? pages[0];
  const status = useStatus();
  const logOut = useAction(() => api.desk.logOut({}));
  const main = useRef<HTMLElement>(null);
  useEffect(() => {
    document.title = `${page.title} · peergrid`;
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [page, job]);

  if (loggedOut(status.error)) return <Welcome />;
  if (!status.isFetched) return null;
  return (
    <div className="app">
      <nav aria-label="Pages">
        <div className="brand">
          <img src="/logo.svg" alt="" width={26} height={26} />
          <span>peergrid</span>
        </div>
        {pages.map(({ path, title, icon: Icon }) => (
          <a key={path} href={`#/${path}`} aria-label={title} title={title} aria-current={path === page.path ? "page" : undefined}>
            <Icon size={17} aria-hidden />
            <span>{title}</span>
          </a>
        ))}
        <footer>
          <div className="self">
            <b>{status.data?.name}</b>
            <Badge state={status.error ? "unreachable" : status.data?.paused ? "paused" : (status.data?.state ?? "")} />
          </div>
          <div>
            <Button kind="quiet" icon={SunMoon} label="Switch between light and dark" onClick={switchTheme} />
            <Button kind="quiet" icon={LogOut} label="Log out" onClick={() => logOut.mutate()} />
          </div>
        </footer>
      </nav>
      <main ref={main} tabIndex={-1}>
        {status.error && (
          <Notice state="failed">
            The node does not answer, so what you see may be old. If it has been restarted, run <code>peergrid ui</code> for a new link.
          </Notice>
        )}
        {page.path === "jobs" && job ? <JobPage key={job} id={job} /> : <page.View />}
      </main>
    </div>
  );
}

function Welcome() {
  return (
    <main className="welcome">
      <img src="/logo.svg" alt="" width={52} height={52} />
      <h1>Log in from your terminal</h1>
      <p className="muted">This command makes a link, which works once and for ten minutes.</p>
      <pre>peergrid ui</pre>
    </main>
  );
}
