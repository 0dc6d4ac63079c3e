// A stored sample's picture, and the switch that shows its mask.

import { url } from "./api.js";
import { $, clock, make } from "./elements.js";

export function thumbnail(sample, about) {
  const image = (part, alt) => make("img", { loading: "lazy", src: url(`samples/${sample.id}/${part}`, {}, about), className: part, alt });
  const kinds = ["thumbnail", sample.has_mask ? "" : "unmasked", sample.use === "probe" ? "probe" : ""];
  const title = [clock(sample.time), sample.domain].filter(Boolean).join(", ");
  const masks = sample.has_mask ? [image("mask", "")] : [];
  return make("span", { className: kinds.join(" "), title }, image("image", `Sample ${sample.id}`), ...masks);
}

for (const box of [$("#masks"), $("#editor-masks")]) {
  box.onchange = () => {
    $("#masks").checked = $("#editor-masks").checked = document.body.classList.toggle("masks", box.checked);
  };
}
