import { LONGEST_TIMER_MS } from "./abort.js";
import { DeadlineError } from "./error.js";

/** What can end one call early: its caller's signal, and its deadline. */
export class Interruption {
  /** What went wrong with the call's last request, if anything did. */
  lastFailure: string | undefined;
  readonly #controller = new AbortController();
  /** Aborted with the reason of the caller's signal, or with a `DeadlineError`. */
  readonly signal = this.#controller.signal;
  readonly #cancel: AbortSignal | undefined;
  readonly #onCancel = () => this.#controller.abort(this.#cancel?.reason);
  readonly #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(origin: string, cancel: AbortSignal | undefined, deadlineMs = Infinity) {
    this.#cancel = cancel;
    if (cancel?.aborted) this.#onCancel();
    cancel?.addEventListener("abort", this.#onCancel);
    if (deadlineMs > LONGEST_TIMER_MS) return;
    this.#timer = setTimeout(() => {
      const cause = this.lastFailure ? `; the last try failed: ${this.lastFailure}` : "";
      const message = `the deadline passed before ${origin} had answered${cause}`;
      this.#controller.abort(new DeadlineError(message));
    }, deadlineMs);
  }

  /** From now on, neither the signal nor the deadline ends the call. */
  disarm(): void {
    clearTimeout(this.#timer);
    this.#cancel?.removeEventListener("abort", this.#onCancel);
  }
}
