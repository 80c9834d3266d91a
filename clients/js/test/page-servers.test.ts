// The lookup page: choosing a server and a database, and recovering from their faults.

import assert from "node:assert/strict";
import { once } from "node:events";
import { copyFileSync, mkdirSync, rmSync } from "node:fs";
import type { ServerResponse } from "node:http";
import {
  ask,
  cells,
  enter,
  MARKUP,
  outcome,
  pick,
  reload,
  savedKeyFiles,
  SIZE,
  STORED_KEYS,
  testInBrowsers,
  uploaded,
  visit,
} from "./page-support.js";
import { build, gpir, proxyTo, scratch, serve, until, WEB } from "./support.js";

const lines = build("lines", `ash\n${MARKUP}\n`, "--lines");
const set = build("set", "ash\n", "--set");
const FOUND = "found: “ash” is in the database";

testInBrowsers(
  "another origin's server must allow the page, and can ask it for a token",
  async (t, browser) => {
    const site = await serve([lines, "--web", WEB]);
    const closed = await serve([lines]);
    const open = await serve([lines, "--allow-origin", site.url], { token: "sesame" });
    t.after(() => Promise.all([site.stop(), closed.stop(), open.stop()]));
    const page = await visit(browser, site.url);
    await page.click("summary");
    assert.equal(await enter(page, "#server", closed.url), "error: The server cannot be reached");
    assert.equal(await enter(page, "#server", open.url), "error: The server needs a valid token");
    assert.equal(await enter(page, "#token", "sesame"), "ready: Ready");

    assert.equal(await ask(page, "1"), "found: Record “1”");
    assert.deepEqual(await cells(page, "pre"), [MARKUP]);
    assert.equal(await ask(page, "2"), "error: The database has no record at that index");
    assert.equal(await ask(page, "-1"), "error: That cannot be asked");
  },
);

testInBrowsers("a token never follows the URL to another origin", async (t, browser) => {
  const site = await serve([set, "--web", WEB], { token: "sesame" });
  const server = await serve([set, "--allow-origin", site.url]);
  const other = await proxyTo(server.url);
  t.after(() => (other.stop(), Promise.all([site.stop(), server.stop()])));
  const tokens = new Set<string | undefined>();
  other.intercept = ({ method, headers }) =>
    void (method !== "OPTIONS" && tokens.add(headers.authorization));
  const page = await visit(browser, site.url, "error: The server needs a valid token");

  // The new URL can first be used by connecting, or by a lookup.
  for (const use of [() => enter(page, "#server", other.url), () => ask(page, "ash")]) {
    await page.fill("#server", site.url);
    assert.equal(await enter(page, "#token", "sesame"), "ready: Ready");
    assert.equal(await enter(page, "#server", `${site.url}/set`), "ready: Ready");
    await page.fill("#server", other.url);
    assert.match(await use(), /^(ready|found)/);
    assert.deepEqual([[...tokens], await page.inputValue("#token")], [[undefined], ""]);
  }
  await enter(page, "#token", "barley");
  assert.ok(tokens.has("Bearer barley"));
});

testInBrowsers(
  "a damaged reply deletes every key file, and the next lookup works",
  async (t, browser) => {
    let server = await serve([set, "--web", WEB, "--preset", "paper"]);
    const proxy = await proxyTo(server.url);
    t.after(() => (proxy.stop(), server.stop()));
    const page = await visit(browser, proxy.url);
    assert.equal(await ask(page, "ash"), FOUND);
    await server.stop();
    server = await serve([set, ...STORED_KEYS], { port: server.port });
    assert.equal(await ask(page, "ash"), FOUND);
    assert.equal((await savedKeyFiles(page)).length, 2);

    proxy.corrupts = true;
    assert.equal(await ask(page, "oak"), "error: The reply failed its check");
    assert.match((await page.textContent("#detail"))!, /keys are deleted.*You can ask again/);
    assert.deepEqual(await savedKeyFiles(page), []);
    proxy.corrupts = false;
    assert.equal(await ask(page, "ash"), FOUND);
    assert.match((await uploaded(page))!, SIZE);
  },
);

testInBrowsers(
  "a request that hangs can be cancelled, or replaced by another",
  async (t, browser) => {
    const server = await serve([set, "--web", WEB, ...STORED_KEYS]);
    const proxy = await proxyTo(server.url);
    t.after(() => (proxy.stop(), server.stop()));
    /** Leaves the next request for `path` unanswered, and gives it once it has come. */
    const hold = (path: string) =>
      new Promise<ServerResponse>((resolve) => {
        proxy.intercept = (from, to) => {
          if (from.url !== path) return false;
          proxy.intercept = undefined;
          from.resume();
          resolve(to);
          return true;
        };
      });
    const page = await visit(browser, proxy.url);
    assert.ok(!(await page.isVisible("#cancel")));
    await page.fill("#key", "oak");
    await page.click("summary");

    for (const [path, field] of [
      ["/v1/info", "#server"],
      ["/v1/keys", "#key"],
      ["/v1/query", "#key"],
    ]) {
      const held = hold(path);
      await page.press(field, "Enter");
      const closed = once(await held, "close");
      await page.click("#cancel");
      assert.equal(await outcome(page), "ready: Cancelled");
      await closed;
    }
    const held = hold("/v1/query");
    await page.press("#key", "Enter");
    await held;
    assert.equal(await ask(page, "ash"), FOUND);
  },
);

testInBrowsers("the page follows a restart from keys to indices, and back", async (t, browser) => {
  let server = await serve([set, "--web", WEB]);
  t.after(() => server.stop());
  const page = await visit(browser, server.url);
  async function askAfterRestart(database: string, text: string) {
    await server.stop();
    server = await serve([database], { port: server.port });
    return [await ask(page, text), await page.textContent("#key-label")];
  }
  assert.deepEqual(await askAfterRestart(lines, "0"), ["found: Record “0”", "Index"]);
  assert.deepEqual(await askAfterRestart(set, "ash"), [FOUND, "Key"]);
  assert.deepEqual(await askAfterRestart(lines, "ash"), ["error: That cannot be asked", "Index"]);
  assert.match((await page.textContent("#detail"))!, /read by index/);
});

testInBrowsers("a proxy's error page is put in words", async (t, browser) => {
  const server = await serve([set, "--web", WEB]);
  const proxy = await proxyTo(server.url);
  t.after(() => (proxy.stop(), server.stop()));
  const page = await visit(browser, proxy.url);
  for (const [status, headline] of [
    [502, "The server cannot be reached"],
    [403, "The server refused"],
  ] as const) {
    const html = `<html>\r\n<head><title>${status}</title></head>\r\n<body></body></html>`;
    proxy.intercept = (from, to) => from.resume().on("end", () => to.writeHead(status).end(html));
    assert.equal(await ask(page, "ash"), `error: ${headline}`);
    assert.match(
      (await page.textContent("#detail"))!,
      new RegExp(`^[^<]*proxy[^<]*${status}[^<]*$`),
    );
  }
  proxy.intercept = undefined;
  assert.equal(await ask(page, "ash"), FOUND);
});

testInBrowsers(
  "the page lists a server's databases, and follows their changes",
  async (t, browser) => {
    const folder = scratch("served");
    rmSync(folder, { recursive: true, force: true });
    mkdirSync(folder);
    copyFileSync(set, `${folder}/trees.gpir`);
    const server = await serve([folder, "--web", WEB]);
    const proxy = await proxyTo(server.url);
    t.after(() => (proxy.stop(), server.stop()));
    const choices = () => page.locator("#database option:enabled").allTextContents();
    const page = await visit(browser, proxy.url);
    assert.deepEqual([await choices(), await ask(page, "ash")], [["trees.gpir"], FOUND]);

    copyFileSync(lines, `${folder}/lines.gpir`);
    server.rescan();
    await until(async () => (await fetch(`${server.url}/lines.gpir/v1/info`)).ok);
    assert.equal(await reload(page), "ready: Choose a database");
    assert.deepEqual(await choices(), ["lines.gpir", "trees.gpir"]);
    assert.equal(await pick(page, "lines.gpir"), "ready: Ready");
    assert.equal(await ask(page, "0"), "found: Record “0”");

    rmSync(`${folder}/lines.gpir`);
    server.rescan();
    await until(async () => (await fetch(`${server.url}/lines.gpir/v1/info`)).status === 404);
    assert.equal(await ask(page, "0"), "error: The server no longer has “lines.gpir”");
    assert.equal(await pick(page, "trees.gpir"), "ready: Ready");
    assert.equal(await ask(page, "ash"), FOUND);

    const databases = [
      { name: MARKUP, state: "serving" },
      { name: "big", state: "loading" },
    ];
    proxy.intercept = (from, to) =>
      from.url === "/v1/databases" && to.end(JSON.stringify({ databases }));
    await reload(page);
    assert.deepEqual(await choices(), [MARKUP, "big (loading)"]);

    // Release 0.1.0 has no list.
    proxy.intercept = (from, to) => from.url === "/v1/databases" && to.writeHead(404).end();
    assert.equal(await reload(page), "error: There is no database at this URL");
    assert.deepEqual(
      [await page.isVisible("#database"), await page.isVisible("#server")],
      [false, true],
    );
  },
);

testInBrowsers(
  "an encrypted database is looked up, and its public key pinned",
  async (t, browser) => {
    const keygen = (name: string) => gpir(["keygen", "-o", scratch(`${name}-${t.name}`)]).trim();
    const [right, wrong, keyFile] = [keygen("right"), keygen("wrong"), scratch(`right-${t.name}`)];
    gpir(["build", "-", "-o", scratch("encrypted"), "--set", "--oprf-key", keyFile], "ash\n");
    const site = await serve([scratch("encrypted"), "--oprf-key", keyFile, "--web", WEB]);
    t.after(() => site.stop());
    const page = await visit(browser, site.url);
    assert.equal(await ask(page, "ash"), FOUND);
    assert.ok(await page.isVisible("#oprf-bytes"));

    await page.click("summary");
    await page.fill("#pin", wrong);
    assert.match(await ask(page, "ash"), /^error: The database does not have the public key/);
    assert.equal(await enter(page, "#pin", "c0ffee"), "error: That cannot be asked");
    assert.equal(await enter(page, "#pin", ` ${right.toUpperCase()} `), "ready: Ready");
    assert.equal(await ask(page, "ash"), FOUND);
    assert.match(await ask(page, "oak"), /^absent/);
  },
);
