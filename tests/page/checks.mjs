// The page's tests. main.rs runs each exported function in a folder of its own.
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { linkSync, mkdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { faults, open } from "./browser.mjs";
import { MIB, NO_SITE, firstRelease, list, secondRelease, site, summary, write, writeSource } from "./fixtures.mjs";

/** @typedef {import("playwright-core").Page} Page */

/** @param {string[]} args */
function report(...args) {
  return spawnSync(process.env.OMPMEM ?? "ompmem", ["report", ...args], { encoding: "utf8", maxBuffer: Infinity });
}

/** Makes page.html, and returns its size. @param {string[]} args */
function make(...args) {
  const { status, stderr } = report("--html", "page.html", ...args);
  assert.equal(status, 0, stderr);
  return statSync("page.html").size;
}

/** @param {string[]} args */
function show(...args) {
  make(...args);
  return open("page.html");
}

/**
 * The text that a reader sees of each match, on one line.
 * @type {(page: Page, selector: string) => Promise<string[]>}
 */
const texts = async (page, selector) =>
  (await page.locator(`${selector}:visible`).allInnerTexts()).map((text) => text.replace(/\s+/g, " ").trim());

/** @type {(page: Page, selector: string, ...parts: string[]) => Promise<void>} */
async function assertShows(page, selector, ...parts) {
  const text = (await texts(page, selector)).join("\n");
  parts.forEach((part) => assert.ok(text.includes(part), `${selector} lacks "${part}":\n${text}`));
}

/** @type {(page: Page, table: string, heading: string) => Promise<void>} */
const sortBy = (page, table, heading) => page.locator(table).getByRole("button", { name: heading }).click();

/** @type {(page: Page, table: string, number: number) => Promise<string[]>} */
const column = (page, table, number) => texts(page, `${table} td:nth-child(${number})`);

/** @type {(page: Page, section: string) => Promise<string[]>} */
const hovers = (page, section) => page.locator(`${section} .hovers title`).allTextContents();

export async function every_section_has_the_summarys_figures() {
  writeSource();
  const page = await show(write("s.json", summary()));
  await assertShows(page, "#verdict", "Run time 300.00ms", "could save 75.00ms at most, 25%", "1 error");
  const kinds = ["regions 45.00ms (15%)", "transfers 105.00ms (35%)", "allocation 60.00ms (20%)", "host 90.00ms (30%)"];
  assert.deepEqual(await texts(page, "#verdict figcaption span"), kinds);
  await assertShows(
    page,
    "#changes",
    "constant: energy, table",
    "saves 60.00ms, 99.00 MiB, 198 calls",
    "in both branches",
  );
  const edits = ["#pragma omp target enter data map(to: energy[0:n])", "map(to: energy[0:n])"];
  assert.deepEqual(await texts(page, "#changes .edit"), edits);
  await assertShows(page, "#failures", "could not allocate 2.00 GiB for work", "had 176.00 MiB", "density 96.00 MiB");
  await assertShows(
    page,
    "#peak-0 tr",
    "energy 48.00 MiB 16.1% step (solver.c:2) #pragma omp target map(tofrom: energy",
  );
  await assertShows(page, "#phases tr", "solve 250.00ms 100.00ms 75.00ms 0 75.00ms 25.00 MiB", "(outside the phases)");
  await assertShows(page, "#arrays tr", "energy 3 sites constant 0 48.00 MiB 100 4.69 GiB 100 calls –", "[0:2])");
  await assertShows(page, "#sites tr", "upload velocity host → 0 27 335.28 MiB 18.00ms 19.53", "[0:18])");
  assert.equal(await page.locator("#comparison, #ranks, #notes").count(), 0);
}

export async function charts_are_drawn_to_scale_in_light_and_dark() {
  const page = await show(write("s.json", summary()));
  const widths = await page
    .locator("#verdict .chart svg rect")
    .evaluateAll((all) => all.map((bar) => bar.getBoundingClientRect().width));
  const whole = widths.reduce((sum, width) => sum + width);
  assert.deepEqual(
    widths.map((width) => Math.round((100 * width) / whole)),
    [15, 35, 20, 30],
  );

  // The layers are drawn from the top down. Ten arrays have names, and the lowest has 96 of 297.91 MiB.
  const heights = await page
    .locator("#memory polygon")
    .evaluateAll((all) => all.map((layer) => layer.getBoundingClientRect().height));
  assert.equal(heights.length, 11);
  assert.ok(heights[0] > 200 && Math.abs(heights[10] / heights[0] - 96 / 297.91) < 0.01, `${heights}`);
  await assertShows(page, "#memory figcaption", "density energy", "other arrays");
  assert.match((await hovers(page, "#memory"))[128], /^at 150\.00ms: 297\.91 MiB\ndensity: 96\.00 MiB\n/);
  assert.equal(
    (await hovers(page, "#time"))[1],
    "solve: 250.00ms\nregions: 100.00ms\ntransfers: 75.00ms\nhost: 75.00ms",
  );

  const isBright = (/** @type {string} */ selector, /** @type {string} */ property) =>
    page
      .locator(selector)
      .first()
      .evaluate((it, name) => {
        return Number(getComputedStyle(it).getPropertyValue(name).match(/\d+/)?.[0]) > 128;
      }, property);
  for (const colorScheme of /** @type {const} */ (["light", "dark"])) {
    await page.emulateMedia({ colorScheme });
    const found = [await isBright("section", "background-color"), await isBright(".chart text", "fill")];
    assert.deepEqual(found, [colorScheme === "light", colorScheme === "dark"]);
  }
}

export async function tables_sort_numbers_as_numbers_and_unfold() {
  const page = await show(write("s.json", summary()));
  const table = "#site-table";
  assert.equal((await column(page, table, 1)).length, 15);
  // Sorting brings rows from behind the fold.
  await sortBy(page, table, "time");
  await sortBy(page, table, "time");
  assert.deepEqual(
    await column(page, table, 6),
    list(15, (index) => `${index + 1}.00ms`),
  );
  await page.locator("#sites").getByRole("button", { name: "Show all 20" }).click();

  await sortBy(page, table, "bytes");
  const large = ["335.28 MiB", "67.06 MiB", "13.41 MiB", "2.68 MiB"];
  const sizes = [...large, "549.32 KiB", "109.86 KiB", "21.97 KiB", "4.39 KiB", "900 B"];
  assert.deepEqual([...new Set(await column(page, table, 5))], [...sizes, "–"]);
  await sortBy(page, table, "bytes");
  assert.deepEqual([...new Set(await column(page, table, 5))], [...sizes.reverse(), "–"]);

  await sortBy(page, table, "site");
  assert.deepEqual(
    await column(page, table, 8),
    list(20, (index) => `step (solver.c:${index + 1})`),
  );
  assert.deepEqual(await texts(page, `${table} [aria-sort=ascending]`), ["site"]);
}

export async function changes_unfold_and_their_edits_can_be_pasted() {
  const file = summary();
  const text = "!$omp target enter data &\n!$omp&   map(to: a)";
  const edits = [{ file: "a.f90", line: 3, action: "before", text }];
  const changes = list(203, (index) => ({ ...file.changes[0], site: site(index + 1), edits }));
  const page = await show(write("s.json", { ...file, changes, is_data_examined: false }));
  assert.equal(await page.locator("#changes article:visible").count(), 3);
  assert.equal(await page.locator("#changes .edit").first().innerText(), text);
  await page.getByRole("button", { name: "Show all 200" }).click();
  assert.equal(await page.locator("#changes article:visible").count(), 200);
  await assertShows(page, "#changes .remark", "3 more are left out", "--advice");
}

export async function names_stay_text() {
  const name = `</script><img src=x onerror=alert(1)><!--"'&amp;</title></svg>`;
  const odd = "a\u0000\u001b\n\u202eb";
  const kept = ["format", "level", "action", "job"];
  /** @type {(text: string) => string} */
  const withEveryString = (text) => {
    const replace = (/** @type {string} */ key, /** @type {unknown} */ value) =>
      typeof value === "string" && !kept.includes(key) ? text : value;
    const [one, other] = [0, 1].map((rank) => JSON.parse(JSON.stringify(summary({ rank, ranks: 2 }), replace)));
    return [write("0.json", { ...one, notes: [text] }), write("1.json", other)].join(" ");
  };
  const pageWith = (/** @type {string} */ text) => {
    const files = withEveryString(text).split(" ");
    return show(...files, "--before", ...files);
  };
  const elements = (/** @type {Page} */ page) =>
    page.evaluate(() =>
      Array.from(document.querySelectorAll("*"), (it) => [it.tagName, ...it.getAttributeNames()] + ""),
    );
  const withoutCharts = (/** @type {string[]} */ all) => all.filter((it) => !/^(text|line|polyline),/.test(it));

  const [harmless, page] = [await pageWith("x".repeat(name.length)), await pageWith(name)];
  assert.deepEqual(withoutCharts(await elements(page)), withoutCharts(await elements(harmless)));
  assert.equal(await page.title(), `${name} · ompmem report`);
  for (const id of ["comparison", "failures", "check", "changes", "memory", "time", "arrays", "sites", "findings"]) {
    await assertShows(page, `#${id}`, name);
  }
  await assertShows(page, "#ranks", name);
  await assertShows(page, "#notes", name);
  const short = await pageWith("</text><b>&\"'<!--");
  assert.ok(
    (await short.locator("#time .chart text").allTextContents()).some((it) => it.includes("</text><b>&\"'<!--")),
  );
  assert.ok((await hovers(short, "#memory"))[128].includes("\n</text><b>&\"'<!-- in "));

  await assertShows(await pageWith(odd), "#arrays", String.raw`a\u{0}\u{1b}\n\u{202e}b`);
  assert.ok([..."\u0000\u001b\u202e"].every((character) => !readFileSync("page.html", "utf8").includes(character)));
  for (const long of ["W".repeat(30_000), "\u0301".repeat(30_000)]) {
    const wide = await pageWith(long);
    assert.ok(!readFileSync("page.html", "utf8").includes(long.slice(0, 10_000)));
    assert.ok(await wide.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  }
}

export async function the_policy_stops_other_scripts_and_files() {
  writeFileSync("other.js", "document.title = 'ran'");
  make(write("s.json", summary()));
  const added = `<script>document.title = "ran"</script><script src="other.js"></script></main>`;
  writeFileSync("page.html", readFileSync("page.html", "utf8").replace("</main>", added));
  assert.equal(await (await open("page.html")).title(), "solver · ompmem report");
  assert.equal(faults.splice(0).filter((fault) => fault.includes("Content Security Policy")).length, 2);
}

export async function only_source_files_are_read() {
  writeFileSync("notes.txt", "private\n");
  writeFileSync("large.c", "private\n".repeat(2 * MIB));
  symlinkSync("notes.txt", "link.c");
  execFileSync("mkfifo", ["pipe.c"]);
  mkdirSync("folder.c");
  writeFileSync("a.F90", "\ufeff!$omp target &\r\n\t!$omp& map(a)\r\nx = 1\r\n");
  writeFileSync("b.cpp", Buffer.from(`if (a<b && c) \\\n  f("</code>\xff");\n${"y".repeat(MIB)}`, "latin1"));
  const unread = ["notes.txt", "large.c", "link.c", "pipe.c", "folder.c", "missing.c"].map((file) => site(1, file));
  const sites = [...unread, site(1, "a.F90"), site(0, "a.F90"), site(99, "a.F90"), site(1, "b.cpp"), site(3, "b.cpp")];
  const { calls, process, ...rest } = firstRelease();
  const file = { ...rest, leaks: [], process: { ...process, start_nanoseconds: 1 } };
  const page = await show(write("s.json", { ...file, calls: sites.map((site) => ({ ...calls[0], site })) }));
  const lines = [
    "!$omp target & !$omp& map(a)",
    'if (a<b && c) f("</code>\ufffd");',
    `${"y".repeat(100)}…${"y".repeat(199)}`,
  ];
  assert.deepEqual(await texts(page, "code"), lines);
  assert.ok(!readFileSync("page.html", "utf8").includes("private"));
  await assertShows(page, "#notes", "not source code: folder.c and 5 more.", "after the run began: a.F90 and 1 more.");
}

export async function a_real_run_has_its_source_lines() {
  const page = await show("real.json");
  await assertShows(page, "#sites tr", "memset – 0 3 3.00 MiB", "/* clear */");
  await assertShows(page, "#leaks tr", "1 2 2.00 MiB tour (app.c:", "/* leak */");
}

export async function files_of_earlier_releases_show_all_that_they_hold() {
  writeSource();
  const [first, second] = [write("1.json", firstRelease()), write("2.json", secondRelease())];
  let page = await show(first);
  await assertShows(page, "header", "early", "process 4711 on node7");
  await assertShows(page, "#verdict", "Time in operations 4.00ms", "Peak device memory 8.00 MiB");
  await assertShows(
    page,
    "#sites",
    "memset – 0 2 4.00 MiB 3.00ms 1.40",
    "host → 0 5 1 failed 4.00 KiB",
    "libx.so+0x1234",
  );
  await assertShows(page, "#memory", "Old GPU 8.00 MiB", "0 3 512 B step (solver.c:9)");
  await assertShows(page, "#notes", "did not see directives", "without -g");
  assert.equal(await page.locator("#changes, #arrays, #memory .chart").count(), 0);

  page = await show(second);
  await assertShows(page, "#verdict", "Run time 10.00ms", "host 6.00ms (60%)");
  await assertShows(page, "#sites", "called from main (main.c:12)");
  await assertShows(page, "#devices", "8.00 MiB 2.00 MiB 3.00 MiB");
  await assertShows(page, "#findings", "mapped again pressure 0 99 of 100 99.00 MiB 2.00ms", "once around the loop");
  await assertShows(page, "#refusals", "omp_target_memset 50 the range leaves its block");
  await assertShows(page, "#check", "12 blocks checked, 1 suppressed", "error: stale on host 4 times", "ranks 0-2, 7");
  await assertShows(page, "#check", "energy[0:n], elements 0 to 9", "by the region in step (solver.c:2)", "fix Add");
  await assertShows(page, "#notes", "Transfers before the profiler began.");

  page = await show(write("s.json", summary()), "--before", first);
  await assertShows(page, "#compared-operations", "memset 0 was 2 0 B was 4.00 MiB 3.00ms 0 gone");
  await assertShows(page, "#notes", "In the run before: The release that wrote the file");
}

export async function two_runs_are_compared() {
  const after = { ...summary({ slowness: 0.5, arrays: 2 }), findings: [] };
  const page = await show("--before", write("old.json", summary()), "--after", write("new.json", after));
  await assertShows(page, "#compared-totals", "run time 300.00ms 195.00ms -35%", "transfers 105.00ms 52.50ms -50%");
  await assertShows(page, "#compared-totals", "peak memory 297.91 MiB 144.00 MiB -52%");
  await assertShows(page, "#compared-operations", "45.00ms 22.50ms -50%");
  await assertShows(page, "#compared-arrays tr", "pressure scratch 0 was 250");
  await assertShows(page, "#compared-findings", "mapped again pressure 0 was 99 0 B was 99.00 MiB 2.00ms 0 gone");
  const titles = (await hovers(page, "#comparison")).map((title) => title.split("\n")[0]);
  assert.deepEqual(
    [titles[0], titles[1], titles[2 + 128]],
    ["before: 300.00ms", "after: 195.00ms", "at 150.00ms: 297.91 MiB"],
  );
  await assertShows(page, "#verdict", "Run time 195.00ms");
  const job = [0, 1].map((rank) => write(`${rank}.json`, summary({ rank, ranks: 2 })));
  await assertShows(await show(...job, "--before", "old.json"), "#verdict", "differ in size", "2 processes after");
}

export async function a_thousand_ranks_have_a_row_each() {
  const job = list(1000, (rank) => {
    const options = { sites: 8, arrays: 2, steps: 8, rank, ranks: 1001, slowness: rank === 777 ? 3 : 1 };
    return write(`${rank}.json`, summary(options));
  });
  const earlier = write("earlier.json", summary({ rank: 1, ranks: 2 }));
  execFileSync("touch", ["-d", "2020-01-01", earlier]);
  const half = make(...job.slice(0, 500));
  assert.ok(make(...job) - half < 500 * 1000, "a rank adds less than a kilobyte");
  const page = await show(...job, earlier);
  await assertShows(
    page,
    "#verdict",
    "summed over 1000 processes",
    "the first is rank 1000",
    "earlier job: earlier.json",
  );
  await assertShows(page, "#changes", "1000 of 1000 processes");
  await assertShows(page, "#memory", "highest peak: solver, rank 999");
  assert.equal(await page.locator("#rank-table tbody tr").count(), 1000);
  assert.ok((await hovers(page, "#ranks")).some((title) => title.startsWith("rank 777: 198.00ms\nregions: 18.00ms")));
  await sortBy(page, "#rank-table", "transfers");
  assert.equal((await column(page, "#rank-table", 1))[0], "777");
  await sortBy(page, "#rank-table", "rank");
  assert.deepEqual((await column(page, "#rank-table", 1)).slice(0, 2), ["999", "998"]);
}

export async function the_size_is_bounded_and_a_short_peak_is_kept() {
  const sizeAt = (/** @type {number} */ scale) => {
    const file = summary({ sites: 2500 * scale, arrays: 2100 * scale, steps: 1000 * scale });
    file.devices[0].timeline.series[0].bytes[501] = 9000 * MIB;
    writeFileSync("s.json", JSON.stringify(file));
    return make("s.json");
  };
  assert.ok(sizeAt(1) * 1.05 > sizeAt(10));
  const page = await open("page.html");
  await assertShows(page, "#sites .remark", "the first 2000 rows, and leaves out 23000");
  assert.ok((await hovers(page, "#memory")).some((title) => title.includes("density: 8.79 GiB")));
}

export async function empty_and_extreme_figures_are_drawn() {
  const withEveryFigure = (/** @type {string} */ figure) => {
    const mark = (/** @type {string} */ key, /** @type {unknown} */ value) =>
      typeof value === "number" && !/^(version|device|source_device|rank|ranks|pid|line|[0-3])$/.test(key)
        ? "?"
        : value;
    const files = [0, 1].map((rank) => JSON.stringify(summary({ rank, ranks: 2 }), mark).replaceAll('"?"', figure));
    files.forEach((text, rank) => writeFileSync(`${rank}.json`, text));
    return show("0.json", "1.json", "--before", "0.json");
  };
  for (const figure of ["0", "18446744073709551615"]) {
    await assertShows(await withEveryFigure(figure), "#memory", "over time");
    assert.doesNotMatch(readFileSync("page.html", "utf8"), /\b(NaN|inf)\b/);
  }
  const uneven = summary();
  uneven.devices[0].timeline.series = [[], [1, 2, 3], [5]].map((bytes) => ({ variable: null, site: NO_SITE, bytes }));
  assert.equal((await hovers(await show(write("s.json", uneven)), "#memory")).length, 3);
  const nothing = { ...firstRelease(), calls: [], devices: [], leaks: [] };
  await assertShows(await show(write("s.json", nothing)), "#verdict", "No memory operations were seen.");
}

export async function an_input_is_not_overwritten() {
  const [before, after] = [write("old.json", summary()), write("new.json", summary())];
  const text = readFileSync(after, "utf8");
  symlinkSync(after, "soft.html");
  linkSync(before, "hard.html");
  for (const output of [after, before, "soft.html", "hard.html"]) {
    const { status, stderr } = report(after, "--before", before, "--html", output);
    assert.ok(
      status !== 0 && stderr.includes(`${output} is one of the summaries, and --html would overwrite it`),
      stderr,
    );
  }
  assert.deepEqual(
    [before, after].map((file) => readFileSync(file, "utf8")),
    [text, text],
  );
  const { status, stderr } = report(after, "--html", "nowhere/page.html");
  assert.ok(status !== 0 && stderr.includes("cannot write the page to nowhere/page.html: No such file"), stderr);
  assert.equal(report(after, "--html", "page.html").stdout, report(after).stdout);
}
