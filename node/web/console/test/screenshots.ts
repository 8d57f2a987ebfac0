// Saves a picture of every page in screenshots/: light and dark, wide and narrow, empty and full.

import { cpSync } from "node:fs";
import { join } from "node:path";
import { create, toBinary } from "@bufbuild/protobuf";
import { NetworkMapSchema } from "../src/gen/client/apiv1/browse_pb";
import { block, button, examples, goTo, launch, Testnet, visit } from "./harness";

const net = new Testnet();
const faults: string[] = [];
await net.up("--nodes", "14", "--sites", "lab,campus");
const browser = await launch();
try {
  const page = await visit(browser, await net.link("node1"), faults);
  async function shoot(name: string) {
    await page.waitForTimeout(1200);
    for (const [size, width, height] of [
      ["narrow", 400, 800],
      ["wide", 1440, 900],
    ] as const) {
      await page.setViewportSize({ width, height });
      if (await button(page, "Tidy up").isVisible()) await button(page, "Tidy up").dispatchEvent("click");
      await page.waitForTimeout(400);
      if (await page.evaluate(() => document.documentElement.scrollWidth > innerWidth)) faults.push(`${name} is too wide when ${size}`);
      for (const colorScheme of ["dark", "light"] as const) {
        await page.emulateMedia({ colorScheme });
        await page.screenshot({
          path: `screenshots/${name}-${size}-${colorScheme}.png`,
          fullPage: !/^network-.*-wide/.test(`${name}-${size}`),
        });
      }
    }
  }
  async function tour(state: string, ...pages: string[]) {
    for (const name of pages) {
      await goTo(page, name);
      await shoot(`${name.split(" ")[0]?.toLowerCase()}-${state}`);
    }
  }
  await tour("empty", "Network", "Jobs", "Flow editor", "My machine", "Trust and credits", "Operate");

  await net.publishExample("node2");
  cpSync(join(examples, "sst"), join(net.folder, "sst"), { recursive: true });
  await goTo(page, "Flow editor");
  await button(page, "Open").click();
  await button(page, "sst/flow.yaml").click();
  await block(page, "krige").waitFor();
  await block(page, "krige").press("Enter");
  await shoot("flow-step");
  await button(page, "Run").click();
  await button(page, /sst\.png/).waitFor();
  await shoot("flow-full");
  await page.getByRole("link", { name: "Tasks and logs" }).click();
  await shoot("job-flow");
  await button(page, /sst\.csv/).click();
  await shoot("job-table");
  await page.keyboard.press("Escape");

  await net.run(
    "submit",
    "--name",
    "render",
    "--array",
    "1-30",
    "--shell",
    "echo frame {}; sleep 0.3; [ {} != 7 ] || { echo no texture >&2; exit 3; }",
  );
  await net.run("submit", "--name", "train", "--gpus", "2", "--", "true");
  await net.run("reserve", "--cpus", "1", "--for", "1h");
  await net.on("node10", "pause");
  await net.on("node2", "submit", "--array", "1-8", "--", "sleep", "200");
  const sweep = "echo seed {}; sleep $((2 + {} % 5)); echo {} > fit.csv";
  await net.run("submit", "--name", "sweep", "--array", "1-5000", "--shell", sweep);
  await page.waitForTimeout(8000);
  await tour("full", "Network", "My machine", "Trust and credits", "Operate", "Jobs");
  for (const name of ["sweep", "train", "render"]) {
    await page.getByRole("link", { name }).click();
    await shoot(`job-${name}`);
    await goTo(page, "Jobs");
  }
  await button(page, "New job").click();
  await shoot("job-new");
  await page.keyboard.press("Escape");

  // No testnet is this large, or has relays, so these nodes are made up.
  const leaderOf = (i: number) => `n${i % 8}`;
  const map = create(NetworkMapSchema, {
    nodes: Array.from({ length: 1000 }, (_, i) => ({
      id: `n${i}`,
      name: `node${i}`,
      role: i < 8 ? "super" : "member",
      superPeer: leaderOf(i),
      state: i % 23 === 9 ? "paused" : "available",
      cpus: 8,
      freeCpus: Math.min(((i * 7) % 11) + (i % 8), 8),
      memory: 1n << 34n,
      os: "linux",
      arch: "amd64",
    })),
    grids: Array.from({ length: 8 }, (_, i) => ({
      id: `g${i}`,
      site: `site${i}`,
      superPeer: leaderOf(i),
      superPeerName: `node${i}`,
      cpus: 1000,
      busyCpus: 500 - 60 * i,
    })),
    relays: [
      { from: "n40", to: "n1" },
      { from: "n333", to: "n6" },
    ],
    offloads: [
      { from: "n0", to: "n5" },
      { from: "n1", to: "n7" },
    ],
  });
  await page.route("**/*.AtlasService/Map", (route) =>
    route.fulfill({ contentType: "application/proto", body: Buffer.from(toBinary(NetworkMapSchema, map)) }),
  );
  await tour("1000", "Network");
} finally {
  await browser.close();
  await net.down();
  console.log(faults.join("\n"));
}
