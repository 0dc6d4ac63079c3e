// The live picture, and where things lie on it. A box is [x, y, width, height] in its pixels.

import { request } from "./api.js";
import { $ } from "./elements.js";

const image = $("#picture");
export const overlay = $("#overlay");
export const picture = { frame: 0, width: 1, height: 1, isFrozen: false };
let fetched = 0;

// A frozen picture is still fetched, since the app follows a new box through the frames that it has sent.
// Returns where the selection's box is now, or null if it is lost.
export async function showPicture(selection = "") {
  const response = await request("picture", { after: fetched, selection }, { signal: AbortSignal.timeout(10_000) });
  const box = JSON.parse(response.headers.get("Selected"));
  if (response.status === 204) return box;
  fetched = Number(response.headers.get("Frame"));
  const jpeg = await response.blob();
  if (picture.isFrozen) return box;
  const old = image.src;
  image.src = URL.createObjectURL(jpeg);
  picture.frame = fetched;
  await image.decode().finally(() => URL.revokeObjectURL(old));
  Object.assign(picture, { width: image.naturalWidth, height: image.naturalHeight });
  image.hidden = overlay.hidden = false;
  $("#stage").style.setProperty("--aspect", picture.width / picture.height);
  return box;
}

export function pointOf({ clientX, clientY }) {
  const { left, top, width, height } = overlay.getBoundingClientRect();
  const within = (share) => Math.min(Math.max(share, 0), 1);
  return { x: picture.width * within((clientX - left) / width), y: picture.height * within((clientY - top) / height) };
}

export function place(element, [x, y, width, height]) {
  const [across, down] = [picture.width, picture.height].map((side) => (pixels) => `${(100 * pixels) / side}%`);
  Object.assign(element.style, { left: across(x), top: down(y), width: across(width), height: down(height) });
}

export function drawCut(canvas, box, source = image) {
  [canvas.width, canvas.height] = box.slice(2);
  canvas.getContext("2d").drawImage(source, ...box, 0, 0, canvas.width, canvas.height);
}
