// Calls side by side, and deadlines. The conformance suite has the cases that all clients share.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import type { ServerResponse } from "node:http";
import { after, test } from "node:test";
import { connect, DeadlineError, type GpirError } from "gpir";
import { fails, text, watched } from "./client-support.js";
import { build, proxyTo, scratch, serve, until } from "./support.js";

const server = await serve([build("lines", "ash\nbirch\n", "--lines")]);
after(() => server.stop());

test("a call's own deadline replaces the client's, and names the last failure", async (t) => {
  const proxy = await proxyTo(server.url);
  t.after(() => proxy.stop());
  const client = await connect(proxy.url, { deadlineMs: 600_000 });
  proxy.intercept = (_, to) => to.writeHead(503, { "retry-after": "10" }).end();
  // A loaded machine may let the deadline pass before the first try has failed.
  await until(async () => {
    const error = await client.get(0, { deadlineMs: 300 }).catch((error: unknown) => error);
    assert.ok(error instanceof DeadlineError && error.kind === "deadline", String(error));
    return error.message.endsWith("the last try failed: status 503");
  });
  proxy.intercept = undefined;
  assert.equal(text(await client.get(1, { deadlineMs: Infinity })), "birch");

  for (const deadlineMs of [0, -1, NaN]) {
    await fails(client.get(0, { deadlineMs }), "usage", /deadline/);
    await fails(connect(proxy.url, { deadlineMs }), "usage", /deadline/);
  }
  await assert.rejects(client.get(0, { deadlineMs: "1" as never }), TypeError);
});

test("64 calls are under way at once, and the next waits for its turn", async (t) => {
  const proxy = await proxyTo(server.url);
  t.after(() => proxy.stop());
  const client = await connect(proxy.url);
  const held: ServerResponse[] = [];
  proxy.intercept = (from, to) => (from.resume(), held.push(to));
  const calls = Array.from({ length: 64 }, () => fails(client.get(0), "refused", /no/, 500));
  await until(() => Promise.resolve(held.length === 64));

  proxy.intercept = undefined;
  await assert.rejects(client.get(0, { deadlineMs: 500 }), DeadlineError);
  const last = client.get(1);
  held.forEach((to) => to.writeHead(500).end("no"));
  assert.equal(text(await last), "birch");
  await Promise.all(calls);
});

test("calls at once share one key file, and only one of them fails a checksum", async (t) => {
  const [proxy, keyStore] = [await proxyTo(server.url), scratch("shared")];
  t.after(() => proxy.stop());
  const [client, seen] = await watched(proxy.url, { keyStore });
  assert.deepEqual((await Promise.all([client.get(0), client.get(1)])).map(text), ["ash", "birch"]);
  assert.deepEqual([seen(), readdirSync(keyStore).length], ["keys 200, query 200, query 200", 1]);

  proxy.corrupts = true;
  const kinds = [0, 1].map((index) => client.get(index).catch(({ kind }: GpirError) => kind));
  assert.deepEqual((await Promise.all(kinds)).sort(), ["checksum", "secret-discarded"]);
  assert.deepEqual(readdirSync(keyStore), []);
});
