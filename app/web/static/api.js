// The server's routes. Addresses are relative, so the page works under any prefix.

const KEY = `coldsnap-token:${location.pathname}`;
const token = takeToken();

/** Moves the token out of the address bar, into storage that only this tab and origin can read. */
function takeToken() {
  const url = new URL(location.href);
  const given = url.searchParams.get("token");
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

class ApiError extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

const UNREACHABLE = { code: "unreachable", message: "The server did not answer. Is it running?" };

async function send(path, { body, signal, headers = {} } = {}) {
  if (token) headers.Authorization = `Bearer ${encodeURI(token)}`;
  if (body) headers["Content-Type"] = "application/json";
  const method = body ? "POST" : "GET";
  const response = await fetch(`api/${path}`, { method, headers, signal, body: JSON.stringify(body) });
  if (response.ok || response.status === 304) return response;
  throw new ApiError((await response.json()).error ?? UNREACHABLE);
}

/** Whatever goes wrong comes out with a code and a message. */
const route = (call) => (...given) =>
  call(...given).catch((error) => {
    throw error instanceof ApiError ? error : new ApiError(UNREACHABLE);
  });

const json = async (path, options) => (await send(path, options)).json();
const receiptOf = async (path, body) => (await json(path, { body })).receipt;
const part = encodeURIComponent;

export const viewer = route((signal) => json("viewer", { signal }));
export const memory = route((id, signal) => json(`memory?workspaceId=${part(id)}`, { signal }));
export const receipt = route((id) => receiptOf(`reviews/${part(id)}`));
export const undo = route((id) => receiptOf(`reviews/${part(id)}/undo`, {}));
export const discard = route((id) => receiptOf(`plans/${part(id)}/discard`, {}));
export const approve = route((id, allowEmpty) => receiptOf(`plans/${part(id)}/approve`, { allowEmpty }));

/** Null if the list is still the one that `tag` came with. */
export const sessions = route(async (tag, signal) => {
  const response = await send("sessions", { signal, headers: tag ? { "If-None-Match": tag } : {} });
  if (response.status === 304) return null;
  return { rows: (await response.json()).sessions, tag: response.headers.get("ETag") };
});

/** Aborting `signal` hangs up, which cancels the proposal. */
export const propose = route(async (sessionId, signal, onProgress) => {
  const response = await send("plans", { body: { sessionId, redo: true }, signal });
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
});
