// The two dialogs that look over the whole memory: doubtful labels, and the kept snapshots.

import { correct, get } from "./api.js";
import { $, clock, confirmed, count, make, percent, span, thumbnail, toast } from "./elements.js";

const WORTH_A_LOOK = 0.4;

const complain = (error) => toast(`That cannot be shown: ${error.message}.`, true);

function suspectRow(sample) {
  const ids = [sample.id];
  const settle = async (...correction) => {
    if (!(await correct(...correction))) return;
    $("button", row.nextElementSibling ?? $("#suspects")).focus();
    row.remove();
  };
  const move = () => settle("relabel-samples", { ids, to: sample.likelier }, () => `Moved to ${sample.likelier}.`);
  const erase = async () => {
    if (await confirmed("Delete this sample?", "This cannot be undone.", "Delete")) settle("delete-samples", { ids }, () => "Deleted.");
  };
  const row = make(
    "li",
    {},
    thumbnail(sample),
    make("p", {}, "Taught as ", make("b", {}, sample.label), make("small", {}, `looks like ${sample.likelier}`)),
    make("button", { onclick: move }, `Move to ${sample.likelier}`),
    make("button", { onclick: erase, className: "danger" }, "Delete"),
  );
  return row;
}

async function showSuspects() {
  const [note, list] = [$("#suspects .note"), $("#suspects .rows")];
  note.textContent = "Looking…";
  list.replaceChildren();
  const doubtful = (await get("suspects")).filter((sample) => sample.doubt >= WORTH_A_LOOK);
  note.textContent = doubtful.length
    ? "These look about as much like another class as like their own, or more. The most doubtful come first."
    : "Every sample looks most like its own class.";
  list.append(...doubtful.map(suspectRow));
}

async function showSnapshots() {
  const { snapshots, pinned } = await get("history");
  const row = ({ snapshot, time, samples, classes, accuracy, accuracy_interval: interval }) => {
    const isPinned = snapshot === pinned;
    const toggle = async () => {
      const said = isPinned ? "The newest snapshot answers again." : `Snapshot ${snapshot} answers until you release it.`;
      if (!(await correct("pin", { snapshot: isPinned ? null : snapshot }, () => said))) return;
      await showSnapshots();
      $(`#pin-${snapshot}`)?.focus();
    };
    const facts = [clock(time), `${classes} ${classes === 1 ? "class" : "classes"}`, count(samples, "sample")];
    if (accuracy != null) facts.push(`${percent(accuracy)} accuracy${interval ? ` (${span(interval)})` : ""}`);
    const verb = isPinned ? "Release" : "Pin";
    return make(
      "li",
      {},
      make("p", {}, make("b", {}, `Snapshot ${snapshot}`), isPinned ? ", pinned" : "", make("small", {}, facts.join(" · "))),
      make("button", { id: `pin-${snapshot}`, onclick: toggle, className: isPinned ? "primary" : "", ariaLabel: `${verb} snapshot ${snapshot}` }, verb),
    );
  };
  const rows = snapshots.toReversed().map(row);
  $("#snapshots .rows").replaceChildren(...(rows.length ? rows : [make("li", {}, "There is none until something is taught.")]));
}

for (const [name, show] of [["suspects", showSuspects], ["snapshots", showSnapshots]]) {
  $(`#open-${name}`).onclick = () => {
    $(`#${name}`).showModal();
    show().catch(complain);
  };
}
