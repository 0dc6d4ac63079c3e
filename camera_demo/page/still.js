// The paused frame on which regions are taught, so that what is taught is what was seen.

import { get, send } from "./api.js";
import { $ } from "./elements.js";
import { cannotShow } from "./messages.js";
import { display, picture } from "./picture.js";
import { on, scope } from "./scope.js";
import { redraw, regions } from "./site.js";
import { select } from "./tools.js";

const KEPT_MILLISECONDS = 9 * 60_000; // the app keeps it for ten minutes

// Null while the picture is live. `frame` is null until it is shown, and `answers` are the regions' at that time.
// By region, `marks` are what the user has said since. By region or box, `stored` is the last lesson that the daemon took.
export let still = null;

export async function pause() {
  if (still) return;
  const answers = new Map(regions().map(({ name, state, label, confidence, counts, objects }) => [name, { state, label, confidence, counts, objects }]));
  const [own, about] = [(still = { frame: null, answers, marks: new Map(), stored: new Map(), thing: null }), scope];
  picture.isPaused = true;
  $("#paused").hidden = $("#resume").hidden = false;
  setTimeout(() => still === own && resume(), KEPT_MILLISECONDS);
  try {
    const { frame } = await send("still", {}, { about });
    const jpeg = await get(`still/${frame}`, {}, { camera: about.camera });
    if (still !== own) return;
    await display(jpeg);
    own.frame = frame;
    redraw();
  } catch (error) {
    if (still === own) resume();
    cannotShow(error);
  }
}

export function resume() {
  if (!still) return;
  still = null;
  picture.isPaused = false;
  $("#paused").hidden = $("#resume").hidden = true;
  select([]);
}

$("#resume").onclick = resume;
on("camera tool", resume);
