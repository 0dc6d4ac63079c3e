// The ways to teach: drawing a box, holding a button, correcting an answer, and giving files.

import { post, request, sleep } from "./api.js";
import { $, count, keepInStep, make, toast } from "./elements.js";
import { dropSelectionUnless, selection, showSelection } from "./selection.js";

const FRAME_MILLISECONDS = 200;
const SCROLL_MILLISECONDS = 250; // a finger that only scrolls past a button must not teach
const FIRST_FRAMES = 5; // of a box, however briefly it is taught
const BUSY = 429;

export const shown = { frame: 0 };
export const domain = () => $("#domain").value.trim();
let holding = null;
let lesson = null;

function typedLabel() {
  const label = $("#label").value.trim();
  if (!label) {
    toast("Type the name of the thing first.", true);
    $("#label").focus();
  }
  return label;
}

async function teachBox(box, label) {
  const { samples } = box; // Undo gives the box a new list
  const reply = await post("teach-box", { label, domain: domain(), selection: box.id, frame: box.frame });
  samples.push(reply.sample);
  Object.assign(box, { label, frame: reply.frame });
  showSelection();
}

// The selected box, or else the whole frame. A new lesson takes over from one that is under way.
async function teach(label, isHeld = () => false) {
  dropSelectionUnless(label);
  const mine = (lesson = {});
  const box = selection;
  const samples = box?.samples;
  const goesOn = () => lesson === mine && selection === box && box?.samples === samples && (isHeld() || samples?.length < FIRST_FRAMES);
  let [frame, taught] = [0, 0];
  const say = (text) => Object.assign($("#recording"), { hidden: false, textContent: text });
  say(`Teaching ${label}`);
  try {
    while (goesOn()) {
      const due = sleep(FRAME_MILLISECONDS);
      try {
        if (box) await teachBox(box, label);
        else ({ frame } = await post("teach", { label, domain: domain(), frame }));
        say(`Teaching ${label}: ${count(++taught, "frame")}`);
      } catch (error) {
        if (error.status !== BUSY) throw error;
        say("Waiting for the learner to catch up");
      }
      await due;
    }
    if (lesson === mine) toast(`Taught ${count(taught, "frame")} of ${label}.${taught < 3 ? " Keep the button down to teach more." : ""}`);
  } catch (error) {
    if (lesson === mine) toast(`Teaching stopped after ${count(taught, "frame")}: ${error.message}.`, true);
  }
  if (lesson === mine) $("#recording").hidden = true;
}

export function offerToTeach() {
  ($("#label").value.trim() ? $("#teach-box") : $("#label")).focus({ preventScroll: true });
}

export function teachSelection() {
  const label = $("#label").value.trim();
  if (label) return teach(label);
  toast("Now type its name, and press Enter.");
  $("#label").focus();
}

async function teachWhileHeld(button, label, delay) {
  const hold = (holding = { button });
  if (delay) await sleep(delay);
  if (holding !== hold) return;
  button.classList.add("held");
  await teach(label, () => holding === hold);
  if (holding === hold) holding = null;
  button.classList.toggle("held", holding?.button === button);
}

// By pointer, or by Space or Enter. A screen reader can only click, so that starts it, and the next click ends it.
export function holdToTeach(button, labelOf) {
  const start = (delay = 0) => {
    const label = holding ? "" : labelOf();
    if (label) teachWhileHeld(button, label, delay);
  };
  const stop = () => (holding = null);
  const onKey = (act) => (event) => {
    if (event.key !== " " && event.key !== "Enter") return;
    event.preventDefault();
    if (!event.repeat) act();
  };
  button.onpointerdown = (event) => {
    if (event.button) return;
    event.preventDefault();
    button.setPointerCapture(event.pointerId);
    button.focus({ preventScroll: true });
    start(event.pointerType === "touch" ? SCROLL_MILLISECONDS : 0);
  };
  button.onkeydown = onKey(start);
  button.onkeyup = onKey(stop);
  button.onpointerup = button.onpointercancel = button.onblur = stop;
  button.onclick = (event) => {
    if (!event.detail && !event.pointerType) (holding ? stop : start)();
  };
  button.oncontextmenu = (event) => event.preventDefault();
}

async function teachFiles(files, label) {
  if (!label) return;
  const failures = [];
  for (const [index, file] of files.entries()) {
    toast(`Adding ${index + 1} of ${count(files.length, "file")} to ${label}…`);
    for (;;) {
      const error = await request("file", { label, domain: domain() }, { method: "POST", body: file }).then(() => null, (failure) => failure);
      if (error?.status !== BUSY) {
        if (error) failures.push(`${file.name}: ${error.message}`);
        break;
      }
      await sleep(500);
    }
  }
  const skipped = failures.length ? ` Skipped ${failures.length}, such as ${failures[0]}.` : "";
  toast(`Added ${count(files.length - failures.length, "picture")} to ${label}.${skipped}`, failures.length > 0);
}

export function takeDrops(element, labelOf) {
  element.ondragover = () => element.classList.add("dropping");
  element.ondragleave = () => element.classList.remove("dropping");
  element.ondrop = (event) => {
    element.classList.remove("dropping");
    if (event.dataTransfer.files.length) teachFiles([...event.dataTransfer.files], labelOf());
  };
}

async function keepFrame(path, body, as) {
  try {
    await post(path, { ...body, frame: shown.frame ?? 0 });
    toast(`Kept this frame as ${as}.`);
  } catch (error) {
    toast(`The frame was not kept: ${error.message}.`, true);
  }
}

const correctTo = (label) => keepFrame("correct", { label, domain: domain() }, label);

export function offerCorrections(labels) {
  $("#correction").hidden = !labels.length;
  keepInStep($("#correction div"), labels, String, (label) => make("button", { onclick: () => correctTo(label) }, label));
  keepInStep($("#labels"), labels, String, (value) => make("option", { value }));
}

$("#none-of-these").onclick = () => keepFrame("none-of-these", {}, "an example of an unknown");
holdToTeach($("#hold"), typedLabel);
takeDrops($("#live"), typedLabel);
// Or the browser would leave the page to show a file that is dropped beside a target.
document.ondragover = document.ondrop = (event) => event.preventDefault();
$("#teach").onkeyup = (event) => {
  if (event.key !== "Enter" || !event.target.matches("input")) return;
  $("#hold").focus();
  if (selection && !selection.samples.length) teachSelection();
};
$("#teach-box").onclick = teachSelection;
$("#choose").onclick = () => {
  if (typedLabel()) $("#files").click();
};
$("#files").onchange = ({ target }) => {
  teachFiles([...target.files], typedLabel());
  target.value = "";
};
