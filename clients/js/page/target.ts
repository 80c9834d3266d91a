// The fields that say where lookups go: the URL, the token, the pin and the list of databases.

import { byId } from "./dom.js";
import type { Listing, Target } from "./messages.js";

const urlField = byId<HTMLInputElement>("server");
const tokenField = byId<HTMLInputElement>("token");
const pinField = byId<HTMLInputElement>("pin");
const databaseField = byId<HTMLSelectElement>("database");
const picker = byId("picker");

/** The origin that has been sent the token in the field. Editing the token frees it again. */
let tokenOrigin: string | undefined;
/** The URL of the server whose databases are listed. */
let listedUrl: string | undefined;

urlField.value ||= location.origin;
tokenField.addEventListener("input", () => (tokenOrigin = undefined));

/** Reads the fields for a request. It first clears a token or a list that is another server's. */
export function takeTarget(): Target {
  const url = urlField.value.trim();
  if (URL.canParse(url)) {
    const { origin } = new URL(url);
    if (tokenOrigin !== undefined && tokenOrigin !== origin) tokenField.value = "";
    tokenOrigin = origin;
  }
  if (url !== listedUrl) clearListing();
  const token = tokenField.value.trim() || undefined;
  const oprfPublicKey = pinField.value.trim() || undefined;
  return { url, token, oprfPublicKey, database: databaseField.value || undefined };
}

export function clearListing(): void {
  databaseField.replaceChildren();
  picker.hidden = true;
}

/** Offers a server's databases, with `picked` selected. */
export function showListing({ url, databases }: Listing, picked: string): void {
  const prompt = Object.assign(new Option("Choose one…", ""), { disabled: true });
  databaseField.replaceChildren(prompt);
  for (const { name, state } of databases) {
    databaseField.add(new Option(state === "serving" ? name : `${name} (${state})`, name));
  }
  databaseField.value = picked;
  picker.hidden = databases.length === 0;
  listedUrl = url;
}
