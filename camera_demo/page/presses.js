// Tells a click on the picture from a drag, and hands it to the tool in use.

import { overlay } from "./picture.js";

const DRAG_PIXELS = 8;

const tools = {};
let press = null;
let afterClick = null;

// `begin` is given the event of the press. It returns nothing, or any of `move`, `drop`, `click` and `cancel`.
export function whileToolIs(tool, begin) {
  tools[tool] = begin;
}

overlay.onpointerdown = (event) => {
  if (event.button) return;
  press?.gesture.cancel?.(); // a second finger zooms
  const gesture = !press && tools[document.body.dataset.tool]?.(event);
  press = gesture ? { start: event, gesture, isDrag: false } : null;
  if (press) overlay.setPointerCapture(event.pointerId);
};

const ofThePress = (handle) => (event) => event.pointerId === press?.start.pointerId && handle(event, press);

overlay.onpointermove = ofThePress((event, { start, gesture }) => {
  press.isDrag ||= Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) > DRAG_PIXELS;
  if (press.isDrag) gesture.move?.(event);
});

overlay.onpointerup = ofThePress((event, { gesture, isDrag }) => {
  press = null;
  afterClick = isDrag ? null : gesture.afterClick;
  gesture[isDrag ? "drop" : "click"]?.(event);
});

overlay.onpointercancel = ofThePress((_, { gesture }) => {
  press = null;
  gesture.cancel?.();
});

// A gesture's `afterClick` may open a dialog. Opened any sooner, that would take the click that ends a tap.
overlay.addEventListener("click", () => {
  afterClick?.();
  afterClick = null;
});
overlay.oncontextmenu = (event) => {
  if (press) event.preventDefault(); // a finger that rests before it drags
};
