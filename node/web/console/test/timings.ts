// Times the pages on small and tenfold inputs: from a reload or a click until the content is there.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Locator, Page } from "playwright-core";
import { block, button, launch, Testnet, visit } from "./harness";

const rounds = 5;
const figures: Record<string, Record<string, number>> = {};

async function fill(net: Testnet, jobs: number) {
  const atOnce = 4;
  await Promise.all(
    Array.from({ length: atOnce }, async () => {
      for (let i = 0; i < jobs / atOnce; i++) await net.run("submit", "--", "true");
    }),
  );
  await net.run("run", "--name", "big", "--array", `1-${10 * jobs}`, "--", "true");
  const steps = Array.from({ length: jobs / 10 }, (_, i) => `  s${i + 1}: {shell: 'cp {s${i >> 1}.n} {n}', out: {n: n}}\n`);
  writeFileSync(join(net.folder, "long.yaml"), `steps:\n  s0: {shell: 'echo > {n}', out: {n: n}}\n${steps.join("")}`);
}

async function survey(page: Page, jobs: number) {
  async function time(name: string, path: string, content: Locator, click?: () => Promise<Locator>) {
    const took: number[] = [];
    while (took.length < rounds) {
      await page.evaluate((to) => location.assign(to), `#/${path}`);
      let began = performance.now();
      await page.reload();
      if (click) {
        const target = await click();
        await target.waitFor();
        began = performance.now();
        await target.click();
      }
      await content.first().waitFor({ state: "attached" });
      took.push(performance.now() - began);
    }
    (figures[name] ??= {})[`ms with ${jobs} jobs`] = Math.round(took.sort((a, b) => a - b)[rounds >> 1] ?? NaN);
  }
  const big = page.getByRole("link", { name: "big" });
  await time("Network", "network", page.locator(".dot.super"));
  await time("Jobs", "jobs", big);
  await time("A job with ten times as many tasks", "jobs", button(page, "Task 1"), () => Promise.resolve(big));
  await time("My machine", "machine", button(page, "Pause"));
  await time("Trust and credits", "trust", page.getByRole("row", { name: "big" }));
  await time("Operate", "operate", button(page, "Drain"));
  await time("A flow with a tenth as many steps", "flows", block(page, "s1"), async () => {
    await button(page, "New flow").click();
    await block(page, "s1").waitFor({ state: "detached" });
    await button(page, "Open").click();
    return button(page, "long.yaml");
  });
}

for (const jobs of [1000, 10_000]) {
  const net = new Testnet();
  const faults: string[] = [];
  await net.up("--nodes", "3");
  const browser = await launch();
  try {
    await fill(net, jobs);
    await survey(await visit(browser, await net.link("node1"), faults), jobs);
  } finally {
    await browser.close();
    await net.down();
  }
  if (faults.length > 0) throw new Error(faults.join("\n"));
}
console.table(figures);
