// The server's routes. Addresses are relative, so the page works under any prefix.

import { admit } from "./kept.js";

const KEY = `coldsnap-token:${location.pathname}`;
const token = takeToken();

/** Moves the token out of the address bar, into storage that only this tab and origin can read. */
function takeToken() {
  const url = new URL(location.href);
  const given = new URLSearchParams(url.search.replaceAll("+", "%2B")).get("token"); // A + is no space.
  if (given !== null) {
    url.searchParams.delete("token");
    history.replaceState(null, "", url);
  }
  try {
    if (given) sessionStorage.setItem(KEY, given);
    return sessionStorage.getItem(KEY);
  } catch {
    return given; // Storage is switched off, so a reload needs the full address again.
  }
}

/** It has a `code` and a `message`, and whatever else the server said. */
export class ApiError extends Error {
  constructor(fields) {
    super(fields.message);
    Object.assign(this, fields);
  }
}

const UNREACHABLE = {
  code: "unreachable",
  message: "The server does not answer. If `coldsnap serve` has stopped, start it again and open the new address that it prints.",
};
const LOCKED = {
  code: "unauthorized",
  message: "Each start of `coldsnap serve` has a new token. Open the whole new address that it printed, or sign in to the Host.",
};

async function send(path, { body, signal, headers = {} } = {}) {
  // A header is bytes, so the token goes as its UTF-8.
  if (token) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
  if (body) headers["Content-Type"] = "application/json";
  const method = body ? "POST" : "GET";
  const response = await fetch(`api/${path}`, { method, headers, signal, body: JSON.stringify(body), redirect: "manual" });
  const viewer = response.headers.get("Coldsnap-Viewer"); // A proxy's own error names none.
  // A sign-in that stands before the page may redirect or forbid instead. A forbidden POST may be its check of forms.
  const locked = response.status === 401 || response.type === "opaqueredirect" || (response.status === 403 && !viewer && !body);
  if (viewer || locked) await admit(viewer);
  if (response.ok || response.status === 304) return response;
  throw new ApiError(locked ? LOCKED : ((await response.json()).error ?? UNREACHABLE));
}

/** Whatever goes wrong comes out with a code and a message. */
const route = (call) => (...given) =>
  call(...given).catch((error) => {
    throw error instanceof ApiError ? error : new ApiError(UNREACHABLE);
  });

const json = async (path, options) => (await send(path, options)).json();
const receiptOf = async (path, body) => (await json(path, { body })).receipt;
const entryOf = async (path, body) => (await json(path, { body })).entry;
const part = encodeURIComponent;

export const viewer = route((signal) => json("viewer", { signal }));
export const memory = route((id, signal) => json(`memory?workspaceId=${part(id)}`, { signal }));
export const status = route((signal) => json("status", { signal }));
export const workspaces = route(async (signal) => (await json("workspaces", { signal })).workspaces);
export const damage = route((positions) => json(`damage?${new URLSearchParams(positions.map((at) => ["row", at]))}`));
export const waiting = route(async (signal) => (await json("plans", { signal })).plans);
export const waitingPlan = route(async (id, signal) => (await json(`reviews/${part(id)}/plan`, { signal })).plan);
export const search = route((asked, signal) => json(`memory/search?${new URLSearchParams(asked)}`, { signal }));
export const searchHistory = route((asked, signal) => json(`history?${new URLSearchParams(asked)}`, { signal }));
export const turnsAround = route((asked, signal) => json(`history/turns?${new URLSearchParams(asked)}`, { signal }));
export const pin = route((body) => json("memory/pin", { body }));
export const promote = route((body) => json("memory/promote", { body }));
export const merge = route((id, only) => entryOf(`tidyings/${part(id)}/approve`, { only }));
export const addRecord = route((body) => entryOf("memory/add", body));
export const editRecord = route((body) => entryOf("memory/edit", body));
export const removeRecord = route((body) => entryOf("memory/remove", body));
export const forget = route(async (body) => (await json("memory/forget", { body })).forgotten);
export const entry = route((id) => entryOf(`entries/${part(id)}`));
export const undo = route((id) => entryOf(`entries/${part(id)}/undo`, {}));
export const turns = route(async (id, signal) => (await json(`reviews/${part(id)}/turns`, { signal })).turns);
export const receipt = route((id) => receiptOf(`reviews/${part(id)}`));
export const discard = route((id) => receiptOf(`plans/${part(id)}/discard`, {}));
export const approve = route((id, allowEmpty, only) => receiptOf(`plans/${part(id)}/approve`, { allowEmpty, only }));
export const accept = route((id, only) => entryOf(`reviews/${part(id)}/accept`, { only }));

/** Null if the list is still the one that `tag` came with. */
export const sessions = route(async (tag, signal) => {
  const response = await send("sessions", { signal, headers: tag ? { "If-None-Match": tag } : {} });
  if (response.status === 304) return null;
  return { ...(await response.json()), tag: response.headers.get("ETag") };
});

export const propose = route((sessionId, ...rest) => planOf("plans", { sessionId, redo: true }, ...rest));
export const tidy = route((workspaceId, ...rest) => planOf("tidyings", { workspaceId }, ...rest));

/** Aborting `signal` hangs up, which cancels the model's work. */
async function planOf(path, body, signal, onProgress) {
  const response = await send(path, { body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = unread + lines[0];
    unread = lines.pop();
    for (const line of lines) {
      const { progress, plan, error } = JSON.parse(line);
      if (error) throw new ApiError(error);
      if (plan) return plan;
      if (progress) onProgress(progress);
    }
  }
  throw new ApiError(UNREACHABLE);
}
