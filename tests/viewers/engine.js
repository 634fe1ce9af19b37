// SPDX-License-Identifier: MIT
// node engine.js FOLDER: runs the WebAssembly trace processor of Perfetto's UI, which expects to be
// a web worker, with its RPC stream on standard input and output.
"use strict";

const fs = require("fs");
const path = require("path");
const vm = require("vm");

const read = (name) => fs.readFileSync(path.join(process.argv[2], path.basename(name)));

class XMLHttpRequest {
  open(method, name) { this.response = read(name); }
  send() {}
}

const worker = {
  console: new console.Console(process.stderr),
  crypto: require("crypto").webcrypto,
  location: { href: "" },
  importScripts() {},
  XMLHttpRequest, Uint8Array, TextDecoder, performance, setTimeout, clearTimeout,
};
worker.self = worker;
vm.runInNewContext(read("engine_bundle.js").toString(), worker);

const port = { postMessage: (bytes) => process.stdout.write(bytes) };
worker.onmessage({ data: port });
process.stdin.on("data", (data) => port.onmessage({ data }));
