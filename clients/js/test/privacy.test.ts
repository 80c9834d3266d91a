// What a hostile server can learn from a client in Node, and settings that must not fail silently.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import type { Socket } from "node:net";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { after, test, type TestContext } from "node:test";
import { pathToFileURL } from "node:url";
import { connect } from "gpir";
import { fails, text, watched } from "./client-support.js";
import { build, proxyTo, scratch, serve, WEB } from "./support.js";

const lines = build("lines", "ash\nbirch\n", "--lines");
const server = await serve([lines]);
after(() => server.stop());

test("an unknown option gets a warning that leaves out its value", async (t) => {
  const warn = t.mock.method(console, "warn", () => {});
  const client = await connect(server.url, { padTo: 1, token: undefined });
  await client.get(0, { signal: undefined });
  await Promise.all([0, 1].map(client.get.bind(client)));
  assert.equal(warn.mock.callCount(), 0);

  await connect(server.url, { padto: 10, key_store: "keys", bearer: "sesame" } as never);
  await client.get(0, { padTo: 10 } as never);
  await client.lookupMany([], { timeout: 10 } as never);
  const warnings = warn.mock.calls.map((call) => String(call.arguments[0]));
  const expected = [
    /"padto"; did you mean "padTo"/,
    /"key_store"; did you mean "keyStore"/,
    /"bearer"; it takes token, (?!.*sesame)/,
    /a call ignores .*"padTo"; it takes signal, deadlineMs$/,
    /"timeout"/,
  ];
  assert.equal(warnings.length, expected.length);
  expected.forEach((pattern, at) => assert.match(warnings[at], pattern));
});

/** Makes one lookup through a server that keeps connections open. Counts those open at its decoding. */
async function openWhileDecoding(t: TestContext, keepAlive: boolean | undefined): Promise<number> {
  const proxy = await proxyTo(server.url);
  t.after(() => proxy.stop());
  proxy.addedHeaders = { connection: "keep-alive" };
  const sockets: Socket[] = [];
  const onConnected = (message: unknown) => sockets.push((message as { socket: Socket }).socket);
  subscribe("undici:client:connected", onConnected);
  t.after(() => unsubscribe("undici:client:connected", onConnected));

  // The last step of a call decodes its replies.
  const { href } = pathToFileURL(`${WEB}/wasm/gpir.js`);
  const { Session } = (await import(href)) as { Session: { prototype: { step: () => unknown } } };
  const { step } = Session.prototype;
  let open = NaN;
  const spy = t.mock.method(Session.prototype, "step", function (this: unknown) {
    open = sockets.filter((socket) => !socket.destroyed).length;
    return step.call(this);
  });
  const client = await connect(proxy.url, { keepAlive });
  assert.equal(text(await client.get(1)), "birch");
  spy.mock.restore();
  return open;
}

test("no connection is open while replies are decoded, unless the caller asks for that", async (t) => {
  assert.equal(await openWhileDecoding(t, undefined), 0);
  assert.notEqual(await openWhileDecoding(t, true), 0);
});

test("a damaged reply deletes the key files of both presets", async (t) => {
  const keyStore = scratch("presets");
  let own = await serve([lines, "--preset", "paper"]);
  const proxy = await proxyTo(own.url);
  t.after(() => (proxy.stop(), own.stop()));
  await (await connect(proxy.url, { keyStore })).get(0);
  await own.stop();
  own = await serve([lines, "--preset", "compact"], { port: own.port });
  const client = await connect(proxy.url, { keyStore });
  await client.get(0);
  assert.equal(readdirSync(keyStore).length, 2);

  proxy.corrupts = true;
  await fails(client.getMany([99, 0]), "checksum", /checksum/);
  assert.deepEqual(readdirSync(keyStore), []);
});

test("a SOCKS proxy that fetch would bypass is an error", async (t) => {
  // No request leaves this process.
  const fetch = t.mock.method(globalThis, "fetch", () =>
    Promise.resolve(new Response("", { status: 404 })),
  );
  const { env } = process;
  t.after(() => (process.env = env));
  const url = "https://db.pir.invalid";
  for (const name of ["ALL_PROXY", "https_proxy"]) {
    process.env = { [name]: "socks5h://me:sesame@proxy.invalid", NO_PROXY: "ir.invalid" };
    await fails(connect(url), "usage", /^\w+_PROXY names a SOCKS proxy(?!.*sesame)/);
  }
  assert.equal(fetch.mock.callCount(), 0);

  await fails(connect(server.url), "refused", /404/, 404);
  for (const exempt of ["*", "other.invalid, .PIR.invalid", "db.pir.invalid"]) {
    process.env.no_proxy = exempt;
    await fails(connect(url), "refused", /404/, 404);
  }
});

test("a signal cancels a call that hangs or waits, and spares the client", async (t) => {
  const proxy = await proxyTo(server.url);
  t.after(() => proxy.stop());
  const [client, seen] = await watched(proxy.url);
  const isTimeout = { name: "TimeoutError" };
  const soon = () => ({ signal: AbortSignal.timeout(200) });

  proxy.intercept = () => true;
  await assert.rejects(connect(proxy.url, soon()), isTimeout);
  const options = soon();
  await Promise.all([0, 1].map((index) => assert.rejects(client.get(index, options), isTimeout)));
  proxy.intercept = (_, to) => to.writeHead(503, { "retry-after": "10" }).end();
  await assert.rejects(client.get(0, soon()), isTimeout);
  await assert.rejects(client.get(0, { signal: true as never }), TypeError);

  proxy.intercept = undefined;
  seen();
  await assert.rejects(client.get(0, { signal: AbortSignal.abort() }), { name: "AbortError" });
  assert.equal(text(await client.get(1)), "birch");
  // A call that was cancelled while it retried makes the next one ask for the info.
  assert.match(seen(), /^(info 200, )?query 200$/);
});

test("a reply or a call past its limit is refused before anything is sent", async () => {
  let [queryBytes, replyBytes] = [0, 0];
  const measured = await connect(server.url, {
    onExchange: ({ sent, receivedBytes }) =>
      ([queryBytes, replyBytes] = [sent.length, receivedBytes]),
  });
  await measured.get(0);
  const maxReplyBytes = replyBytes;
  await measured.getMany([0, 1]);
  const maxCallBytes = queryBytes + replyBytes;

  const [client, seen] = await watched(server.url, { maxReplyBytes, maxCallBytes });
  await fails(client.getMany([0, 1, 0]), "usage", /budget/);
  assert.deepEqual((await client.getMany([0, 1])).map(text), ["ash", "birch"]);
  assert.equal(seen(), "query 200");
  for (const options of [
    { maxReplyBytes: maxReplyBytes / 2 },
    { maxCallBytes, padTo: 3 },
    { maxCallBytes, mode: "stored-keys" },
  ] as const) {
    const [limited, seen] = await watched(server.url, options);
    await fails(limited.get(0), "usage", /limit|budget/);
    assert.equal(seen(), "");
  }

  assert.equal(text(await (await connect(server.url, { maxCallBytes: Infinity })).get(0)), "ash");
  await fails(connect(server.url, { maxCallBytes: -1 }), "usage", /maxCallBytes/);
  await fails(connect(server.url, { maxReplyBytes: NaN }), "usage", /maxReplyBytes/);
  await assert.rejects(connect(server.url, { maxCallBytes: "1MB" as never }), TypeError);
});
