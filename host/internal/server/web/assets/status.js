// The side panel: live throughput, memory and placement of the chosen model.

import { $, formatBytes, formatCount, createElement, fetchJSON } from "./common.js";

const pollInterval = 500; // ms
const points = 60;
let previous;
let throughputHistory = []; // tokens per second, newest first

const buildRows = (pairs) => pairs.flatMap(([name, value, swatch]) => [createElement("dt", { class: swatch ?? "" }, name), createElement("dd", {}, value)]);
const sumField = (list, field) => list.reduce((total, item) => total + item[field], 0);

// Shows the throughput of the last polling interval that had such tokens, or else since the model was loaded.
function showRate(id, model, tokens, seconds) {
  const elapsed = model[seconds] - (previous?.[seconds] ?? 0);
  const done = model[tokens] - (previous?.[tokens] ?? 0);
  if (elapsed > 0 && done > 0) $(id).textContent = formatCount(done / elapsed);
}

function showSpeed(model) {
  showRate("decode-rate", model, "generated_tokens", "decode_seconds");
  showRate("prompt-rate", model, "prompt_tokens", "prompt_seconds");
  const rate = previous ? Math.max(0, model.generated_tokens - previous.generated_tokens) / (model.time - previous.time) : 0;
  throughputHistory = [rate, ...throughputHistory].slice(0, points + 1);
  const top = Math.max(...throughputHistory) || 1;
  const line = throughputHistory.map((value, age) => `${points - age},${20 - 19 * value / top}`);
  $("spark").firstElementChild.setAttribute("points", `${points},20 ${line.join(" ")} ${points + 1 - throughputHistory.length},20`);
  $("totals").replaceChildren(...buildRows([
    ["Generated", formatCount(model.generated_tokens)], ["Prefilled", formatCount(model.prompt_tokens)], ["Cached", formatCount(model.cached_tokens)],
  ]));
}

function showMemory(model) {
  const parts = [
    ["Weights", sumField(model.placement, "weight_bytes"), "weights"],
    ["Scratch", sumField(model.placement, "scratch_bytes"), "scratch"],
    ["KV cache, active", sumField(model.pools, "active_bytes"), "active"],
    ["KV cache, reusable", sumField(model.pools, "cached_bytes"), "cached"],
  ];
  $("memory-bar").replaceChildren(...parts.filter(([, size]) => size).map(([, size, swatch]) => {
    const segment = createElement("i", { class: swatch });
    segment.style.flexGrow = size;
    return segment;
  }));
  $("memory").replaceChildren(...buildRows([
    ...parts.map(([name, size, swatch]) => [name, formatBytes(size), `swatch ${swatch}`]),
    ["KV cache, free", formatBytes(sumField(model.pools, "free_bytes"))],
  ]));
}

function showPlacement(model) {
  $("about").replaceChildren(...buildRows([["Architecture", model.architecture], ["Plugin", model.plugin], ["Context", formatCount(model.context)]]));
  $("placement").replaceChildren(...model.placement.map((part) =>
    createElement("p", {}, createElement("span", { class: "badge" }, part.device), ` ${part.runs}`, createElement("small", {}, part.description))));
}

function showStatus({ version, models }) {
  $("version").textContent = version;
  if (!$("model").length) $("model").append(...models.map(({ name }) => createElement("option", { value: name }, name)));
  const model = models.find(({ name }) => name === $("model").value);
  const loaded = model?.state === "loaded";
  if (!loaded || previous?.name !== model.name) {
    previous = undefined;
    throughputHistory = [];
    for (const id of ["totals", "memory-bar", "memory", "about", "placement"]) $(id).replaceChildren();
    $("decode-rate").textContent = $("prompt-rate").textContent = "–";
    $("spark").firstElementChild.removeAttribute("points");
  }
  $("think-switch").hidden = !model?.reasons;
  const work = [model?.running && `${model.running} running`, model?.queued && `${model.queued} queued`].filter(Boolean).join(", ");
  $("activity").textContent = loaded ? work || "idle" : model?.state ?? "no model";
  if (!loaded) return;
  model.time = performance.now() / 1000;
  showSpeed(model);
  showMemory(model);
  if (!previous) showPlacement(model);
  previous = model;
}

export async function pollStatus() {
  for (;;) {
    if (!document.hidden) await fetchJSON("status").then(showStatus, () => { $("activity").textContent = "offline"; });
    await new Promise((resume) => setTimeout(resume, pollInterval));
  }
}
