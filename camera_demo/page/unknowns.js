// The card of the examples that are none of the classes.

import { correct, get } from "./api.js";
import { $, confirmed, count, keepInStep, setText, thumbnail } from "./elements.js";

const THUMBNAILS = 6;

const card = $("#unknowns");
let newest = [];

export async function showUnknowns(held) {
  card.hidden = !held;
  setText($(".note", card), `${count(held, "example")} of what to call unknown`);
  newest = held ? await get("samples", { unknown: true, limit: THUMBNAILS }) : [];
  keepInStep($(".thumbnails", card), newest, (sample) => sample.id, thumbnail);
}

async function erase(question, chosen) {
  if (!(await confirmed(question, "This cannot be undone.", "Delete"))) return;
  correct("delete-samples", { unknown: true, ...chosen }, (reply) => `Deleted ${count(reply.samples, "example")}.`);
}

$("#delete-newest-unknown").onclick = () => {
  if (newest.length) erase("Delete the newest example of an unknown?", { ids: [newest[0].id] });
};
$("#delete-unknowns").onclick = () => erase("Delete every example of an unknown?", {});
