// Summary files, for the page's tests and its benchmark.
import { writeFileSync } from "node:fs";

export const MIB = 2 ** 20;
export const MS = 1e6;
export const NO_SITE = { function: null, file: null, line: null, object: null, offset: null };
const NAMES = ["density", "energy", "pressure", "flux_x", "flux_y", "velocity", "work", "table", "halo", "residual"];

/** @type {(line: number, file?: string) => object} */
export const site = (line, file = "solver.c") => ({ ...NO_SITE, function: "step", file, line });

/** @type {(calls: number, bytes: number, nanoseconds: number) => Record<string, number>} */
const totals = (calls, bytes, nanoseconds) => ({ calls, failed: 0, bytes, nanoseconds });

/** @type {<T>(length: number, item: (index: number) => T) => T[]} */
export const list = (length, item) => Array.from({ length }, (_, index) => item(index));

/** @type {(index: number) => string} */
const name = (index) => NAMES[index % NAMES.length] + (index < NAMES.length ? "" : `_${index}`);

/** The source file of `summary`. Line N maps the section `[0:N]`. */
export function writeSource() {
  const line = (/** @type {number} */ index) => `  #pragma omp target map(tofrom: ${name(index % 40)}[0:${index + 1}])`;
  writeFileSync("solver.c", list(300, line).join("\n"));
}

/** @type {(file: string, summary: object) => string} */
export function write(file, summary) {
  writeFileSync(file, JSON.stringify(summary, null, 2));
  return file;
}

/** A file of the first release. @returns {any} */
export function firstRelease() {
  return {
    format: "ompmem-summary",
    version: 1,
    process: { rank: null, ranks: null, host: "node7", pid: 4711, program: "early" },
    calls: [
      { operation: "memset", source_device: null, device: 0, site: site(7), ...totals(2, 4 * MIB, 3 * MS) },
      {
        operation: "memcpy",
        source_device: -1,
        device: 0,
        site: { ...NO_SITE, object: "/opt/libx.so", offset: 0x1234 },
        ...totals(5, 4096, MS),
        failed: 1,
      },
    ],
    devices: [{ device: 0, name: "Old GPU", peak_bytes: 8 * MIB }],
    leaks: [{ device: 0, site: site(9), allocations: 3, bytes: 512 }],
  };
}

/** What release 0.2 has added. @returns {any} */
export function secondRelease() {
  const { calls, devices, ...first } = firstRelease();
  const finding = { kind: "mapped_again", device: 0, site: site(3), variable: "pressure", needless_calls: 99 };
  const stale = { level: "error", title: "stale on host", message: "the host reads old values", times: 4 };
  return {
    ...first,
    elapsed_nanoseconds: 10 * MS,
    notes: ["Transfers before the profiler began."],
    calls: [{ ...calls[0], site: { ...site(7), callers: ["main (main.c:12)"] } }, calls[1]],
    devices: [{ ...devices[0], pinned_peak_bytes: 2 * MIB, runtime_peak_bytes: 3 * MIB }],
    refusals: [{ routine: "omp_target_memset", site: site(5), calls: 50, message: "the range leaves its block" }],
    findings: [{ ...finding, calls: 100, bytes: 99 * MIB, nanoseconds: 2 * MS }],
    check: {
      blocks_checked: 12,
      suppressed: 1,
      findings: [
        {
          ...stale,
          variable: "energy",
          item: "energy[0:n]",
          range: "elements 0 to 9",
          site: site(2),
          places: [{ label: "changed", words: "by the region in", site: site(2) }],
          fix: "Add `target update from(energy[0:n])`.",
          ranks: [0, 1, 2, 7],
        },
      ],
    },
  };
}

/**
 * A file with every field. Call site number N, from 0, takes N + 1 ms times `slowness`.
 * @param {{sites?: number, arrays?: number, steps?: number, slowness?: number, rank?: number, ranks?: number}} options
 * @returns {any}
 */
export function summary({ sites = 20, arrays = 12, steps = 256, slowness = 1, rank, ranks } = {}) {
  const operations = ["target", "upload", "download", "map"];
  const array = (/** @type {number} */ index) => ({ variable: name(index), site: site(index + 1) });
  const size = (/** @type {number} */ index) => Math.round((96 * MIB) / (index + 1) + (rank ?? 0) * 4096);
  // Every third array comes and goes. All are there in the middle step.
  const isMapped = (/** @type {number} */ index, /** @type {number} */ step) =>
    step > (index * steps) / 200 && (index % 3 < 2 || Math.floor((step * 16) / steps) % 2 === 0);
  const drawn = Math.min(arrays, 16);
  const held = list(drawn, (index) => ({ ...array(index), bytes: size(index) }));
  const peak = held.reduce((sum, it) => sum + it.bytes, 0);
  const run = Math.round(((sites * (sites + 1)) / 2) * slowness + 90) * MS;
  const phase = (/** @type {string | null} */ name, /** @type {number} */ part) => ({
    name,
    nanoseconds: 10 * part * MS,
    peak_bytes: peak,
    operations: { target: totals(9, 0, 4 * part * MS), upload: totals(9, part * MIB, 3 * part * MS) },
  });
  const { refusals, findings, leaks, check } = secondRelease();
  return {
    format: "ompmem-summary",
    version: 1,
    process: { rank, ranks, host: `node${(rank ?? 0) >> 2}`, pid: 1000 + (rank ?? 0), program: "solver", job: "1" },
    elapsed_nanoseconds: run,
    run_nanoseconds: run,
    saving_nanoseconds: 75 * MS,
    is_data_examined: true,
    notes: [],
    calls: list(sites, (index) => ({
      operation: operations[index % 4],
      source_device: index % 4 === 1 ? -1 : null,
      device: 0,
      site: site(index + 1),
      variable: index % 4 ? name(index % arrays) : null,
      ...totals(3 ** (index % 7), index % 4 ? 900 * 5 ** (index % 9) : 0, Math.round((index + 1) * slowness * MS)),
    })),
    devices: [
      {
        device: 0,
        name: "Test GPU",
        peak_bytes: peak,
        at_peak: held,
        timeline: {
          step_nanoseconds: Math.ceil(run / steps),
          series: list(drawn, (index) => ({
            ...array(index),
            bytes: list(steps, (step) => (isMapped(index, step) ? size(index) : 0)),
          })),
        },
      },
    ],
    leaks,
    refusals,
    findings,
    arrays: list(arrays, (index) => ({
      device: 0,
      ...array(index),
      bytes: size(index),
      sites: 3,
      allocations: totals(100, 100 * size(index), MS),
      uploads: totals(100, 100 * size(index), Math.round(size(index) / 5)),
      downloads: index % 2 ? totals(0, 0, 0) : totals(50, 50 * size(index), Math.round(size(index) / 9)),
      role: ["result", "constant", "scratch"][index % 3],
      saving_nanoseconds: Math.round(size(index) / 6),
    })),
    changes: [
      {
        title: "constant",
        variables: ["energy", "table"],
        site: site(2),
        reason: "Neither the host nor a region changes them after the first upload.",
        edits: [
          { file: "solver.c", line: 1, action: "before", text: "#pragma omp target enter data map(to: energy[0:n])" },
          { file: "solver.c", line: 2, action: "clause", text: "map(to: energy[0:n])", note: "in both branches" },
        ],
        saving: totals(198, 99 * MIB, 60 * MS),
        is_error: false,
        processes: 1,
      },
    ],
    failed_allocations: [{ device: 0, ...array(6), calls: 1, bytes: 2048 * MIB, held: held.slice(0, 3) }],
    phases: [phase("set-up", 2), phase("solve", 25), phase(null, 3)],
    check,
  };
}

/** The files of a job of realistic size. Rank 7 is the slowest. @type {(ranks: number) => string[]} */
export const writeJob = (ranks) =>
  list(ranks, (rank) => {
    const slowness = rank === 7 ? 1.5 : 1 + (rank % 13) / 50;
    return write(`job.rank${rank}.json`, summary({ sites: 200, arrays: 40, slowness, rank, ranks }));
  });
