// Shows the worker's reports: the outcome of a task, and what the server saw.

import type { Exchange } from "../src/api.js";
import { byId, count, counted, hex, size } from "./dom.js";
import { explain } from "./faults.js";
import type { Answer, Fault, Info, Listing, Report } from "./messages.js";
import { bytesView, rowsTable, showResult } from "./values.js";

/** The most rows that are shown for one key. More would stall the page. */
const SHOWN_ROWS = 1000;

/** Each mode's name, and what it means for the user. */
const MODES: Record<Info["mode"], { name: string; meaning: string }> = {
  stateless: { name: "Stateless", meaning: "Lookups are stateless, and store nothing here." },
  "stored-keys": {
    name: "Stored keys",
    meaning: "This server declines stateless lookups, so evaluation keys will link yours.",
  },
};

type State = "busy" | "ready" | "found" | "absent" | "error";

export function showState(state: State, headline: string, detail = "", ...result: Node[]): void {
  byId("outcome").dataset.state = state;
  byId("headline").textContent = headline;
  byId("detail").textContent = detail;
  byId("progress").removeAttribute("value");
  byId("traffic").hidden = true;
  showResult(result);
}

/** Shows a report. `info` is what the server last said of the database, if anything. */
export function show(report: Report, info: Info | undefined): void {
  switch (report.report) {
    case "upload":
      if (report.sent === report.total) return showState("busy", "Asking the server…");
      showState(
        "busy",
        "Uploading your evaluation keys…",
        `${size(report.sent)} of ${size(report.total)}. Later lookups skip this.`,
      );
      byId<HTMLProgressElement>("progress").value = report.sent / report.total;
      return;
    case "connected": {
      const { meaning } = MODES[report.info.mode];
      const { phrase } = whatToType(report.info);
      return showState("ready", "Ready", `Type ${phrase} to look it up. ${meaning}`);
    }
    case "forgotten":
      return showState(
        "ready",
        "Your evaluation keys are deleted",
        "A lookup that needs them makes new ones.",
      );
    case "cancelled":
      return showState("ready", "Cancelled");
    case "listing":
      return askForChoice(report);
    case "answer":
      showAnswer(report);
      return showTraffic(report);
    case "fault":
      return showFault(report, info);
  }
}

export function labelKeyField(info: Info): void {
  byId("key-label").textContent = whatToType(info).label;
}

function whatToType({ keyed, keyType }: Info): { label: string; phrase: string } {
  if (keyType === "hex" || keyType === "base64") {
    return { label: `Key, in ${keyType}`, phrase: `a key in ${keyType}` };
  }
  return keyed ? { label: "Key", phrase: "a key" } : { label: "Index", phrase: "an index" };
}

function askForChoice({ databases, missing }: Listing): void {
  if (databases.length === 0) return showState("error", "The server has no databases");
  const detail = `The server has ${counted(databases.length, "database")}, and sees which you pick.`;
  if (missing === undefined) showState("ready", "Choose a database", detail);
  else showState("error", `The server no longer has “${missing}”`, `Choose another. ${detail}`);
}

function showAnswer({ found, info, asked }: Answer): void {
  const quoted = `“${asked}”`;
  if (found instanceof Uint8Array) {
    showState("found", `Record ${quoted}`, "", ...bytesView(found, "bytes"));
  } else if (found.length === 0) {
    const detail = `${matchingRule(info)} The server cannot tell a miss from a hit.`;
    showState("absent", `${quoted} is not in the database`, detail);
  } else if (info.columns.length === 0) {
    showState("found", `${quoted} is in the database`);
  } else {
    const headline = `${counted(found.length, "row")} for ${quoted}`;
    const detail = found.length > SHOWN_ROWS ? `These are the first ${count(SHOWN_ROWS)}.` : "";
    showState("found", headline, detail, rowsTable(info, found.slice(0, SHOWN_ROWS)));
  }
}

/** How a typed key must match, for somebody who expected a hit. */
function matchingRule({ ignoresCase, keyType }: Info): string {
  return ignoresCase || keyType === "hex"
    ? "The whole key must match, in any case."
    : "The whole key must match, and upper and lower case differ.";
}

function showTraffic({ info, milliseconds, exchanges }: Answer): void {
  const sum = (path: string, bytes: (exchange: Exchange) => number) =>
    exchanges.reduce((total, next) => total + (next.path === path ? bytes(next) : 0), 0);
  const uploaded = sum("/v1/keys", ({ sent }) => sent.length);
  const oprfBytes = sum("/v1/oprf", ({ sent, receivedBytes }) => sent.length + receivedBytes);
  const last = exchanges.at(-1)!;
  // A lookup can start with stored keys and end without, if the server changes its mode.
  const keyId = exchanges.find(({ keyId }) => keyId)?.keyId ?? "";
  byId("mode").textContent = MODES[info.mode].name;
  byId("time").textContent = `${count(Math.round(milliseconds))} ms`;
  byId("sent").textContent = size(sum("/v1/query", ({ sent }) => sent.length));
  byId("received").textContent = size(sum("/v1/query", ({ receivedBytes }) => receivedBytes));
  byId("oprf-bytes").textContent = size(oprfBytes);
  byId("oprf").hidden = oprfBytes === 0;
  byId("uploaded").textContent = uploaded ? size(uploaded) : "none";
  byId("upload").hidden = byId("linked").hidden = !keyId;
  byId("key-id").textContent = `${keyId.slice(0, 12)}…`;
  byId("bytes").textContent = hex(last.sent, " ");
  byId("traffic").hidden = false;
  byId("bytes").scrollTo(0, 0);
}

function showFault(fault: Fault, info: Info | undefined): void {
  const { headline, detail } = explain(fault, info);
  showState("error", headline, detail);
  if (
    fault.status === 401 ||
    fault.status === 404 ||
    ["storage", "pin-mismatch"].includes(fault.kind)
  ) {
    byId<HTMLDetailsElement>("settings").open = true;
  }
}
