import { Code, ConnectError, createClient } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-web";
import { QueryClient, useMutation, useQuery } from "@tanstack/react-query";
import { useRef } from "react";
import { JobService, NodeService } from "./gen/client/apiv1/api_pb";
import { AtlasService, BrowseService } from "./gen/client/apiv1/browse_pb";
import { DeskService } from "./gen/client/apiv1/console_pb";
import { LedgerService } from "./gen/client/apiv1/ledger_pb";
import { OperatorService } from "./gen/client/apiv1/operator_pb";
import { RegistryService } from "./gen/client/apiv1/registry_pb";
import { ReservationService } from "./gen/client/apiv1/reserve_pb";

const authorization = () => `Bearer ${localStorage.getItem("token") ?? ""}`;

/** Trades the code in a login link for a token. A used link does no harm to a browser that has logged in. */
export async function logIn() {
  const code = /^#login=(.*)/.exec(location.hash)?.[1];
  if (code === undefined) return;
  const answer = await fetch("/login", { method: "POST", body: code });
  if (answer.ok) localStorage.setItem("token", await answer.text());
  location.replace("#/network");
  await queries.resetQueries();
}

const transport = createConnectTransport({
  baseUrl: "/api",
  useBinaryFormat: true,
  interceptors: [
    (next) => (request) => {
      request.header.set("Authorization", authorization());
      return next(request);
    },
  ],
});

export const api = {
  node: createClient(NodeService, transport),
  jobs: createClient(JobService, transport),
  browse: createClient(BrowseService, transport),
  atlas: createClient(AtlasService, transport),
  desk: createClient(DeskService, transport),
  ledger: createClient(LedgerService, transport),
  operator: createClient(OperatorService, transport),
  registry: createClient(RegistryService, transport),
  reservations: createClient(ReservationService, transport),
};

export const queries = new QueryClient({
  defaultOptions: { queries: { retry: false, networkMode: "always", gcTime: 30_000 }, mutations: { networkMode: "always" } },
});

/**
 * Asks now, and again every so many milliseconds while the page is visible. What is slow to answer, such as a long ledger, is
 * asked for up to ten times less often, so that an open page does not keep the node busy.
 */
export function usePoll<T>(key: unknown[], ask: () => Promise<T>, every: number | false, enabled = true) {
  const took = useRef(0);
  async function timed() {
    const start = performance.now();
    const answer = await ask();
    took.current = performance.now() - start;
    return answer;
  }
  const refetchInterval = () => every && Math.min(Math.max(every, 10 * took.current), 10 * every);
  return useQuery({ queryKey: key, queryFn: timed, refetchInterval, enabled });
}

/** Changes something, and then refreshes all that is shown. */
export function useAction<T, A = void>(act: (argument: A) => Promise<T>) {
  return useMutation({ mutationFn: act, onSuccess: () => void queries.invalidateQueries() });
}

export const useStatus = () => usePoll(["status"], () => api.node.status({}), 2000);

export const loggedOut = (error: unknown) => error instanceof ConnectError && error.code === Code.Unauthenticated;

export const messageOf = (error: unknown) => ConnectError.from(error).rawMessage;

/** Sends a form's values and files, and gives the answer. Empty fields are left out. */
export async function upload(to: "submit" | "publish", fields: Iterable<[string, string | File]>) {
  const body = new FormData();
  for (const [key, value] of fields) {
    if (typeof value === "string") {
      if (value.trim()) body.append(key, value);
    } else if (value.name) {
      body.append(`${key}:${encodeURIComponent(value.webkitRelativePath || value.name)}`, value);
    }
  }
  const answer = await fetch(`/api/${to}`, { method: "POST", body, headers: { Authorization: authorization() } });
  if (!answer.ok) throw new Error(((await answer.json()) as { message: string }).message);
  return answer.text();
}

export function useDownload() {
  return useMutation({
    mutationFn: async (what: Parameters<typeof api.desk.ticket>[0]) => {
      const { url } = await api.desk.ticket(what);
      Object.assign(document.createElement("a"), { href: url, download: "" }).click();
    },
  });
}
