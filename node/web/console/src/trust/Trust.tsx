import { scaleLinear, scaleTime } from "d3-scale";
import { ShieldQuestion } from "lucide-react";
import { useState } from "react";
import { api, useAction, usePoll } from "../api";
import { byName, epoch, percent } from "../format";
import type { Moment } from "../gen/client/apiv1/browse_pb";
import type { Aspect, Opinion } from "../gen/client/apiv1/trust_pb";
import { Badge, Bar, Button, Card, Empty, Failure, Page, Table, useWidth } from "../ui";
import { Balance, Ledger } from "./Credits";
import { Reservations } from "./Reservations";

function Belief({ of: { belief, disbelief, uncertainty } }: { of: Opinion | Aspect }) {
  const label = `belief ${percent(belief)}, disbelief ${percent(disbelief)}, uncertainty ${percent(uncertainty)}`;
  return <Bar parts={{ done: belief, failed: disbelief }} total={1} label={label} />;
}

export function Trust() {
  const { data, error } = usePoll(["trust"], () => api.node.trust({}), 3000);
  const [picked, pick] = useState<string>();
  const opinions = data?.opinions.toSorted((a, b) => byName(a.name, b.name)) ?? [];
  const chosen = opinions.find((o) => o.id === picked) ?? opinions[0];
  return (
    <Page title="Trust and credits" about="What this node has learnt of the others, and what it has agreed with them.">
      <Failure error={error} />
      <Balance />
      <div className={chosen ? "halves" : undefined}>
        <Card
          title="Opinions"
          flush
          actions={
            <small className="row">
              <span className="key tone-good">belief</span>
              <span className="key tone-bad">disbelief</span>
              <span className="key track">uncertainty</span>
            </small>
          }
        >
          {data?.opinions.length === 0 ? (
            <Empty icon={ShieldQuestion} title="No opinions yet">
              They form as other nodes run your tasks, and as peers report on theirs.
            </Empty>
          ) : (
            <Table
              rows={opinions}
              perPage={8}
              chosen={(o) => o === chosen}
              columns={[
                [
                  "Node",
                  (o) => (
                    <button className="link" onClick={() => pick(o.id)}>
                      {o.name || o.id}
                    </button>
                  ),
                  "main",
                ],
                ["Standing", (o) => <Badge state={o.standing} />],
                ["Reliability", (o) => <Belief of={o} />, "minor"],
                ["Uncertainty", (o) => percent(o.uncertainty), "number minor"],
                ["Trust", (o) => percent(o.trust), "number"],
              ]}
            />
          )}
        </Card>
        {chosen && <Dossier key={chosen.id} id={chosen.id} name={chosen.name} />}
      </div>
      <Ledger />
      <Reservations />
    </Page>
  );
}

function Dossier({ id, name }: { id: string; name: string }) {
  const opinion = usePoll(["opinion", id], () => api.node.judge({ node: id }), 3000).data;
  const history = usePoll(["history", id], () => api.atlas.history({ node: id }), 3000).data;
  const rule = useAction((ruling: string) => api.node.judge({ node: id, ruling }));
  const evidence = (good: number, bad: number) => `${+good.toFixed(1)} / ${+bad.toFixed(1)}`;
  const ruled = opinion?.standing === "pinned" || opinion?.standing === "blocked";
  return (
    <Card
      title={name || id}
      actions={
        <>
          <Button onClick={() => rule.mutate(ruled ? "clear" : "pin")}>{ruled ? "Judge by evidence again" : "Pin as trusted"}</Button>
          {!ruled && (
            <Button kind="danger" onClick={() => rule.mutate("block")}>
              Block
            </Button>
          )}
        </>
      }
    >
      <Failure error={rule.error} />
      <History moments={history?.moments ?? []} />
      <Table
        rows={opinion?.aspects ?? []}
        columns={[
          ["Aspect", (a) => a.name],
          ["Opinion", (a) => <Belief of={a} />],
          ["Seen good / bad", (a) => evidence(a.good, a.bad), "number minor"],
          ["Told", (a) => evidence(a.advisedGood, a.advisedBad), "number minor"],
          ["Expected", (a) => percent(a.expected), "number"],
        ]}
      />
      {opinion && opinion.advice.length > 0 && (
        <Table
          rows={opinion.advice.map((advice) => ({ advice }))}
          perPage={5}
          columns={[
            ["Adviser", ({ advice }) => advice.name || advice.id, "main"],
            ["On", ({ advice }) => advice.aspect],
            ["Good / bad", ({ advice }) => evidence(advice.good, advice.bad), "number"],
            ["Weight", ({ advice }) => percent(advice.say), "number"],
          ]}
        />
      )}
    </Card>
  );
}

function History({ moments }: { moments: Moment[] }) {
  const [ref, width] = useWidth();
  const now = Date.now();
  const x = scaleTime([Math.min(epoch(moments[0]?.time) * 1000, now - 1000), now], [40, width - 8]);
  const y = scaleLinear([0, 1], [130, 8]);
  const steps = (of: (moment: Moment) => number) =>
    moments.map((m, i) => (i ? `H${x(epoch(m.time) * 1000)}V` : `M${x.range()[0]} `) + y(of(m))).join("") +
    (moments.length ? `H${x(now)}` : "");
  return (
    <div ref={ref}>
      <svg className="chart" width={width} height={150} role="img" aria-label="Trust and uncertainty over time">
        {[0, 0.5, 1].map((tick) => (
          <g key={tick} transform={`translate(0 ${y(tick)})`}>
            <line x1={40} x2={width - 8} />
            <text x={34} y={4} textAnchor="end">
              {percent(tick)}
            </text>
          </g>
        ))}
        {x.domain().map((time, i) => (
          <text key={i} x={x(time)} y={147} textAnchor={i ? "end" : "start"}>
            {i ? "now" : time.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" })}
          </text>
        ))}
        <path className="tone-warn" d={steps((m) => m.uncertainty)} strokeDasharray="4 4" />
        <path className="tone-live" d={steps((m) => m.trust)} />
      </svg>
      <small className="row end">
        <span className="key tone-live">trust</span>
        <span className="key tone-warn">uncertainty</span>
      </small>
    </div>
  );
}
