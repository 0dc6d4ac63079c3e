// The dialog in which one class is renamed or deleted, and its samples are moved or deleted.

import { correct, get } from "./api.js";
import { $, confirmed, count, keepInStep, make, thumbnail, toast } from "./elements.js";

const PAGE = 120;
const MOST_SHOWN = 4800;
const ERASED = "The pictures are erased from the device. This cannot be undone.";

const dialog = $("#editor");
let label, limit;
// A span of time also takes in the samples that are not shown, and those that linger on disk after losing
// their slots. Ticking one by hand ends it.
let span = null;

const boxes = () => [...dialog.querySelectorAll("#samples input")];
const ticked = () => boxes().filter((box) => box.checked).map((box) => box.sample.id);
const reachesUnshown = () => span && !$("#more").hidden && boxes().at(-1).checked;
const chosen = () => ({ label, ...(span ?? { ids: ticked() }) });
const described = () => count(ticked().length, "sample") + (reachesUnshown() ? " or more" : "");

function showSelection() {
  const isEmpty = !ticked().length;
  $("#selected").textContent = isEmpty ? "Select samples to move or delete them" : `Move ${described()} to`;
  for (const control of $("#relabel").elements) control.disabled = isEmpty;
}

function selectSince(since) {
  span = since == null ? null : { since, until: (boxes()[0]?.sample.time ?? 0) + 1e-6 };
  if (!span) $("#select").value = "";
  for (const box of boxes()) box.checked = span != null && box.sample.time >= since;
  showSelection();
}

async function load() {
  const asked = label;
  const samples = await get("samples", { label, limit });
  if (asked !== label) return; // another class has been opened meanwhile
  const tile = (sample) => make("label", {}, make("input", { type: "checkbox", sample }), thumbnail(sample));
  keepInStep($("#samples"), samples, (sample) => sample.id, tile);
  $("#more").hidden = samples.length < limit;
  $("#more").disabled = limit >= MOST_SHOWN;
}

export async function edit(name) {
  [label, limit] = [name, PAGE];
  $("#editor-title").textContent = $("#rename input").value = name;
  $("#samples").replaceChildren();
  selectSince(null);
  dialog.showModal();
  await load().catch((error) => toast(`Its samples cannot be shown: ${error.message}.`, true));
}

async function changeSamples(path, body, describe) {
  if (!(await correct(path, body, describe))) return;
  await load().catch(() => dialog.close()); // a class goes with its last sample
  selectSince(null);
}

$("#samples").onchange = () => {
  span = null;
  $("#select").value = "";
  showSelection();
};

// On the daemon's clock, which the viewer's need not match.
$("#select").onchange = async ({ target }) => {
  const [{ time }] = await Promise.all([get("live"), load()]);
  selectSince(target.value ? Math.max(time - target.value, 0) : null);
};

$("#more").onclick = async () => {
  limit += PAGE;
  await load();
  if (span) selectSince(span.since);
};

$("#rename").onsubmit = async (event) => {
  event.preventDefault();
  const to = $("#rename input").value.trim().normalize();
  if (to === label) return;
  const isMerge = [...$("#labels").options].some((option) => option.value === to);
  if (isMerge && !(await confirmed(`Merge ${label} into ${to}?`, `${to} exists, and will get all these samples.`, "Merge"))) return;
  if (await correct("rename-class", { label, to }, () => `${label} is now ${to}.`)) dialog.close();
};

$("#delete-class").onclick = async () => {
  if (!(await confirmed(`Delete ${label}?`, ERASED, "Delete class"))) return;
  if (await correct("delete-class", { label }, () => `Deleted ${label}.`)) dialog.close();
};

$("#relabel").onsubmit = (event) => {
  event.preventDefault();
  const to = $("#relabel input").value.trim();
  changeSamples("relabel-samples", { to, ...chosen() }, (reply) => `Moved ${count(reply.samples, "sample")} to ${to}.`);
};

$("#delete-samples").onclick = async () => {
  if (!(await confirmed(`Delete ${described()}?`, ERASED, "Delete"))) return;
  changeSamples("delete-samples", chosen(), (reply) => `Deleted ${count(reply.samples, "sample")}.`);
};
