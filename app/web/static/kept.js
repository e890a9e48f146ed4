// What the page holds belongs to one viewer. Their place is kept across a reload, in storage that only this tab can read.

const RETURNING = performance.getEntriesByType("navigation")[0]?.type !== "navigate";
const KEY = `coldsnap-kept:${location.pathname}`;
const before = load();
const keepers = {};
let owner = before.owner ?? null;
let leaving = false;

function load() {
  try {
    const storage = sessionStorage;
    addEventListener("pagehide", () => (leaving ? storage.removeItem(KEY) : storage.setItem(KEY, JSON.stringify(now()))));
    return (RETURNING && JSON.parse(storage.getItem(KEY))) || {};
  } catch {
    return {}; // Storage is switched off.
  }
}

const now = () => owner && { owner, ...Object.fromEntries(Object.entries(keepers).map(([name, current]) => [name, current()])) };

/** What `current` gave when the page was last left. Null on a fresh visit. */
export function kept(name, current) {
  keepers[name] = current;
  return before[name] ?? null;
}

/**
 * Told whom each reply is for, or null for nobody. For any but the page's owner it never resolves:
 * the page is loaded anew, so that no row, filter, draft or dialog can be overlooked.
 */
export async function admit(viewer) {
  owner ??= viewer;
  if (owner === viewer && !leaving) return;
  if (!leaving) location.replace(location.pathname + location.search);
  leaving = document.body.hidden = true;
  await new Promise(() => {});
}
