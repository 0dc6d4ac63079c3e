// On the picture, a drag draws a box, a click on a found box corrects it, and any other click grows one.

import { correctBox } from "./boxes.js";
import { overlay, picture, pointOf } from "./picture.js";
import { drawOutline, select } from "./selection.js";
import { offerToTeach, teachSelection } from "./teaching.js";

const DRAG_PIXELS = 8;

let press = null;
let tapped = null;

function boxTo(event) {
  const [from, to] = [press.point, pointOf(event)];
  return [Math.min(from.x, to.x), Math.min(from.y, to.y), Math.abs(from.x - to.x), Math.abs(from.y - to.y)];
}

// The picture stands still from the press until the app has the box, so the box is on the frame that was seen.
async function selectOnStill(path, where) {
  picture.isFrozen = true;
  overlay.ariaBusy = "true";
  const isSelected = await select(path, where);
  picture.isFrozen = false;
  overlay.ariaBusy = "false";
  return isSelected;
}

overlay.onpointerdown = (event) => {
  if (event.button || picture.isFrozen) return;
  overlay.setPointerCapture(event.pointerId);
  picture.isFrozen = true;
  press = { start: event, point: pointOf(event), found: event.target.closest(".found")?.object, isDrag: false };
};

overlay.onpointermove = (event) => {
  if (event.pointerId !== press?.start.pointerId) return;
  press.isDrag ||= Math.hypot(event.clientX - press.start.clientX, event.clientY - press.start.clientY) > DRAG_PIXELS;
  if (press.isDrag) drawOutline(boxTo(event));
};

overlay.onpointerup = async (event) => {
  if (event.pointerId !== press?.start.pointerId) return;
  const [{ isDrag, point, found }, box] = [press, boxTo(event)];
  press = null;
  tapped = isDrag ? null : found;
  if (isDrag) {
    if (await selectOnStill("select", { box })) teachSelection();
  } else if (found) picture.isFrozen = false;
  else if (await selectOnStill("grow", point)) offerToTeach();
};

overlay.onpointercancel = (event) => {
  if (event.pointerId !== press?.start.pointerId) return;
  press = null;
  picture.isFrozen = false;
};

// Opened any sooner, the dialog would take the click that ends a tap. One with no detail is a key's.
overlay.onclick = (event) => {
  const found = event.detail ? tapped : event.target.closest(".found")?.object;
  tapped = null;
  if (found) correctBox(found);
};
overlay.oncontextmenu = (event) => {
  if (press) event.preventDefault(); // a finger that rests before it drags
};
