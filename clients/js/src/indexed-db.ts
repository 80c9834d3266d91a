import type { KeyStore } from "./client.js";

const TABLE = "keys";

/** Keys in an IndexedDB database, which only pages of this origin can read. */
export function indexedDb(database: string): KeyStore {
  /** Each transaction has its own connection, so that deleting the database never has to wait. */
  async function transact<T>(
    mode: IDBTransactionMode,
    ask: (table: IDBObjectStore) => IDBRequest<T>,
  ) {
    const connection = await new Promise<IDBDatabase>((resolve, reject) => {
      const request = indexedDB.open(database);
      request.onupgradeneeded = () => request.result.createObjectStore(TABLE);
      request.onsuccess = () => resolve(request.result);
      request.onerror = () => reject(request.error ?? new Error("it cannot be opened"));
    });
    return new Promise<T>((resolve, reject) => {
      const transaction = connection.transaction(TABLE, mode, { durability: "strict" });
      const request = ask(transaction.objectStore(TABLE));
      transaction.oncomplete = () => resolve(request.result);
      transaction.onabort = () => reject(transaction.error ?? new Error("it was aborted"));
    }).finally(() => connection.close());
  }

  return {
    where: (name) => `${name} in the IndexedDB database ${JSON.stringify(database)}`,
    load: (name) =>
      transact("readonly", (table) => table.get(name) as IDBRequest<Uint8Array | undefined>),
    save: async (name, keys) =>
      void (await transact("readwrite", (table) => table.put(keys, name))),
    delete: (name) => transact("readwrite", (table) => table.delete(name)),
  };
}
