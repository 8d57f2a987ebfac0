import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { after, afterEach, before, test } from "node:test";
import type { Browser, Page } from "playwright-core";
import { parse } from "yaml";
import { block, button, drawLink, goTo, launch, Testnet, visit } from "./harness";

const net = new Testnet();
const faults: string[] = [];
let browser: Browser;
let page: Page;

// The console is that of node2, so that it outlives the first super-peer.
before(async () => {
  await net.up("--nodes", "5");
  browser = await launch();
  await net.publishExample("node3");
  page = await visit(browser, await net.link("node2"), faults);
});

after(async () => {
  await browser?.close();
  await net.down();
});

afterEach(() => assert.deepEqual(faults.splice(0), []));

const link = (from: string, to: string) => page.locator(`[aria-label="Link from ${from} to ${to}"]`);
const settings = () => page.getByRole("complementary", { name: "Settings" });
const saved = () => page.getByRole("status").getByText("Saved", { exact: true }).waitFor();
const read = (name: string) => readFileSync(join(net.folder, name), "utf8");

void test("a link logs in once, and the page cannot be framed", async () => {
  const url = await net.link("node2");
  const first = await visit(browser, url, faults);
  await first.getByRole("heading", { name: "Network" }).waitFor();
  assert.doesNotMatch(first.url(), /login/);
  const second = await visit(browser, url, faults);
  await second.getByRole("heading", { name: "Log in from your terminal" }).waitFor();
  await button(first, "Log out").click();
  await first.getByRole("heading", { name: "Log in from your terminal" }).waitFor();

  const framer = createServer((_, answer) =>
    answer.setHeader("Content-Type", "text/html").end(`<iframe src="${new URL(url).origin}"></iframe>`),
  );
  await new Promise<void>((listening) => framer.listen(0, "127.0.0.1", listening));
  const third = await browser.newPage();
  await third.goto(`http://127.0.0.1:${(framer.address() as AddressInfo).port}`);
  assert.match(third.frames()[1]?.url() ?? "", /^chrome-error:/);
  await Promise.all([first, second, third].map((p) => p.close()));
  framer.close();
});

void test("the sea-surface-temperature flow is built by dragging, and draws its map", async () => {
  await goTo(page, "Flow editor");
  const spots = {
    generate: [100, 80],
    clean: [100, 300],
    cluster: [320, 120],
    associate: [320, 460],
    krige: [545, 200],
    conflict: [545, 500],
    fuse: [770, 340],
  };
  for (const [name, [x = 0, y = 0]] of Object.entries(spots)) {
    await button(page, `Add ${name}`).dragTo(page.locator(".react-flow__pane"), { targetPosition: { x, y } });
    await block(page, name).waitFor();
  }

  // No step is complete yet, and the types are checked all the same.
  await drawLink(page, "cluster.masses", "fuse.fields");
  await page
    .getByRole("alert")
    .getByText("the input fields of the service fuse@1 takes field, and cluster.masses is water-masses")
    .waitFor();
  await button(page, "Dismiss").click();

  for (const pair of [
    "generate.readings clean.raw",
    "clean.readings cluster.readings",
    "clean.readings associate.readings",
    "clean.readings krige.readings",
    "cluster.masses krige.masses",
    "associate.biases krige.biases",
    "associate.pairs conflict.pairs",
    "krige.field fuse.fields",
    "conflict.conflict fuse.conflict",
  ]) {
    const [from = "", to = ""] = pair.split(" ");
    await drawLink(page, from, to);
    await link(from, to).waitFor({ state: "attached" });
  }
  await drawLink(page, "fuse.*", "clean.*");
  await page.getByRole("alert").getByText("these steps wait for each other").waitFor();
  await button(page, "Dismiss").click();

  for (const [name, items] of Object.entries({
    generate: "Each value of source",
    clean: "Each task of generate",
    krige: "Each task of clean",
  })) {
    await block(page, name).locator("b").click();
    await settings()
      .getByRole("heading", { name: `${name}@1` })
      .waitFor();
    await settings().getByLabel("A task for").selectOption({ label: items });
    await block(page, name).getByLabel("a task for each item").waitFor();
  }
  await block(page, "cluster").locator("b").click();
  await settings().getByLabel("k", { exact: true }).fill("5");
  await page.keyboard.press("Enter");

  await block(page, "associate").locator("b").click();
  await page.keyboard.press("Delete", { delay: 100 });
  await link("associate.biases", "krige.biases").waitFor({ state: "detached" });
  await page.getByRole("region", { name: "Problems" }).getByText("needs its input biases").waitFor();
  await page.keyboard.press("Control+z");
  await page.getByText("Ready to run").waitFor();

  await button(page, "Save").click();
  await saved();
  const { steps } = parse(read("flow.yaml")) as { steps: Record<string, unknown> };
  assert.deepEqual(steps.cluster, { service: "cluster@1", in: { readings: "clean.readings" }, with: { k: 5 } });
  await net.on("node2", "submit", "--dry-run", "flow.yaml");

  await button(page, "Run").click();
  for (const name of Object.keys(spots)) await block(page, name).getByText("done").waitFor();
  await button(page, /sst\.png/).click();
  await page.waitForFunction(() => (document.querySelector<HTMLImageElement>("dialog img")?.naturalWidth ?? 0) > 100);
  await page.keyboard.press("Escape");
});

void test("a flow is opened, changed by keyboard and saved without loss", async () => {
  const text = `# Kept.\r\nparams:\r\n  rate: 1.10 # and this\r\nsteps:\r\n  one: &base\r\n    command: [echo, {rate}, 010, "no", {}]\r\n    out: {text: a.txt}\r\n    retries:\r\n\r\n  two:\r\n    <<: *base\r\n    CPUs: 1\r\n`;
  writeFileSync(join(net.folder, "kept.yaml"), text);
  await goTo(page, "Flow editor");
  await button(page, "Open").press("Enter");
  await button(page, "kept.yaml").press("Enter");
  await block(page, "two").waitFor();
  await block(page, "two").press("Enter");
  await settings().getByLabel("Cores").fill("2");
  await page.keyboard.press("Enter");
  await settings().getByLabel("New input").press("ArrowDown");
  await link("one.text", "two.text-2").or(link("one.text", "two.text")).waitFor({ state: "attached" });
  await page.keyboard.press("Control+s");
  await saved();
  assert.equal(read("kept.yaml"), text.replace("CPUs: 1", "CPUs: 2\r\n    in: {text-2: one.text}"));
});

void test("a service and a data set are registered from a form", async () => {
  await goTo(page, "Flow editor");
  await button(page, "New flow").click();
  const form = page.getByRole("dialog");
  await button(page, "Register").click();
  await form.getByLabel("Name").fill("shout");
  await form.getByLabel("Command").fill("sh shout.sh < {words} > {loud}");
  await form.getByLabel("Inputs").fill("words: text");
  await form.getByLabel("Outputs").fill("loud: loud.txt text");
  await form.getByLabel("Files").setInputFiles({ name: "shout.sh", mimeType: "text/plain", buffer: Buffer.from("tr a-z A-Z") });
  await button(form, "Register").click();
  await button(page, "Add shout").waitFor();
  await button(page, "Register").click();
  await button(form, "Data set").click();
  await form.getByLabel("Name").fill("greeting");
  await form.getByLabel("Files").setInputFiles({ name: "hello.txt", mimeType: "text/plain", buffer: Buffer.from("hello") });
  await button(form, "Register").click();

  await button(page, "Add greeting").click();
  await button(page, "Add shout").click();
  await settings().getByLabel("words (text)").selectOption("greeting");
  await button(page, "Run").click();
  await button(page, /loud\.txt/).click();
  await form.getByText("HELLO", { exact: true }).waitFor();
  await page.keyboard.press("Escape");
});

void test("what tasks write stays text", async () => {
  const markup = `<img src=x onerror=document.title='ran'>`;
  const svg = `<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"><script>localStorage.ran=1</script></svg>`;
  await goTo(page, "Jobs");
  await button(page, "New job").click();
  const dialog = page.getByRole("dialog");
  await dialog
    .getByLabel("Command")
    .fill(`cat markup; cp markup "$(cat markup).html"; cp picture out.svg; { echo 'a;b'; echo "1;$(cat markup)"; } > out.csv`);
  await dialog.getByLabel("Name").fill("<b>bold");
  await dialog
    .getByLabel("Files for every task")
    .setInputFiles(
      Object.entries({ markup, picture: svg }).map(([name, text]) => ({ name, mimeType: "text/plain", buffer: Buffer.from(text) })),
    );
  await button(dialog, "Submit").click();
  await page.getByRole("heading", { name: "<b>bold done" }).waitFor();
  await page.getByRole("log").getByText(markup).waitFor();
  await button(page, /out\.csv/).click();
  await dialog.getByRole("cell", { name: markup }).waitFor();
  await page.keyboard.press("Escape");
  await button(page, /\.html/).click();
  await dialog.locator("pre").getByText(markup).waitFor();
  const [download] = await Promise.all([page.waitForEvent("download"), button(dialog, "Download").click()]);
  assert.equal(readFileSync(await download.path(), "utf8"), markup);
  await page.keyboard.press("Escape");

  // A browser that is sent to a picture saves it, and does not show it.
  const picture = await page.locator(`img[alt="out.svg"][src]`).getAttribute("src");
  await Promise.all([page.waitForEvent("download"), page.evaluate((url) => location.assign(url), picture ?? "")]);
  assert.deepEqual(await page.evaluate(() => [document.title, localStorage.getItem("ran")]), ["Jobs · peergrid", null]);
});

void test("a job of a million tasks opens, says why it waits, and is cancelled and retried", async () => {
  await net.on("node2", "submit", "--name", "million", "--array", "1-1000000", "--require", "cpus >= 500", "--", "true");
  await goTo(page, "Jobs");
  await page.getByRole("link", { name: "million" }).click();
  await page.getByRole("region", { name: "Why tasks wait" }).getByRole("cell", { name: "cpus >= 500" }).waitFor();
  await page.getByLabel("Go to row").fill("999995");
  await page.keyboard.press("Enter");
  await button(page, "Task 1000000").waitFor();
  await button(page, "Cancel").click();
  await button(page, "Retry").click();
  await page.getByRole("heading", { name: "million waiting" }).waitFor();
  await button(page, "Cancel").click();
  await button(page, "Retry").waitFor();
});

void test("a log is shown while its task runs", async () => {
  await net.on("node2", "submit", "--name", "slow", "--shell", "echo under way; sleep 600");
  await goTo(page, "Jobs");
  await page.getByRole("link", { name: "slow" }).click();
  await page.getByRole("log").getByText("under way").waitFor();
  await page.getByRole("img", { name: /Tasks on 1 worker/ }).waitFor();
  await button(page, "Cancel").click();
  await button(page, "Retry").waitFor();
});

void test("the node is paused, resumed and capped", async () => {
  const status = async () => JSON.parse(await net.on("node2", "status", "--json")) as { paused: boolean; memory: number };
  await goTo(page, "My machine");
  await button(page, "Pause").click();
  await button(page, "Resume").waitFor();
  assert.equal((await status()).paused, true);
  await goTo(page, "Network");
  await page.locator(".scene title", { hasText: "node2: paused" }).waitFor({ state: "attached" });
  await goTo(page, "My machine");
  await button(page, "Resume").click();
  await button(page, "Pause").waitFor();
  assert.equal((await status()).paused, false);

  await page.getByRole("textbox", { name: "Hours" }).fill("sometimes");
  await button(page, "Save").click();
  await page.getByRole("alert").getByText("sometimes").waitFor();
  await page.getByRole("textbox", { name: "Hours" }).fill("");
  await page.getByLabel("Memory").fill("0.25");
  await button(page, "Save").click();
  await page.getByText("Saved, and in force").waitFor();
  assert.equal((await status()).memory, 256 << 20);
});

void test("a worker's opinion, contract and receipts are shown", async () => {
  await net.on("node2", "run", "--name", "paid", "--require", `name == "node3"`, "--", "true");
  await goTo(page, "Trust and credits");
  await button(page, "node3").click();
  await button(page.getByRole("region", { name: "node3" }), "Pin as trusted").click();
  await page.getByRole("row", { name: "node3 pinned" }).waitFor();
  await page.getByRole("row", { name: "paid node3" }).waitFor();
  await button(page, "Contracts").click();
  await page.getByRole("row", { name: "paid node3, as worker" }).waitFor();
});

void test("an admin invites, drains and revokes", async () => {
  const admin = await visit(browser, await net.link("node1"), faults);
  await goTo(admin, "Operate");
  await button(admin, "Invite").click();
  await button(admin, "Make the invite").click();
  await admin.getByText("peergrid up -d --join").waitFor();
  await admin.keyboard.press("Escape");
  await button(admin, "Revoke a node").click();
  await admin.getByRole("dialog").getByRole("textbox").fill("node5");
  await admin.keyboard.press("Enter");
  await admin.getByText("Now out of the network: node5").waitFor();
  await admin.close();

  await goTo(page, "Operate");
  await button(page, "Drain").click();
  await page.getByText("Drained. The node can be stopped.").waitFor();
  await button(page, "Resume").click();
  await button(page, "Drain").waitFor();
});

void test("the network page searches, and shows a failover", async () => {
  await goTo(page, "Network");
  await page.getByLabel("Find nodes").fill(`name == "node3"`);
  await page.getByRole("heading", { name: "1 node found" }).waitFor();
  assert.match((await page.locator(".dot:not(.dim) title").textContent()) ?? "", /^node3:/);
  await page.getByLabel("Find nodes").fill("");

  const leader = page.locator(".dot.super title");
  await leader.filter({ hasText: "node1:" }).waitFor({ state: "attached" });
  await net.run("testnet", "kill", "node1");
  await leader
    .filter({ hasText: /node[234]:/ })
    .first()
    .waitFor({ state: "attached" });
  await page.locator(".dot title", { hasText: "node1:" }).waitFor({ state: "detached" });
});
