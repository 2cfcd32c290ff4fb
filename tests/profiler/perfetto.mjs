// Runs the WebAssembly build of Perfetto's trace processor, which expects to be a web worker.
//
//   node perfetto.mjs FOLDER < requests > replies
//
// FOLDER holds engine_bundle.js; requests and replies are in the trace processor's RPC format.
import { readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { runInNewContext } from "node:vm";

const folder = process.argv[2];

class LocalRequest {
  response = new Uint8Array();
  /** @type {(method: string, url: string) => void} */
  open(_method, url) {
    this.response = readFileSync(join(folder, basename(url)));
  }
  send() {}
}

/** @type {Uint8Array[]} */
const replies = [];
const port = {
  /** @type {(message: {data: Uint8Array}) => void} */
  onmessage() {},
  /** @param {Uint8Array} reply */
  postMessage: (reply) => replies.push(reply),
};
const self = {
  location: { href: "file:///engine_bundle.js" },
  /** @type {(message: {data: typeof port}) => void} */
  onmessage() {},
};
const builtIn = { console, crypto, performance, setTimeout, TextDecoder, TextEncoder, Uint8Array, URL };
const worker = { self, WorkerGlobalScope: {}, XMLHttpRequest: LocalRequest, ...builtIn };
runInNewContext(readFileSync(join(folder, "engine_bundle.js"), "utf8"), worker);

// The engine finishes starting in a promise.
await new Promise(setImmediate);
self.onmessage({ data: port });
port.onmessage({ data: readFileSync(0) });
writeFileSync(1, Buffer.concat(replies));
