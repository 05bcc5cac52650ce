// Draws the loaded graph, one layer at a time.

import { $, formatCount, createElement, fetchJSON } from "./common.js";

const box = { width: 172, height: 40, columnPitch: 188, rowPitch: 64 };

// Splits an entry point at each probe. Plugins add one after the embedding and after every layer.
function splitAtProbes(entry) {
  const ends = Object.entries(entry.outputs).sort((a, b) => a[1] - b[1]);
  return ends
    .map(([name, end], i) => ({ name: `${entry.name}: ${name}`, nodes: entry.nodes, start: i ? ends[i - 1][1] + 1 : 0, end }))
    .filter(({ start, end }) => start <= end);
}

// Weights become the captions of the ops that read them, and reshapes and constants are left out.
function listVisibleNodes({ nodes, start, end }, types) {
  const skipShapes = (i) => (nodes[i].op === "reshape" ? skipShapes(nodes[i].in[0]) : i);
  const isData = (i) => !["weight", "constant", "positions"].includes(nodes[i].op);
  const shown = new Map();
  for (let i = start; i <= end; i++) {
    if (!isData(i) || nodes[i].op === "reshape") continue;
    const all = (nodes[i].in ?? []).map(skipShapes);
    const inputs = all.filter(isData);
    for (const earlier of inputs.filter((input) => !shown.has(input))) {
      shown.set(earlier, { op: "input", caption: nodes[earlier].op, kind: "outside", inputs: [], depth: 0 });
    }
    const weight = all.map((input) => nodes[input]).find((node) => node.op === "weight");
    const stateful = ["store", "attention", "conv", "delta_rule"].includes(nodes[i].op);
    shown.set(i, {
      op: nodes[i].op,
      caption: weight ? `${weight.name.replace(/^blk\.\d+\.|\.weight$/g, "")} · ${types[weight.name]}` : nodes[i].mode ?? "",
      hint: [weight && `${weight.name} [${weight.shape.join(", ")}]`, nodes[i].at].filter(Boolean).join("\n"),
      kind: stateful ? "stateful" : weight ? "weighted" : "",
      inputs: inputs.map((input) => shown.get(input)),
      depth: Math.max(-1, ...inputs.map((input) => shown.get(input).depth)) + 1,
    });
  }
  return [...shown.values()];
}

// An edge runs down its source's column or, where a node is in the way, between two columns.
function buildEdgePath(from, to, nodes) {
  const [y1, y2] = [from.y + box.height, to.y];
  if (!nodes.some((node) => node.x === from.x && node.depth > from.depth && node.depth < to.depth)) {
    return `M${from.x},${y1} V${y2 - 24} C${from.x},${y2} ${to.x},${y2 - 24} ${to.x},${y2}`;
  }
  const lane = Math.max(from.x, to.x) + box.columnPitch / 2;
  return `M${from.x},${y1} C${from.x},${y1 + 20} ${lane},${y1} ${lane},${y1 + 24} V${y2 - 24} C${lane},${y2} ${to.x},${y2 - 20} ${to.x},${y2}`;
}

function drawNodes(nodes) {
  const layers = Map.groupBy(nodes, (node) => node.depth);
  const width = (Math.max(1, ...[...layers.values()].map((layer) => layer.length)) + 1) * box.columnPitch;
  const height = layers.size * box.rowPitch;
  for (const [depth, layer] of layers) {
    const first = Math.floor((width / box.columnPitch - 1 - layer.length) / 2) + 1;
    layer.forEach((node, i) => Object.assign(node, { x: (first + i) * box.columnPitch, y: depth * box.rowPitch + 2 }));
  }
  return createElement("svg", { width, height, role: "img", "aria-label": "Data flow" },
    ...nodes.flatMap((node) => node.inputs.map((input) => createElement("path", { d: buildEdgePath(input, node, nodes) }))),
    ...nodes.map((node) => createElement("g", { class: node.kind, transform: `translate(${node.x},${node.y})` },
      createElement("title", {}, node.hint ?? ""),
      createElement("rect", { x: -box.width / 2, width: box.width, height: box.height, rx: 8 }),
      createElement("text", { y: node.caption ? 17 : 25 }, node.op),
      createElement("text", { y: 32, class: "caption" }, node.caption))));
}

export async function showGraph() {
  const graph = await fetchJSON(`graph?model=${encodeURIComponent($("model").value)}`);
  const nodes = graph.entries.flatMap((entry) => entry.nodes);
  const parts = graph.entries.flatMap(splitAtProbes);
  $("graph-note").textContent = `${formatCount(nodes.length)} nodes`;
  $("ops").replaceChildren(...[...Map.groupBy(nodes, (node) => node.op)]
    .sort((a, b) => b[1].length - a[1].length)
    .map(([op, all]) => createElement("span", {}, `${op} `, createElement("b", {}, formatCount(all.length)))));
  $("block").replaceChildren(...parts.map(({ name }) => createElement("option", {}, name)));
  $("block").selectedIndex = Math.min(1, parts.length - 1);
  $("block").onchange = () => $("drawing").replaceChildren(drawNodes(listVisibleNodes(parts[$("block").selectedIndex], graph.types)));
  $("block").onchange();
}
