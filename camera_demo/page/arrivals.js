// A list that new rows arrive in. They wait while it is in use, or a click would land on another row than was meant.

import { $, count, setText } from "./elements.js";

// Returns the function that gives, of all the items, those to show now.
export function steadyList(section, thing, redraw, isBusy = () => false) {
  const [list, button] = [$(".arriving", section), $(".show-new", section)];
  let shown = new Set();
  button.onclick = () => {
    shown = new Set();
    redraw();
  };
  return (items) => {
    const old = items.filter(({ id }) => shown.has(id));
    const visible = old.length && (isBusy() || list.matches(":hover, :focus-within")) ? old : items;
    shown = new Set(visible.map(({ id }) => id));
    setText(button, `Show ${count(items.length - visible.length, `new ${thing}`)}`);
    button.classList.toggle("idle", visible.length === items.length);
    return visible;
  };
}
