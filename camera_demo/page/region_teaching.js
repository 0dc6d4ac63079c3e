// Teaching regions: select some and say what they are. In a region that finds, a box is drawn in place of that.

import { act } from "./actions.js";
import { $, count, setText } from "./elements.js";
import { between, centre, clamped, contains, pressed } from "./geometry.js";
import { fieldsOf, labelChooser, wordsFor } from "./labelling.js";
import { toast } from "./messages.js";
import { place, pointOf } from "./picture.js";
import { whileToolIs } from "./presses.js";
import { shownRegions } from "./regions.js";
import { choose, on, scope } from "./scope.js";
import { camera, redraw, regions } from "./site.js";
import { pause, resume, still } from "./still.js";
import { select, selected, selectedRegions, toggled, tool } from "./tools.js";

const [panel, outline] = [$("#region-teaching"), $("#region-outline")];

const teachable = () => regions().filter(({ question, find }) => question === scope.question && !find);
const untaught = () => teachable().filter(({ name }) => !still?.answers.get(name)?.isTaught);
const namesOf = (some) => some.map(({ name }) => name);

function selectToTeach(names) {
  if (names.length) pause();
  if (still) still.thing = null;
  select(names);
}

// Regions that are taught together ask one question, so a region of another starts afresh.
function toggle(region) {
  choose({ question: region.question });
  if (!region.find) return selectToTeach(toggled(region.name));
  toast(`${region.name} finds things. Drag a box around one inside it.`);
  redraw();
}

function selectThing(region, box) {
  choose({ question: region.question });
  selectToTeach([]);
  if (still) still.thing = { region: region.name, box };
  redraw();
}

export function drawOutline(box) {
  outline.hidden = !box;
  if (box) place(outline, box, camera().size);
}

whileToolIs("teach", (start) => {
  const { size } = camera();
  const [from, all] = [pointOf(start, size), shownRegions()];
  const finding = pressed(all.filter(({ find, question }) => find && question === scope.question), from);
  const under = pressed(all.filter(({ question }) => question === scope.question), from) ?? pressed(all, from);
  const home = finding ?? (under?.find ? under : null);
  const boxTo = (event) => between(from, home ? clamped(home.box, pointOf(event, size)) : pointOf(event, size));
  if (home) pause();
  return {
    move: (event) => drawOutline(boxTo(event)),
    drop(event) {
      drawOutline(null);
      if (home) return selectThing(home, boxTo(event));
      selectToTeach([...selected, ...namesOf(teachable().filter(({ box }) => contains(boxTo(event), centre(box))))]);
    },
    click() {
      const thing = home && pressed(home.objects ?? [], from);
      if (thing) selectThing(home, thing.box);
      else if (under) toggle(under);
    },
    cancel: () => drawOutline(null),
  };
});

function teachRegions(choice) {
  const [own, chosen] = [still, selectedRegions()];
  const [names, what] = [namesOf(chosen), chosen.length > 1 ? count(chosen.length, "region") : chosen[0].name];
  // Taught twice on one frame, a region would have two samples that contradict each other.
  const earlier = names.map((name) => own.answers.get(name)?.sample).filter(Boolean);
  // A correction is kept whatever else is evicted. The others may become probes, which give the question its accuracy.
  const isCorrection = names.map((name) => own.answers.get(name)).every((answer) => answer?.state === "answered" && answer.label !== (choice.label ?? null));
  return act(`Teaching ${what}`, async (action) => {
    const fields = await fieldsOf(action, choice);
    if (!fields) return null;
    if (earlier.length) await action.send("delete-samples", { ids: earlier });
    for (const name of names) if (own.answers.get(name)?.sample) own.answers.set(name, { state: "waiting", label: null });
    const { samples } = await action.send("teach-regions", { frame: own.frame, regions: names, keep: isCorrection, ...fields });
    for (const name of names) own.answers.set(name, { label: fields.label ?? null, isTaught: true, sample: samples[name] });
    if (still === own) select([...selected].filter((name) => !names.includes(name)));
    if (still === own && !untaught().length) resume();
    return `Taught ${what} as ${wordsFor(fields)}.`;
  }, { key: JSON.stringify(names) });
}

function teachThing(choice) {
  const [own, { thing }] = [still, still];
  return act(`Teaching a box in ${thing.region}`, async (action) => {
    const fields = await fieldsOf(action, choice);
    if (!fields) return null;
    await action.send("teach-region-box", { frame: own.frame, ...thing, keep: true, ...fields });
    if (own.thing === thing) own.thing = null;
    redraw();
    return `Taught a box in ${thing.region} as ${wordsFor(fields)}.`;
  }, { key: JSON.stringify(thing) });
}

const offer = labelChooser($(".chooser", panel), (choice) => (still.thing ? teachThing : teachRegions)(choice));

function advice(chosen) {
  if (still?.thing) return `The box in ${still.thing.region} is…`;
  if (chosen.length) return chosen.length > 1 ? `These ${chosen.length} regions are…` : `${chosen[0].name} is…`;
  if (teachable().length) return "Select regions that show the same thing.";
  if (regions().some(({ question }) => question === scope.question)) return "Drag a box around a thing inside its region, or click a found one to correct it.";
  return `No region of this camera asks ${scope.question}. Draw one, or click another.`;
}

function show() {
  const chosen = tool() === "teach" ? selectedRegions() : [];
  const hasSubject = chosen.length > 0 || Boolean(still?.thing);
  const [all, rest] = [teachable().length, untaught().length];
  setText($("p", panel), advice(chosen));
  setText($("#select-rest"), rest < all ? `Select the other ${rest}` : `Select all ${all}`);
  $("#select-rest").hidden = all < 2;
  $("#select-none").hidden = !hasSubject;
  $(".chooser", panel).disabled = !hasSubject || still?.frame == null;
  panel.classList.toggle("active", hasSubject);
  offer(scope.question);
  $("#region-thing").hidden = !still?.thing;
  if (still?.thing) place($("#region-thing"), still.thing.box, camera().size);
}

$("#region-list").addEventListener("change", ({ target }) => tool() === "teach" && toggle(target.closest(".tile").region));
$("#select-rest").onclick = () => selectToTeach(namesOf(untaught()));
$("#select-none").onclick = () => selectToTeach([]);
document.addEventListener("keydown", (event) => event.key === "Escape" && !$("dialog[open]") && resume());
on("site", show);
on("question", () => (tool() === "teach" ? selectToTeach([]) : show()));
