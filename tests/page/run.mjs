// Runs one test of checks.mjs in the current folder: OMPMEM=COMMAND node run.mjs NAME
import { closeBrowser } from "./browser.mjs";
import * as checks from "./checks.mjs";

try {
  await checks[/** @type {keyof typeof checks} */ (process.argv[2])]();
} finally {
  await closeBrowser();
}
