// The user's place, kept across a reload in storage that only this tab can read.

const RETURNING = performance.getEntriesByType("navigation")[0]?.type !== "navigate";

/** What `current` gave when the page was last left. Null on a fresh visit. */
export function kept(name, current) {
  const key = `coldsnap-${name}:${location.pathname}`;
  try {
    const storage = sessionStorage;
    addEventListener("pagehide", () => storage.setItem(key, JSON.stringify(current())));
    return RETURNING ? JSON.parse(storage.getItem(key)) : null;
  } catch {
    return null; // Storage is switched off.
  }
}
