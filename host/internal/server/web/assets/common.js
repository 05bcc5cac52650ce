// What the page's modules share: building elements and calling the server.

export const $ = (id) => document.getElementById(id);

const svgTags = new Set(["svg", "g", "rect", "path", "text", "title"]);

// Strings among the children become text, never markup.
export function createElement(tag, attributes = {}, ...children) {
  const node = svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const formatCount = (n) => Math.round(n).toLocaleString("en");

export function formatBytes(n) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  const value = n / 1024 ** power;
  return `${value.toFixed(power && value < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

let pendingKeyPrompt;

function askForKey() {
  pendingKeyPrompt ??= new Promise((resolve) => {
    $("key-dialog").showModal();
    $("key-dialog").onclose = () => {
      sessionStorage.setItem("key", $("key").value.trim());
      pendingKeyPrompt = undefined;
      resolve();
    };
  });
  return pendingKeyPrompt;
}

// Gets a route, or posts a body to it. An error response is thrown with the server's message.
export async function sendRequest(path, body, signal) {
  for (;;) {
    const response = await fetch(path, {
      method: body ? "POST" : "GET",
      body: JSON.stringify(body),
      headers: { "X-Api-Key": sessionStorage.getItem("key") ?? "" },
      signal,
    });
    if (response.ok) return response;
    if (response.status !== 401) throw new Error((await response.json()).error.message);
    await askForKey();
  }
}

export const fetchJSON = async (path, body) => (await sendRequest(path, body)).json();
