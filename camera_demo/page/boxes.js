// What is found: its boxes and counts, their switch, and the dialog that corrects one.

import { post, request } from "./api.js";
import { $, keepInStep, make, percent, setText, toast } from "./elements.js";
import { drawCut, picture, place } from "./picture.js";
import { domain } from "./teaching.js";

const HUE_STEP = 100; // four classes lie far apart, and eighteen differ
const NAME_ROOM = 0.08; // of the picture's height

const dialog = $("#box-correction");
const toggle = $("#find");
let labels = [];
let chosen;
let switchedAt = 0;

const colourOf = (label) => `oklch(0.8 0.16 ${200 + HUE_STEP * labels.indexOf(label)})`;

export function knowLabels(all) {
  labels = all;
}

function drawBoxes(objects) {
  const newBox = () => make("button", { className: "found", type: "button" }, make("span"));
  keepInStep($("#found"), objects, (object) => object.id, newBox).forEach((button, index) => {
    const { label, confidence, box } = (button.object = objects[index]);
    place(button, box);
    setText($("span", button), `${label} ${percent(confidence)}`);
    button.ariaLabel = `Correct the box of ${label}`;
    button.classList.toggle("at-top", box[1] < NAME_ROOM * picture.height);
    button.classList.toggle("at-right", box[0] > 0.6 * picture.width);
    button.style.setProperty("--colour", colourOf(label));
    // A small box inside a large one must stay within reach.
    button.style.zIndex = Math.round(1000 * (1 - (box[2] * box[3]) / (picture.width * picture.height)));
  });
}

function showCounts(objects) {
  const counts = new Map(objects.map((object) => object.label).sort().map((label) => [label, 0]));
  for (const { label } of objects) counts.set(label, counts.get(label) + 1);
  const chip = ([label, number]) => make("span", {}, make("b", {}, String(number)), ` ${label}`);
  const rows = [...counts];
  keepInStep($("#counts div"), rows, JSON.stringify, chip).forEach((element, index) => {
    element.style.setProperty("--colour", colourOf(rows[index][0]));
  });
  $("#counts .unsure").hidden = objects.length > 0;
}

// `objects` is null while nothing is looked for.
export function showBoxes({ on = toggle.checked, objects = null }, askedAt = 0) {
  if (askedAt > switchedAt) toggle.checked = on;
  document.body.classList.toggle("finding", objects != null);
  $("#counts").hidden = objects == null;
  showCounts(objects ?? []);
  if (!picture.isFrozen) drawBoxes(objects ?? []);
}

toggle.onchange = async () => {
  switchedAt = Infinity; // or an answer that is on its way would switch it back
  await post("boxes", { on: toggle.checked }).catch((error) => toast(`That did not work: ${error.message}.`, true));
  switchedAt = performance.now();
};

async function keepBox(path, body, as) {
  dialog.close();
  try {
    await post(path, { ...body, ...chosen });
    toast(`Kept this box as ${as}.`);
  } catch (error) {
    toast(`The box was not kept: ${error.message}.`, true);
  }
}

const correctTo = (label) => keepBox("correct", { label, domain: domain() }, label);

export async function correctBox({ label, found }) {
  chosen = found;
  const canvas = $("canvas", dialog);
  canvas.width = 0;
  $("h2", dialog).textContent = `Found as ${label}. It is…`;
  $("input", dialog).value = "";
  $("[role=group]", dialog).replaceChildren(...labels.map((name) => make("button", { onclick: () => correctTo(name) }, name)));
  dialog.showModal();
  try {
    const frame = await createImageBitmap(await (await request(`published/${found.frame}`)).blob());
    if (chosen === found) drawCut(canvas, found.box, frame);
  } catch (error) {
    toast(`That cannot be shown: ${error.message}.`, true);
  }
}

$("#new-name").onsubmit = (event) => {
  event.preventDefault();
  correctTo($("input", dialog).value.trim());
};
$("#nothing").onclick = () => keepBox("none-of-these", {}, "an example of nothing");
