// A listing reads only headers. This has the server read the logs, first those on the screen.

import * as api from "./api.js";
import { catalog, setDamage } from "./catalog.js";
import { byId } from "./dom.js";
import { shownRows } from "./list.js";
import { showSessions } from "./sessions.js";

let checking = false;
let settled = null; // The latest question that was answered in full.

/** Beside the refreshes, which would keep cancelling the read of a long log. */
export async function checkLogs() {
  if (checking || byId("sessions").hidden || !catalog.listed) return;
  const positions = shownPositions();
  const { logs } = catalog;
  if (logs === settled?.logs && (!catalog.unchecked || String(positions) === settled.positions)) return;
  checking = true;
  const found = await api.damage(positions).catch(() => null); // The next listing says what has failed.
  checking = false;
  if (!found) return;
  settled = found.due ? null : { logs, positions: String(positions) };
  setDamage(found);
  if (byId("sessions").hidden) return;
  showSessions();
  if (String(shownPositions()) !== String(positions)) checkLogs();
}

const shownPositions = () => shownRows().map((row) => row.position);

addEventListener("turned", checkLogs);
// Not every store tells when a log was written.
byId("refresh").addEventListener("click", () => (settled = null));
