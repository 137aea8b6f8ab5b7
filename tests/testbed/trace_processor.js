// Asks Perfetto's own trace processor: trace_processor.js ENGINE_DIRECTORY TRACE SQL...
// Prints a JSON array of rows for each query, one a line. The engine is the one of Perfetto's web page, so it
// gets the globals of a web worker, and speaks protobuf.
"use strict";
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const [directory, trace, ...queries] = process.argv.slice(2);

/** @param {number} value @returns {Buffer} */
function varint(value) {
  const bytes = [];
  for (; value >= 128; value = Math.floor(value / 128)) bytes.push((value % 128) + 128);
  return Buffer.from([...bytes, value]);
}

/** @param {number} tag @param {Buffer} bytes @returns {Buffer} */
function nested(tag, bytes) {
  return Buffer.concat([varint(tag * 8 + 2), varint(bytes.length), bytes]);
}

/** @param {{bytes: Buffer, at: number}} input @returns {bigint} */
function readVarint(input) {
  for (let value = 0n, shift = 0n; ; shift += 7n) {
    const byte = input.bytes[input.at++];
    value |= BigInt(byte & 127) << shift;
    if (byte < 128) return BigInt.asIntN(64, value);
  }
}

/** The values of one field that holds bytes. @param {Buffer} bytes @param {number} wanted @returns {Buffer[]} */
function field(bytes, wanted) {
  const found = [];
  for (const input = { bytes, at: 0 }; input.at < bytes.length; ) {
    const key = Number(readVarint(input));
    const length = key % 8 === 1 ? 8 : Number(readVarint(input));
    if (key % 8 === 0) continue;
    if (key >> 3 === wanted) found.push(bytes.subarray(input.at, input.at + length));
    input.at += length;
  }
  return found;
}

/** Each as JSON. @param {Buffer} batch @returns {string[]} */
function cells(batch) {
  const [kinds, integers, reals, texts] = [1, 2, 3, 5].map((tag) => Buffer.concat(field(batch, tag)));
  const [input, strings] = [{ bytes: integers, at: 0 }, texts.toString().split("\0").values()];
  let real = 0;
  const readers = [
    () => "null",
    () => String(readVarint(input)),
    () => String(reals.readDoubleLE(8 * real++)),
    () => JSON.stringify(strings.next().value),
  ];
  return Array.from(kinds, (kind) => readers[kind - 1]());
}

class FileRequest {
  /** @param {string} _method @param {string} name */
  open(_method, name) {
    this.response = new Uint8Array(fs.readFileSync(path.join(directory, path.basename(name)))).buffer;
  }
  send() {}
}

const worker = { WorkerGlobalScope: class {}, XMLHttpRequest: FileRequest, location: { href: "file:///" } };
Object.assign(globalThis, worker, { self: globalThis, importScripts() {} });
const engine = fs.readFileSync(path.join(directory, "engine_bundle.js"), "utf8");
vm.runInThisContext(`(function (process) {${engine}\n})`)(undefined);

let replies = [];
const port = { postMessage: (/** @type {Uint8Array} */ bytes) => replies.push(Buffer.from(bytes)) };

/** @param {number} method @param {Buffer} argument @returns {Buffer[]} */
function call(method, argument) {
  replies = [];
  port.onmessage({ data: new Uint8Array(nested(1, Buffer.concat([Buffer.from([16, method]), argument]))) });
  return field(Buffer.concat(replies), 1);
}

/** @param {Buffer[]} results @param {number} errorTag @returns {Buffer[]} */
function checked(results, errorTag) {
  const error = Buffer.concat(results.flatMap((result) => field(result, errorTag))).toString();
  if (error) throw new Error(error);
  return results;
}

// The engine finishes starting in a promise of its own.
setTimeout(() => {
  globalThis.onmessage({ data: port });
  checked(call(1, nested(101, fs.readFileSync(trace))).flatMap((reply) => field(reply, 201)), 2);
  checked(call(2, Buffer.alloc(0)).flatMap((reply) => field(reply, 212)), 1);
  for (const query of queries) {
    const replies = call(3, nested(103, nested(1, Buffer.from(query))));
    const results = checked(replies.flatMap((reply) => field(reply, 203)), 2);
    const width = field(results[0], 1).length;
    const all = results.flatMap((result) => field(result, 3)).flatMap(cells);
    const rows = Array.from({ length: all.length / width }, (_, row) => all.slice(row * width, (row + 1) * width));
    console.log(`[${rows.map((row) => `[${row}]`)}]`);
  }
});
