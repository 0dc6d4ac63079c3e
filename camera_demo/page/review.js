// The dialog of labels that may be wrong. Decisions are collected and applied together, since a correction makes a snapshot.

import { correct } from "./actions.js";
import { get } from "./api.js";
import { ask, confirmed, open } from "./dialogs.js";
import { $, count, make, setText } from "./elements.js";
import { cannotShow } from "./messages.js";
import { classFor } from "./names.js";
import { thumbnail } from "./thumbnails.js";

const ERASE = Symbol("erase");

const dialog = $("#suspects");
// One opening of the dialog. `decisions` gives a sample's class, which may be its own, or ERASE.
let reviewing;

function showDecisions() {
  const { decisions } = reviewing;
  for (const row of $(".rows", dialog).children) row.show(decisions.get(row.sample));
  setText($("#apply"), decisions.size ? `Apply ${count(decisions.size, "decision")}` : "Apply");
  $("#apply").disabled = !decisions.size;
}

function decide(sample, decision) {
  if (decision) reviewing.decisions.set(sample, decision);
  else reviewing.decisions.delete(sample);
  showDecisions();
}

function suspectRow(sample, labels) {
  const choice = (words, decision, className = "") => make("button", { decision, className, onclick: () => decide(sample, decision) }, words);
  const [right, move, erase] = [choice("This is right", sample.label), choice(`It is ${sample.likelier}`, sample.likelier), choice("Delete", ERASE, "danger")];
  const others = labels.filter((label) => label !== sample.label && label !== sample.likelier);
  const other = make("select", { ariaLabel: "Another class", hidden: !others.length, onchange: () => decide(sample, other.value) });
  other.append(new Option("Another…", ""), ...others.map((label) => new Option(label, label)));
  const undo = choice("Undecide", undefined, "link");
  const show = (decision) => {
    for (const button of [right, move, erase]) button.ariaPressed = String(button.decision === decision);
    other.value = others.includes(decision) ? decision : "";
    other.classList.toggle("chosen", Boolean(other.value));
    undo.style.visibility = decision ? "" : "hidden";
  };
  const words = make("p", {}, "Taught as ", make("b", {}, sample.label), make("small", {}, `looks like ${sample.likelier}`), undo);
  return make("li", { sample, show }, thumbnail(sample, reviewing.about), words, make("div", { className: "actions" }, right, move, other, erase));
}

async function load() {
  const [note, list] = [$(".note", dialog), $(".rows", dialog)];
  setText(note, "Looking…");
  list.replaceChildren();
  reviewing.decisions.clear();
  showDecisions();
  try {
    const [{ samples, has_more: hasMore }, labels] = await Promise.all(["suspects", "labels"].map((path) => get(path, {}, reviewing.about)));
    const found = hasMore
      ? `These are the ${samples.length} most doubtful samples. More will show once you have applied some decisions.`
      : `${count(samples.length, "sample looks", "samples look")} about as much like another class as like the one taught, or more. The most doubtful come first.`;
    setText(note, samples.length ? found : "No label is in doubt.");
    list.append(...samples.map((sample) => suspectRow(sample, labels)));
    showDecisions();
  } catch (error) {
    if (error.name !== "AbortError") setText(note, "");
    cannotShow(error);
  }
}

async function apply(opened) {
  const { about, decisions } = opened;
  const decided = [...decisions];
  const idsOf = (test) => decided.filter(([sample, decision]) => test(decision, sample)).map(([sample]) => sample.id);
  const [erased, kept] = [idsOf((decision) => decision === ERASE), idsOf((decision, sample) => decision === sample.label)];
  const moved = Map.groupBy(decided.filter(([sample, decision]) => decision !== ERASE && decision !== sample.label), ([, to]) => to);
  if (erased.length && !(await confirmed(`Delete ${count(erased.length, "sample")}?`, "This cannot be undone.", "Delete"))) return;
  opened.isApplying = true;
  const hasWorked = await correct(`Applying ${count(decided.length, "decision")}`, async (action) => {
    const moves = [];
    for (const [name, rows] of moved) {
      const to = await classFor(action, name);
      if (!to) return null;
      moves.push({ to, ids: rows.map(([sample]) => sample.id) });
    }
    await action.send("review", { moves, delete: erased, confirm: kept });
    for (const [sample] of decided) decisions.delete(sample);
    const parts = [[decided.length - erased.length - kept.length, "moved"], [kept.length, "marked right"], [erased.length, "deleted"]];
    return `Reviewed ${count(decided.length, "sample")}: ${parts.filter(([number]) => number).map((part) => part.join(" ")).join(", ")}.`;
  }, { about, key: "review" });
  opened.isApplying = false;
  if (hasWorked && about.isOpen()) load();
}

$("#open-suspects").onclick = () => {
  reviewing = { about: open(dialog), decisions: new Map() };
  load();
};
$("#apply").onclick = async () => {
  const list = $(".rows", dialog);
  list.inert = true; // or a decision made meanwhile would go with the old list
  await apply(reviewing);
  list.inert = false;
};
dialog.onclose = async () => {
  const opened = reviewing;
  if (!opened.decisions.size || opened.isApplying) return;
  if (await ask(`Apply ${count(opened.decisions.size, "decision")}?`, "Cancel discards them.", ["Apply", true, "primary"])) apply(opened);
};
