// The box that the user has drawn. While there is one, teaching is about it, and not about the whole frame.

import { correct, post } from "./api.js";
import { $, count, setText, toast } from "./elements.js";
import { drawCut, picture, place } from "./picture.js";

const outline = $("#outline");
const untaught = () => ({ label: null, frame: 0, samples: [] });

export let selection = null;

export function drawOutline(box) {
  outline.hidden = !box;
  if (box) place(outline, box);
}

export function showSelection() {
  const { samples = [], isLost } = selection ?? {};
  const states = samples.length
    ? ["The box follows it.", "The box has lost it. Draw another."]
    : ["Is this it?", "It has gone, but can still be taught."];
  setText($("#selection .note"), states[Number(Boolean(isLost))]);
  setText($("#hold"), selection ? "Hold to teach the box" : "Hold to teach");
  $("#selection").hidden = !selection;
  $("#no-selection").hidden = Boolean(selection);
  $("#teach-box").hidden = samples.length > 0;
  $("#undo").hidden = !samples.length;
}

// Returns whether it worked.
export async function select(path, where) {
  try {
    const { id, box } = await post(path, { ...where, frame: picture.frame });
    selection = { id, isLost: false, ...untaught() };
    drawCut($("#selection canvas"), box);
    drawOutline(box);
    showSelection();
    return true;
  } catch (error) {
    toast(`No box: ${error.message}.`, true);
    return false;
  }
}

export function deselect() {
  if (selection) post("deselect", { selection: selection.id }).catch(() => {}); // it also ends by itself
  selection = null;
  drawOutline(null);
  showSelection();
}

export function moveSelection(id, box) {
  if (picture.isFrozen || selection?.id !== id) return;
  drawOutline(box);
  if (!selection) return;
  selection.isLost = !box;
  showSelection();
}

// A box that has been taught under another name is left over from the thing before.
export function dropSelectionUnless(label) {
  if (selection?.samples.length && selection.label !== label) deselect();
}

$("#undo").onclick = async () => {
  const undone = selection;
  const ids = undone.samples;
  Object.assign(undone, untaught());
  const hasWorked = await correct("delete-samples", { ids }, () => `Took back ${count(ids.length, "frame")}.`);
  if (!hasWorked) undone.samples.push(...ids);
  showSelection();
};
$("#deselect").onclick = deselect;
$("#label").oninput = ({ target }) => dropSelectionUnless(target.value.trim());
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !$("dialog[open]")) deselect();
});
