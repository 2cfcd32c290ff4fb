// How long the report's page takes to make and to open, for jobs with 200 call sites and 40 arrays in each rank.
//
//   node benches/page.mjs target/release/ompmem [RANKS...]
//
// It needs the browser that scripts/test.sh installs.
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { closeBrowser, newPage, open } from "../tests/page/browser.mjs";
import { writeJob, writeSource } from "../tests/page/fixtures.mjs";

const RUNS = 5;
const ompmem = resolve(process.argv[2]);
const jobs = process.argv.length > 3 ? process.argv.slice(3).map(Number) : [1, 100, 1000];

/** @type {(work: () => unknown) => Promise<number>} */
async function seconds(work) {
  const start = performance.now();
  await work();
  return (performance.now() - start) / 1000;
}

/** Waits until the page has been painted. @param {import("playwright-core").Page} page */
const painted = (page) => page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));

/** @param {string[]} files */
async function measure(files) {
  const make = await seconds(() =>
    execFileSync(ompmem, ["report", "--html", "page.html", ...files], { stdio: "ignore" }),
  );
  const page = await newPage();
  const opening = await seconds(() => open("page.html", page).then(painted));
  const heading = page.locator("table").last().locator("th").first();
  const sort = await seconds(() => heading.dispatchEvent("click").then(() => painted(page)));
  await page.close();
  return { make, open: opening, sort };
}

const folder = mkdtempSync(join(tmpdir(), "ompmem-page-"));
try {
  process.chdir(folder);
  writeSource();
  for (const ranks of jobs) {
    const files = writeJob(ranks);
    /** @type {Record<string, number>[]} */
    const runs = [];
    while (runs.length < RUNS) runs.push(await measure(files));
    const times = Object.keys(runs[0]).map((step) => {
      const sorted = runs.map((run) => run[step]).sort((a, b) => a - b);
      return `${step} ${sorted[RUNS >> 1].toFixed(2)} s (${sorted[0].toFixed(2)} to ${sorted[RUNS - 1].toFixed(2)})`;
    });
    const megabytes = (/** @type {string[]} */ names) =>
      (names.reduce((sum, name) => sum + statSync(name).size, 0) / 1e6).toFixed(2);
    console.log(
      `${ranks} ranks: files ${megabytes(files)} MB, page ${megabytes(["page.html"])} MB, ${times.join(", ")}`,
    );
  }
} finally {
  rmSync(folder, { recursive: true });
  await closeBrowser();
}
