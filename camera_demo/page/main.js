// Keeps the page in step with the camera and the daemon, and says when either is gone.

import { forever, get } from "./api.js";
import { knowLabels, showBoxes } from "./boxes.js";
import { markSeen, showClasses } from "./cards.js";
import { showHistory } from "./chart.js";
import { $, count, percent, setText } from "./elements.js";
import "./gestures.js";
import { showPicture } from "./picture.js";
import "./review.js";
import { moveSelection, selection } from "./selection.js";
import { offerCorrections, shown } from "./teaching.js";
import { showUnknowns } from "./unknowns.js";

const health = { app: "", learner: null, server: null, hasAnswered: false };
let chartedSnapshot;

function setVital(name, text, mood = "good") {
  setText($(`#vital-${name}`), text);
  $(`#vital-${name}`).dataset.mood = mood;
}

function showTrouble() {
  const { app, learner, server, hasAnswered } = health;
  let text = "";
  if (app) text = app;
  else if (learner === false && !hasAnswered) text = "Waiting for the daemon. A first start downloads its backbone. Without --state, start one with “onlearn run”.";
  else if (learner === false && server === false) text = "The daemon does not answer. Nothing taught is lost, and this page goes on when it is back.";
  else if (learner === false) text = "The learner does not answer, so nothing can be taught. Predictions go on.";
  else if (server === false) text = "The prediction server does not answer. Teaching goes on.";
  setText($("#trouble"), text);
  $("#trouble").hidden = !text;
  document.body.classList.toggle("stale", Boolean(app) || learner === false);
}

function showCurtain(title, detail = "") {
  $("#curtain").hidden = !title;
  setText($("#curtain strong"), title);
  setText($("#curtain span"), detail);
}

function showAnswer(prediction) {
  const { state, label, confidence, top, frame } = prediction;
  const texts = {
    untaught: ["Nothing taught yet", ""],
    gone: ["No answer from the daemon", ""],
    answered: label == null ? ["unknown", top && `nearest: ${top[0].label}`] : [label, percent(confidence)],
  }[state];
  $("#answer").hidden = !texts;
  $("#answer").classList.toggle("unsure", label == null);
  setText($("#answer strong"), texts?.[0] ?? "");
  setText($("#answer span"), texts?.[1] ?? "");
  shown.frame = frame;
}

async function watch() {
  const askedAt = performance.now();
  const { camera, prediction, boxes } = await get("live");
  health.app = "";
  showTrouble();
  setVital("camera", camera.name, { live: "good", connecting: "wait", lost: "bad" }[camera.state]);
  if (camera.state === "lost") showCurtain("The camera is gone", `${camera.name} ${camera.problem}. Trying again…`);
  else showCurtain(camera.state === "live" ? "" : "Connecting to the camera…");
  showAnswer(camera.state === "live" ? prediction : {});
  showBoxes(boxes, askedAt);
  markSeen((boxes.objects ?? [prediction]).map(({ label }) => label));
}

function loseApp(error) {
  health.app = error.status ? error.message : "The camera app does not answer. This page goes on when it is back.";
  showTrouble();
  showCurtain("No connection");
  showAnswer({});
  showBoxes({});
  markSeen([]);
  setVital("camera", "no connection", "bad");
  setVital("snapshot", "");
  setVital("backlog", "");
}

async function play() {
  const id = selection?.id;
  moveSelection(id, await showPicture(id));
}

async function askLearner() {
  const status = await get("learner");
  Object.assign(health, { learner: true, hasAnswered: true, pinned: status.pinned });
  setVital("backlog", status.backlog ? `learning ${count(status.backlog, "sample")}` : "nothing left to learn", status.backlog ? "wait" : "good");
  showClasses(status.classes);
  const labels = status.classes.map((row) => row.label);
  offerCorrections(labels);
  knowLabels(labels);
  await showUnknowns(status.unknowns ?? 0);
  if (status.snapshot !== chartedSnapshot) {
    showHistory((await get("history")).history);
    chartedSnapshot = status.snapshot;
  }
}

async function askServer() {
  const { snapshot, finds } = await get("server");
  $("#cannot-find").hidden = Boolean(finds) || !snapshot;
  health.server = true;
  if (!snapshot) setVital("snapshot", "no snapshot in service", "wait");
  else if (snapshot === health.pinned) setVital("snapshot", `pinned to snapshot ${snapshot}`, "wait");
  else setVital("snapshot", `snapshot ${snapshot} in service`);
}

const lose = (process, vital) => (error) => {
  if (error.status !== 503) return;
  health[process] = false;
  setVital(vital, `no ${process}`, "bad");
};

for (const box of [$("#masks"), $("#editor-masks")]) {
  box.onchange = () => {
    $("#masks").checked = $("#editor-masks").checked = document.body.classList.toggle("masks", box.checked);
  };
}
document.addEventListener("corrected", () => askLearner().catch(() => {}));
forever(200, watch, loseApp);
forever(70, play);
forever(1000, askLearner, lose("learner", "backlog"));
forever(1000, askServer, lose("server", "snapshot"));
