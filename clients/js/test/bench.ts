// Times the client's own work in Chromium, on oui.csv: `npm run bench`. Every answer is checked.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import type { BrowserContextOptions } from "playwright-core";
import { buildOui, launch, serve, SHARERS, WEB } from "./support.js";

const [USERS, LOOKUPS] = [5, 5];

type Methods = Record<string, (...args: unknown[]) => { step?: string } | undefined>;

/** Runs in the page. It clocks every call into the module, and so leaves out the server. */
async function measure({ origin, lookups }: { origin: string; lookups: number }) {
  const { connect } = (await import(`${origin}/src/browser.js`)) as typeof import("gpir");
  const glue = (await import(`${origin}/wasm/gpir.js`)) as { Session: { prototype: Methods } };
  const client = await connect(origin, { keyStore: "gpir" });
  let [keys, spent] = [0, 0];
  for (const name of ["startKeys", "step", "receive"]) {
    const method = glue.Session.prototype[name];
    glue.Session.prototype[name] = function (...args) {
      const start = performance.now();
      const result = method.apply(this, args);
      if (result?.step === "save") keys += performance.now() - start;
      else spent += performance.now() - start;
      return result;
    };
  }
  const runs = [];
  for (let run = 0; run < lookups; run++) {
    spent = 0;
    const rows = await client.lookup("080030");
    runs.push({ spent, names: rows.map((row) => row["Organization Name"]) });
  }
  return { keys, runs };
}

const server = await serve([buildOui(), "--web", WEB, ...process.argv.slice(2)]);
const [keys, firstLookups, laterLookups]: number[][] = [[], [], []];
let version = "";

/** Each visit has a new browser, which has compiled nothing. It gives what the browser stored. */
async function visit(storageState?: BrowserContextOptions["storageState"]) {
  const browser = await launch();
  const page = await browser.newPage({ storageState });
  await page.goto(`${server.url}/healthz`);
  const measured = await page.evaluate(measure, { origin: server.url, lookups: LOOKUPS });
  if (storageState) assert.equal(measured.keys, 0);
  else keys.push(measured.keys);
  measured.runs.forEach(({ spent, names }, at) => {
    assert.deepEqual(names, SHARERS);
    (at === 0 ? firstLookups : laterLookups).push(spent);
  });
  const stored = await page.context().storageState({ indexedDB: true });
  version = browser.version();
  await browser.close();
  return stored;
}

for (let user = 0; user < USERS; user++) await visit(await visit());
const { preset } = (await (await fetch(`${server.url}/v1/info`)).json()) as { preset: string };
await server.stop();

function summary(times: number[]) {
  const sorted = times.map((time) => Number(time.toFixed(1))).sort((a, b) => a - b);
  return { least: sorted[0], median: sorted[sorted.length >> 1], most: sorted.at(-1) };
}

const module = readFileSync(`${WEB}/wasm/gpir_bg.wasm`);
console.log(
  JSON.stringify({
    chromium: version,
    preset,
    keys_ms: summary(keys),
    first_lookup_ms: summary(firstLookups),
    later_lookup_ms: summary(laterLookups),
    module_bytes: module.length,
    module_gzip_bytes: gzipSync(module).length,
  }),
);
