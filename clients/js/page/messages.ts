// The messages between the page and its worker. The page sends a task, which cancels any earlier
// one. The worker sends any number of `upload` reports, and then one report of another kind.

import type { ErrorKind, Exchange, Field, GpirClient, Row } from "../src/api.js";

export type Info = GpirClient["info"];

/** Where lookups go. */
export interface Target {
  /** The URL of a database, or of a server that has databases by name. */
  url: string;
  token: string | undefined;
  /** The pinned public key of an encrypted database, in hex. */
  oprfPublicKey: string | undefined;
  /** The name that the user has picked from the server's list. */
  database: string | undefined;
}

export type Task =
  | { task: "connect"; target: Target }
  | { task: "ask"; target: Target; text: string }
  | { task: "forget" }
  | { task: "cancel" };

/** A lookup's result, with its time and traffic. */
export interface Answer {
  report: "answer";
  info: Info;
  /** The key or index, as the user typed it. */
  asked: string;
  found: Row<Field>[] | Uint8Array;
  milliseconds: number;
  exchanges: Exchange[];
}

/** The error that ended a task. */
export interface Fault {
  report: "fault";
  kind: ErrorKind | "pin-mismatch";
  status?: number | undefined;
  message: string;
}

/** One entry of a server's list of databases. */
export interface Listed {
  name: string;
  /** `serving`, `loading` or `unavailable`. */
  state: string;
}

/** The databases of a server that has none at the URL itself. */
export interface Listing {
  report: "listing";
  /** The server's URL. */
  url: string;
  databases: Listed[];
  /** The name that was picked, if the server no longer has it. */
  missing: string | undefined;
}

export type Report =
  | { report: "upload"; sent: number; total: number }
  | { report: "connected"; info: Info }
  | { report: "forgotten" }
  | { report: "cancelled" }
  | Listing
  | Answer
  | Fault;

export interface ToWorker {
  /** Numbers the tasks, so that the page can ignore the reports of a cancelled one. */
  id: number;
  task: Task;
}

export interface FromWorker {
  id: number;
  report: Report;
  /** What the server last said of the database. A task that fails can change it too. */
  info: Info | undefined;
}
