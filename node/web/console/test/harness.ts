// A testnet of real nodes, and a headless Chromium that has logged in to one of them.

import { execFile, execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { promisify } from "node:util";
import { chromium, type Browser, type Locator, type Page } from "playwright-core";

export const examples = resolve("../../../examples");

export class Testnet {
  private readonly temp = mkdtempSync(join(tmpdir(), "peergrid-"));
  private readonly dir = join(this.temp, "net");
  /** Where commands run, and so the console's folder. */
  readonly folder = join(this.temp, "work");
  private readonly binary = process.env.PEERGRID_BINARY ?? join(this.temp, "peergrid");

  async up(...flags: string[]) {
    mkdirSync(this.folder);
    if (!process.env.PEERGRID_BINARY)
      execFileSync("go", ["build", "-o", this.binary, "./cmd/peergrid"], { cwd: "../../..", stdio: "inherit" });
    await this.run("testnet", "up", ...flags);
  }

  async down() {
    await this.run("testnet", "down");
    rmSync(this.temp, { recursive: true });
  }

  private async exec(dir: string, args: string[]) {
    const env = { ...process.env, PEERGRID_DIR: dir };
    return (await promisify(execFile)(this.binary, args, { cwd: this.folder, env, maxBuffer: 1 << 26 })).stdout.trim();
  }

  run(...args: string[]) {
    return this.exec(this.dir, args);
  }

  on(node: string, ...args: string[]) {
    return this.exec(join(this.dir, "nodes", node), args);
  }

  async link(node: string) {
    return (JSON.parse(await this.on(node, "ui", "--json")) as { url: string }).url;
  }

  async publishExample(node: string) {
    for (const name of ["generate", "clean", "cluster", "associate", "krige", "conflict", "fuse"]) {
      await this.on(node, "service", "publish", join(examples, "sst", `${name}.yaml`));
    }
  }
}

export function launch() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** Opens a link in a browser that has never seen it. Faults are what the page throws, and what its policy has to stop. */
export async function visit(browser: Browser, url: string, faults: string[]) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 }, reducedMotion: "reduce" });
  page.setDefaultTimeout(Number(process.env.PEERGRID_PATIENCE ?? 120) * 1000);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => new URL(request.url()).origin === new URL(url).origin || faults.push(`asked for ${request.url()}`));
  page.on("dialog", (dialog) => void dialog.accept());
  await page.goto(url);
  await page.getByRole("heading", { level: 1 }).waitFor();
  return page;
}

export const goTo = (page: Page, name: string) => page.getByRole("navigation").getByRole("link", { name }).click();

export const button = (within: Page | Locator, name: string | RegExp) => within.getByRole("button", { name, exact: true });

export const block = (page: Page, name: string) => page.locator(`.react-flow__node[data-id="${name}"]`);

/** Drags from an output to an input, each given as BLOCK.PORT. */
export async function drawLink(page: Page, from: string, to: string) {
  const handle = (ref: string, side: string) =>
    block(page, ref.split(".")[0] ?? "").locator(`.${side}[data-handleid="${ref.split(".")[1]}"]`);
  await handle(from, "source").hover();
  await page.mouse.down();
  const box = (await handle(to, "target").boundingBox())!;
  await page.mouse.move(box.x + box.width / 2, box.y + box.height / 2, { steps: 3 });
  await page.mouse.up();
}
