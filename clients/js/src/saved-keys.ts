// Moves a session's secret and evaluation keys to and from a key store.

import type { Session } from "../wasm/gpir.js";
import { describe, GpirError } from "./error.js";
import { Turns } from "./turns.js";

/** Persistent storage for key files, each of which holds a secret and its evaluation keys. */
export interface KeyStore {
  /** Describes where a key file is stored, for error messages. */
  where(name: string): string;
  /** Whether the user has turned this kind of storage off. */
  isBlocked?(): Promise<boolean>;
  load(name: string): Promise<Uint8Array | undefined>;
  save(name: string, keys: Uint8Array): Promise<void>;
  delete(name: string): Promise<void>;
}

/** One client's key files. Nothing touches the store before `restore`. */
export class SavedKeys {
  #store: KeyStore | undefined;
  /** Whether to go on without the store if it is blocked. */
  readonly #isOptional: boolean;
  /** The names of the key files that the session has not been given yet. */
  #unread: string[] | undefined;
  /** Whether a failed checksum has deleted the key files. No other call may then write one. */
  #isDiscarded = false;
  /** The client's calls run side by side, but use the store one at a time. */
  readonly #turns = new Turns(1);

  constructor(store: KeyStore | undefined, isOptional: boolean) {
    this.#store = store;
    this.#isOptional = isOptional;
  }

  /** Gives the session its stored key files. Once that has succeeded, further calls do nothing. */
  restore(session: Session): Promise<void> {
    return this.#turns.run(async () => {
      if (!this.#unread) {
        if (this.#isOptional && (await this.#store?.isBlocked?.())) this.#store = undefined;
        this.#unread = session.keyFiles();
      }
      for (const name of [...this.#unread]) {
        await this.#withStore("use", name, (store) => restoreFile(session, store, name));
        this.#unread.shift();
      }
    });
  }

  /** Stores a key file, and wipes `keys`. */
  save(name: string, keys: Uint8Array): Promise<void> {
    const saved = this.#turns.run(async () => {
      if (!this.#isDiscarded)
        await this.#withStore("write", name, (store) => store.save(name, keys));
    });
    return saved.finally(() => keys.fill(0));
  }

  /**
   * Deletes the key files of every preset, even if one cannot be deleted. The id of a file that
   * survived would link the client's old evaluation keys to its new ones.
   */
  discard(session: Session): Promise<void> {
    this.#isDiscarded = true;
    return this.#turns.run(async () => {
      const action = "delete, after a failed checksum,";
      const deletions = session
        .keyFiles()
        .map((name) => this.#withStore(action, name, (store) => store.delete(name)));
      await Promise.allSettled(deletions);
      await Promise.all(deletions);
    });
  }

  /** Runs `work` if there is a key store, and reports its failure as a `storage` error. */
  async #withStore(action: string, name: string, work: (store: KeyStore) => Promise<void>) {
    if (!this.#store) return;
    try {
      await work(this.#store);
    } catch (error) {
      const where = this.#store.where(name);
      throw new GpirError("storage", `cannot ${action} ${where}: ${describe(error)}`);
    }
  }
}

async function restoreFile(session: Session, store: KeyStore, name: string): Promise<void> {
  const keys = await store.load(name);
  try {
    if (keys) session.restore(name, keys);
  } catch (error) {
    throw new GpirError("storage", `${describe(error)}; delete it, and new keys will be made`);
  } finally {
    keys?.fill(0);
  }
}
