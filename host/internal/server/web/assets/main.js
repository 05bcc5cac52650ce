// Switches between the views.

import { $, createElement, fetchJSON } from "./common.js";
import "./chat.js";
import { showGraph } from "./graph.js";
import { pollStatus } from "./status.js";

async function showPlugins() {
  const buildCard = (plugin) => plugin.error
    ? createElement("div", { class: "card error" }, plugin.error)
    : createElement("div", { class: "card" },
      createElement("h3", {}, plugin.path, createElement("span", { class: "badge" }, plugin.transport)),
      createElement("div", { class: "chips" }, ...(plugin.architectures ?? []).map((name) => createElement("span", {}, name))),
      createElement("code", { class: "muted" }, `sha256 ${plugin.sha256}`));
  $("plugin-list").replaceChildren(...(await fetchJSON("plugins")).map(buildCard));
}

const views = { chat: async () => $("prompt").focus(), graph: showGraph, plugins: showPlugins };

function showView() {
  const current = Object.keys(views).find((name) => location.hash === `#${name}`) ?? "chat";
  for (const name of Object.keys(views)) {
    $(`${name}-view`).hidden = name !== current;
    document.querySelector(`nav [href="#${name}"]`).ariaCurrent = name === current ? "page" : null;
  }
  views[current]().catch((error) => {
    $(current === "graph" ? "drawing" : "plugin-list").replaceChildren(createElement("p", { class: "error" }, error.message));
  });
}

addEventListener("hashchange", showView);
$("model").addEventListener("change", showView);
showView();
pollStatus();
