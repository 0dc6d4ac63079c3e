// Building the page's elements. Text only ever enters as text nodes, so a label cannot become markup.

export const $ = (selector, within = document) => within.querySelector(selector);
export const percent = (share) => (share == null ? "–" : `${Math.round(100 * share)}%`);
export const span = (ends) => (ends ? `${Math.round(100 * ends[0])}–${percent(ends[1])}` : "");
export const count = (number, thing) => `${number.toLocaleString()} ${thing}${number === 1 ? "" : "s"}`;
export const clock = (seconds) => new Date(1000 * seconds).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Rewriting the same text would make a screen reader say it again.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// One child for each item. Those that stay are not made again, so they keep their focus and their pictures.
export function keepInStep(parent, items, keyOf, create) {
  const old = new Map([...parent.children].map((child) => [child.key, child]));
  const children = items.map((item) => old.get(keyOf(item)) ?? Object.assign(create(item), { key: keyOf(item) }));
  const kept = new Set(children);
  for (const child of old.values()) if (!kept.has(child)) child.remove();
  children.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
  return children;
}

export function thumbnail(sample) {
  const image = (part, alt) => make("img", { loading: "lazy", src: `api/samples/${sample.id}/${part}`, className: part, alt });
  const kinds = ["thumbnail", sample.has_mask ? "" : "unmasked", sample.use === "probe" ? "probe" : ""];
  const title = [clock(sample.time), sample.domain].filter(Boolean).join(", ");
  const masks = sample.has_mask ? [image("mask", "")] : [];
  return make("span", { className: kinds.join(" "), title }, image("image", `Sample ${sample.id}`), ...masks);
}

let toastTimer;

export function toast(text, failed = false) {
  const element = $("#toast");
  element.togglePopover(false); // shown anew, it lies above any dialog
  element.textContent = text;
  element.classList.toggle("failed", failed);
  element.togglePopover(true);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.togglePopover(false), failed ? 8000 : 3500);
}

export function confirmed(title, detail, verb) {
  const dialog = $("#question");
  $("h2", dialog).textContent = title;
  $(".note", dialog).textContent = detail;
  $(".danger", dialog).textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}
