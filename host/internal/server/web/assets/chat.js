// The conversation.

import { $, sendRequest, formatCount, createElement, fetchJSON } from "./common.js";

let history = [];
let running;

// Applies a DOM change and keeps the view scrolled to the bottom, unless the user has scrolled up.
function updateAndAutoscroll(change) {
  const view = $("scroller");
  const atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 60;
  change();
  if (atEnd) view.scrollTop = view.scrollHeight;
}

// Streamed Markdown. The server renders it as sanitized HTML, with one request in flight at a time.
class Markdown {
  text = "";
  node = createElement("div", { class: "markdown" });
  #shown = "";
  #busy = false;

  async append(more) {
    this.text += more;
    if (this.#busy) return;
    this.#busy = true;
    while (this.#shown !== this.text) {
      this.#shown = this.text;
      const rendered = await fetchJSON("markdown", { text: this.#shown }).catch(() => null);
      updateAndAutoscroll(() => this.#show(rendered));
      await new Promise((resume) => setTimeout(resume, 50));
    }
    this.#busy = false;
  }

  #show(rendered) {
    if (!rendered) return this.node.replaceChildren(createElement("pre", {}, this.#shown));
    const inert = document.createElement("template");
    inert.innerHTML = rendered.html;
    for (const image of inert.content.querySelectorAll("img")) {
      image.replaceWith(createElement("a", { href: image.getAttribute("src") }, image.alt || "image"));
    }
    for (const link of inert.content.querySelectorAll("a")) {
      if (/^(https?|mailto):/i.test(link.getAttribute("href"))) Object.assign(link, { target: "_blank", rel: "noreferrer" });
      else link.removeAttribute("href");
    }
    this.node.replaceChildren(inert.content);
  }
}

async function* readChunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = ""; ;) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection closed before the response ended.");
    const events = (pending + value).split("\n\n");
    pending = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}

function formatTimings({ timings, choices }) {
  return [
    `${formatCount(timings.predicted_n)} tokens`,
    timings.predicted_per_second && `${timings.predicted_per_second.toFixed(1)} tokens/s`,
    `prompt ${formatCount(timings.prompt_n + timings.cache_n)}, ${formatCount(timings.cache_n)} cached`,
    choices[0].finish_reason === "length" && "cut off: the context is full",
  ].filter(Boolean).join(" · ");
}

async function streamCompletion(messages, signal) {
  const reasoning = new Markdown(), text = new Markdown();
  const label = createElement("summary", {}, "Thinking…");
  const details = createElement("details", { hidden: "" }, label, reasoning.node);
  const note = createElement("p", { class: "note" }, "Waiting for the model…");
  $("messages").append(createElement("article", { class: "assistant" }, details, text.node, note));
  $("scroller").scrollTop = $("scroller").scrollHeight;

  const request = { model: $("model").value, messages, stream: true };
  if (!$("think-switch").hidden) request.chat_template_kwargs = { enable_thinking: $("think").checked };
  try {
    for await (const chunk of readChunks(await sendRequest("v1/chat/completions", request, signal))) {
      const { content, reasoning_content: reasoningDelta } = chunk.choices[0].delta;
      if (reasoningDelta) reasoning.append(reasoningDelta);
      if (content) text.append(content);
      if (content || reasoningDelta) note.textContent = "";
      if (text.text) label.textContent = "Reasoning";
      if (chunk.timings) updateAndAutoscroll(() => { note.textContent = formatTimings(chunk); });
      details.hidden = !reasoning.text;
    }
  } catch (error) {
    note.textContent = signal.aborted ? "Stopped" : error.message;
    note.classList.toggle("error", !signal.aborted);
  }
  label.textContent = "Reasoning";
  // A turn without a completion is removed from the history, since it would fail again.
  if (text.text) messages.push({ role: "assistant", content: text.text, reasoning_content: reasoning.text });
  else messages.pop();
}

function setRunning(controller) {
  running = controller;
  $("send").hidden = Boolean(running);
  $("stop").hidden = !running;
}

$("composer").addEventListener("submit", async (event) => {
  event.preventDefault();
  const content = $("prompt").value;
  if (running || !content.trim()) return;
  $("prompt").value = "";
  history.push({ role: "user", content });
  $("messages").append(createElement("article", { class: "user" }, content));
  setRunning(new AbortController());
  await streamCompletion(history, running.signal);
  setRunning(undefined);
});

$("prompt").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
});

$("stop").addEventListener("click", () => running?.abort());

$("clear").addEventListener("click", () => {
  running?.abort();
  history = [];
  $("messages").replaceChildren();
  $("prompt").focus();
});
