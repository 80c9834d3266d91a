import { LONGEST_TIMER_MS } from "./abort.js";
import type { Options } from "./api.js";
import { describe, GpirError } from "./error.js";
import type { Request } from "./steps.js";

const REDIRECTED = "it redirects, and the client follows no redirect; use the final URL";

/** The parts of an HTTP response that the session reads. */
export interface HttpResponse {
  status: number;
  retryAfter: string | null;
  body: Uint8Array;
}

/** Why a request got no whole response, where the same request may succeed a moment later. */
export interface Failure {
  cause: string;
}

/** Sends a session's requests to one database's URL. */
export class Transport {
  /** The scheme, host and port, spelt as the Rust client spells them. It names the server. */
  readonly origin: string;
  readonly #base: string;
  readonly #headers = new Headers();
  readonly #timeoutMs: number;
  readonly #onUpload: Options["onUpload"];

  constructor(text: string, { token, timeoutMs = 60_000, onUpload }: Options, keepAlive: boolean) {
    // Errors leave the URL and the token out, since either might be a secret.
    const usage = (problem: string) => new GpirError("usage", problem);
    if (!/^https?:\/\//i.test(text)) throw usage("the URL must start with http:// or https://");
    if (!URL.canParse(text)) throw usage("the URL is not valid");
    const url = new URL(text);
    if (url.username || url.password || /[?#]/.test(text)) {
      throw usage("the URL may not hold a user name, a query or a fragment");
    }
    if (token !== undefined) {
      if (!/^[ -~]+$/.test(token)) throw usage("the token must be one line of printable ASCII");
      this.#headers.set("authorization", `Bearer ${token}`);
    }
    // Decoding blocks the event loop for a time that depends on the reply. On a connection that is
    // still open, the server could measure that time. `fetch` offers no other way to close one.
    if (!keepAlive) this.#headers.set("connection", "close");
    if (!(timeoutMs > 0)) throw usage("the timeout must be a positive number of milliseconds");
    const port = url.port || (url.protocol === "https:" ? 443 : 80);
    this.origin = `${url.protocol}//${url.hostname}:${port}`;
    this.#base = url.href.replace(/\/+$/, "");
    this.#timeoutMs = Math.min(Math.ceil(timeoutMs), LONGEST_TIMER_MS);
    this.#onUpload = onUpload;
  }

  /** Sends a request. If `cancel` is aborted, it throws that signal's reason. */
  async send(request: Request, cancel: AbortSignal): Promise<HttpResponse | Failure> {
    const headers = new Headers(this.#headers);
    if (request.keyId) headers.set("gpir-key-id", request.keyId);
    if (request.body) headers.set("content-type", "application/octet-stream");
    const total = request.body?.length ?? 0;
    const report = request.path === "/v1/keys" ? this.#onUpload : undefined;

    report?.(0, total);
    const controller = new AbortController();
    const { signal } = controller;
    const abort = () => controller.abort();
    const timer = setTimeout(abort, this.#timeoutMs);
    let answer: HttpResponse | "redirected";
    try {
      cancel.throwIfAborted();
      cancel.addEventListener("abort", abort);
      const prepared = { ...request, url: this.#base + request.path, headers, signal };
      answer = await (report && "XMLHttpRequest" in globalThis
        ? upload(prepared, (sent) => sent < total && report(sent, total))
        : exchange(prepared));
    } catch (error) {
      cancel.throwIfAborted();
      if (signal.aborted) throw this.#error(`timed out after ${this.#timeoutMs} ms`);
      // A browser reports a server that is down and a refused origin as the same error.
      const hint = "origin" in globalThis ? " (it is down, or does not allow this origin)" : "";
      return { cause: describe(error) + hint };
    } finally {
      clearTimeout(timer);
      cancel.removeEventListener("abort", abort);
    }
    if (answer === "redirected") throw this.#error(REDIRECTED);
    if (answer.status === 200) report?.(total, total);
    return answer;
  }

  #error(cause: string): GpirError {
    return new GpirError("connection", `no answer from ${this.origin}: ${cause}`);
  }
}

/** A request with all that is needed to send it. */
type PreparedRequest = Request & { url: string; headers: Headers; signal: AbortSignal };

/** Sends a request with `fetch`, and reads at most `limit` bytes of the response's body. */
async function exchange({ url, headers, signal, body, limit }: PreparedRequest) {
  const response = await fetch(url, {
    method: body ? "POST" : "GET",
    body,
    headers,
    signal,
    // A cached response would stay on the disk, and its validator could name the client.
    cache: "no-store",
    credentials: "omit",
    referrerPolicy: "no-referrer",
    redirect: "manual",
  });
  if (response.type === "opaqueredirect") return "redirected";

  const bytes = new Uint8Array(limit);
  const reader = response.body?.getReader();
  let length = 0;
  while (reader && length < limit) {
    const { done, value } = await reader.read();
    if (done) break;
    bytes.set(value.subarray(0, limit - length), length);
    length += value.length;
  }
  await reader?.cancel();
  const retryAfter = response.headers.get("retry-after");
  return { status: response.status, retryAfter, body: bytes.subarray(0, length) };
}

/**
 * Sends a request with XMLHttpRequest, which unlike `fetch` reports an upload's progress. It
 * notices a redirect only after it has followed it.
 */
function upload(
  { url, headers, signal, body, limit }: PreparedRequest,
  report: (sent: number) => void,
) {
  return new Promise<HttpResponse | "redirected">((resolve, reject) => {
    const request = new XMLHttpRequest();
    const finish = (received: ArrayBuffer) => {
      const retryAfter = request.getResponseHeader("retry-after");
      const answer = { status: request.status, retryAfter, body: new Uint8Array(received) };
      resolve(request.responseURL === url ? answer : "redirected");
    };
    request.open("POST", url);
    request.responseType = "arraybuffer";
    headers.forEach((value, name) => request.setRequestHeader(name, value));
    request.upload.onprogress = ({ loaded }) => report(loaded);
    request.onprogress = ({ loaded }) => {
      if (loaded <= limit) return;
      finish(new ArrayBuffer(0));
      request.abort();
    };
    request.onload = () => finish(request.response as ArrayBuffer);
    request.onerror = request.onabort = () => reject(new Error("the upload failed"));
    signal.onabort = () => request.abort();
    request.send(body);
  });
}
