// What the page and its worker say to each other. Each task gets one report that is not `upload`.

import type { ErrorKind, Exchange, Info, Row } from "../src/api.js";

export interface Server {
  url: string;
  token: string | undefined;
}

export type Task =
  | { task: "connect"; server: Server }
  | { task: "ask"; server: Server; text: string }
  | { task: "forget" };

export interface Answer {
  report: "answer";
  info: Info;
  found: Row[] | Uint8Array;
  milliseconds: number;
  exchanges: Exchange[];
}

export interface Fault {
  report: "fault";
  kind: ErrorKind;
  status?: number | undefined;
  message: string;
}

export type Report =
  | { report: "upload"; sent: number; total: number }
  | { report: "connected"; info: Info }
  | { report: "forgotten" }
  | Answer
  | Fault;
