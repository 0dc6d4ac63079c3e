// On a camera that is watched whole, a drag draws a box, a click on a found box corrects it, and any other click grows one.

import { correctBox } from "./boxes.js";
import { between } from "./geometry.js";
import { overlay, picture, pointOf } from "./picture.js";
import { whileToolIs } from "./presses.js";
import { drawOutline, select } from "./selection.js";
import { offerToTeach, teachSelection } from "./teaching.js";

const thaw = () => (picture.isFrozen = false);

// The picture stands still from the press until the app has the box, so the box is on the frame that was seen.
async function selectOnStill(path, where) {
  overlay.ariaBusy = "true";
  const isSelected = await select(path, where);
  thaw();
  overlay.ariaBusy = "false";
  return isSelected;
}

whileToolIs("whole", (start) => {
  if (picture.isFrozen) return null;
  picture.isFrozen = true;
  const [point, found] = [pointOf(start), start.target.closest(".found")?.object];
  return {
    move: (event) => drawOutline(between(point, pointOf(event))),
    drop: async (event) => (await selectOnStill("select", { box: between(point, pointOf(event)) })) && teachSelection(),
    click: found ? thaw : async () => (await selectOnStill("grow", point)) && offerToTeach(),
    afterClick: found && (() => correctBox(found)),
    cancel: thaw,
  };
});
