import assert from "node:assert/strict";
import { chmodSync, readdirSync, statSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { connect } from "gpir";
import { fails, text, watched } from "./client-support.js";
import { build, buildOui, gpir, proxyTo, scratch, serve, OUI_OWNERS } from "./support.js";

const TREES = 'name,__proto__,note\nash,007,"two\nlines"\nÉrable,,名\nash,2,again\n';
const lines = build("lines", "ash\nbirch\n\ncedar\n", "--lines");
const trees = build("trees", TREES, "--format csv --key name --ignore-case");
const set = build("set", "ash\n", "--set");
const server = await serve([lines, trees, set, "--preset", "compact"]);
after(() => server.stop());

for (const preset of ["compact", "scan"]) {
  test(`oui.csv under ${preset} gives hits and misses, which look alike`, async (t) => {
    const own = await serve([buildOui(), "--preset", preset]);
    t.after(() => own.stop());
    const sizes: number[][] = [];
    const client = await connect(`${own.url}/oui/`, {
      onExchange: ({ sent, receivedBytes }) => sizes.push([sent.length, receivedBytes]),
    });
    const rows = await client.lookup("080030");
    assert.deepEqual(
      rows.map((row) => row["Organization Name"]),
      OUI_OWNERS,
    );
    assert.deepEqual(await client.lookup("no such"), []);
    assert.deepEqual(sizes.at(-1), sizes.at(-2));
  });
}

test("rows keep their text and order, and keys match as the database says", async () => {
  const client = await connect(new URL("trees", server.url));
  assert.deepEqual([client.info.keyed, client.info.columns], [true, ["name", "__proto__", "note"]]);
  const found = await client.lookupMany(new Set([" ASH", "oak", "e\u0301rable"]));
  assert.deepEqual(
    found.map((rows) => rows.map(Object.values)),
    [
      [
        ["ash", "007", "two\nlines"],
        ["ash", "2", "again"],
      ],
      [],
      [["Érable", "", "名"]],
    ],
  );
  await fails(client.get(0), "usage", /key/);
});

test("padding hides how many keys a set is asked for", async () => {
  const sizes: number[] = [];
  const client = await connect(`${server.url}/set`, {
    padTo: 2,
    onExchange: ({ sent }) => sizes.push(sent.length),
  });
  assert.deepEqual(await client.lookupMany(["ash", "oak"]), [[{}], []]);
  assert.deepEqual(await client.lookup("ash"), [{}]);
  assert.equal(sizes.at(-1), sizes.at(-2));
});

test("calls may overlap, and a failed one leaves the others alone", async () => {
  const [client, seen] = await watched(`${server.url}/lines`);
  const [one, , many] = await Promise.all([
    client.get(1),
    fails(client.get(2n ** 64n - 1n), "out-of-range", /has 4 record/),
    client.getMany([3n, 2, 3]),
    client.close(),
    fails(client.get(0), "usage", /closed/),
  ]);
  assert.deepEqual([one, ...many].map(text), ["birch", "cedar", "", "cedar"]);
  assert.equal(seen(), "keys 200, query 200, query 200, query 200");
});

test("bad arguments are refused before anything is sent", async () => {
  const [client, seen] = await watched(`${server.url}/lines`);
  for (const index of [-1, -1n, 0.5, NaN, Infinity, 2 ** 53, 2n ** 64n]) {
    await fails(client.get(index), "usage", /an index must/);
  }
  await fails(client.lookup("\ud800"), "usage", /valid Unicode/);
  await fails(client.lookup("ash"), "usage", /index/);
  for (const value of ["1", null, true] as never[]) {
    await assert.rejects(client.get(value), TypeError);
    await assert.rejects(client.getMany(value), TypeError);
    await assert.rejects(client.lookupMany(value), TypeError);
  }
  await assert.rejects(client.lookup(80030 as never), TypeError);
  assert.deepEqual(await client.getMany([]), []);
  assert.equal(seen(), "");

  for (const url of ["127.0.0.1:1", "http://", `${server.url}/?a`, "http://me:secret@127.0.0.1"]) {
    await fails(connect(url), "usage", /^the URL (?!.*secret)/);
  }
  await fails(connect(server.url, { token: "a\nb" }), "usage", /one line/);
  await fails(connect(server.url, { timeoutMs: 0 }), "usage", /timeout/);
  for (const padTo of [0, 1.5, -1, 2 ** 32 + 1])
    await fails(connect(server.url, { padTo }), "usage", /padding/);
  await fails(connect(server.url, { keyStore: "" }), "usage", /key store/);
  await fails(connect(server.url, { fallbackKeyStore: "" }), "usage", /key store/);
  await fails(connect(server.url, { mode: "quick" as never }), "usage", /no mode is named "quick"/);
  await assert.rejects(connect(server.url, { mode: 1 as never }), TypeError);
  await assert.rejects(
    connect(server.url, { oprfPublicKey: client.info.oprfPublicKey! }),
    TypeError,
  );
  await fails(connect(`${server.url}/nothing`), "refused", /no database/, 404);
});

test("evaluation keys are kept in a private file, which the command line shares", async () => {
  const [url, keyStore] = [`${server.url}/lines`, scratch("state/keys")];
  const progress: number[] = [];
  const onUpload = (sent: number, total: number) => progress.push(sent / total);
  await (await connect(url, { keyStore, onUpload })).get(0);
  assert.deepEqual(progress, [0, 1]);
  const [name] = readdirSync(keyStore);
  const file = join(keyStore, name);
  assert.deepEqual([statSync(keyStore).mode & 0o777, statSync(file).mode & 0o777], [0o700, 0o600]);

  const [client, seen] = await watched(url, { keyStore });
  assert.equal(text(await client.get(1)), "birch");
  assert.equal(seen(), "query 200");
  const before = statSync(file).ino;
  assert.equal(gpir(["get", url, "--index", "0", "--key-dir", keyStore]), "ash\n");
  assert.deepEqual([readdirSync(keyStore), statSync(file).ino], [[name], before]);

  truncateSync(file, 5000);
  await fails(connect(url, { keyStore }), "storage", /damaged.*delete it/);
  chmodSync(file, 0o644);
  await fails(connect(url, { keyStore }), "storage", /it is open to other users \(mode 644\)/);
  chmodSync(keyStore, 0o755);
  await fails(connect(url, { keyStore }), "storage", /chmod 700/);
});

test("a client with a token survives a new version, an outage and lost evaluation keys", async (t) => {
  const [database, token] = [build("changing", "old\n", "--lines"), "sesame"];
  let own = await serve([database, "--preset", "compact"], { token });
  t.after(() => own.stop());
  await fails(connect(own.url, { token: "barley" }), "refused", /token/, 401);
  const [client, seen] = await watched(own.url, { token });
  assert.equal(text(await client.get(0)), "old");
  assert.equal(seen(), "keys 200, query 200");

  const { version } = client.info;
  build("changing", "new\n", "--lines");
  await own.reload();
  assert.equal(text(await client.get(0)), "new");
  assert.equal(seen(), "query 409, query 200");
  assert.notEqual(client.info.version, version);

  await own.stop();
  await fails(client.get(0), "connection", /ECONNREFUSED/);
  own = await serve([database, "--preset", "compact"], { token, port: own.port });
  assert.equal(text(await client.get(0)), "new");
  assert.equal(seen(), "query 412, keys 200, query 200");
});

test("a client follows its server through every preset, and scan shares compact's key file", async (t) => {
  const keyStore = scratch("presets");
  let own = await serve([trees, "--preset", "compact"]);
  t.after(() => own.stop());
  const client = await connect(own.url, { keyStore });
  for (const preset of ["paper", "scan", "compact"]) {
    await own.stop();
    own = await serve([trees, "--preset", preset], { port: own.port });
    const found = await client.lookupMany(["ash", "oak"]);
    assert.deepEqual([found[0].map((row) => row.note), found[1]], [["two\nlines", "again"], []]);
  }
  const kept = readdirSync(keyStore).map((name) => /-(\w+)\.key$/.exec(name)?.[1]);
  assert.deepEqual(kept.sort(), ["compact", "paper"]);
});

test("a failed checksum is an error, is not retried, and deletes the key file", async (t) => {
  const [proxy, keyStore] = [await proxyTo(`${server.url}/trees`), scratch("corrupted")];
  t.after(() => proxy.stop());
  const [client, seen] = await watched(proxy.url, { keyStore });
  assert.equal((await client.lookup("ash")).length, 2);
  assert.equal(readdirSync(keyStore).length, 1);
  seen();
  proxy.corrupts = true;
  await fails(client.lookup("oak"), "checksum", /checksum/);
  await fails(client.lookup("ash"), "secret-discarded", /new client/);
  assert.deepEqual([seen(), readdirSync(keyStore)], ["query 200", []]);
});

test("a server that is busy, silent, endless or redirecting", async (t) => {
  const proxy = await proxyTo(`${server.url}/lines`);
  t.after(() => proxy.stop());
  const times: number[] = [];
  proxy.intercept = (_, to) =>
    times.push(performance.now()) === 1 && to.writeHead(503, { "retry-after": "1" }).end();
  await connect(proxy.url);
  assert.ok(times[1] - times[0] > 900, "Retry-After was ignored");

  proxy.intercept = () => true;
  await fails(connect(proxy.url, { timeoutMs: 50 }), "connection", /timed out after 50 ms/);
  proxy.intercept = (_, to) => (to.write("x".repeat(100_000)), true);
  await fails(connect(proxy.url), "malformed", /check the URL/);
  proxy.intercept = (_, to) => to.writeHead(307, { location: `${server.url}/lines/v1/info` }).end();
  await fails(connect(proxy.url), "refused", /307/, 307);
});
