// Opens pages in Chromium, and fails on a console message, a script's error, a dialog or a request for another file.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";

const { OMPMEM_TEST_DEPS, XDG_CACHE_HOME, PATH } = process.env;
const dependencies = OMPMEM_TEST_DEPS ?? join(XDG_CACHE_HOME ?? join(homedir(), ".cache"), "ompmem-test-deps");
/** @type {typeof import("playwright-core")} */
const { chromium } = createRequire(join(dependencies, "browser", "index.js"))("playwright-core");

/** @type {import("playwright-core").Browser | undefined} */
let browser;
/** What the pages have done that they must not. @type {string[]} */
export const faults = [];

export async function newPage() {
  browser ??= await chromium.launch({
    executablePath: PATH?.split(delimiter)
      .map((folder) => join(folder, "chromium"))
      .find(existsSync),
    // Chromium refuses its sandbox to root.
    chromiumSandbox: process.getuid?.() !== 0,
    args: ["--disable-gpu", "--disable-quic"],
    timeout: 0,
  });
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
  page.setDefaultTimeout(0);
  page.on("console", (message) => faults.push(`console: ${message.text()}`));
  page.on("pageerror", (error) => faults.push(`error: ${error}`));
  page.on("dialog", (dialog) => {
    faults.push(`dialog: ${dialog.message()}`);
    return dialog.dismiss();
  });
  return page;
}

/**
 * @param {string} file
 * @param {import("playwright-core").Page} [page]
 */
export async function open(file, page) {
  const url = pathToFileURL(file).href;
  page ??= await newPage();
  page.on("request", (request) => request.url() === url || faults.push(`request: ${request.url()}`));
  await page.goto(url);
  return page;
}

export async function closeBrowser() {
  await browser?.close();
  assert.deepEqual(faults, []);
}
