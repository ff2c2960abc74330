// Fetches the page again every few seconds, and changes only what differs, so that the reader keeps
// their place, their focus, and the text that they have selected or typed.
"use strict";

// Nodes with the same key stand for the same thing, before and after.
function keyed(parent) {
  const seen = new Map();
  return new Map([...parent.childNodes].map((node) => {
    const name = `${node.nodeName} ${node.id || node.dataset?.key || ""}`;
    seen.set(name, (seen.get(name) ?? 0) + 1);
    return [`${name} ${seen.get(name)}`, node];
  }));
}

function updateText(node, text) {
  let same = 0;
  while (same < text.length && node.data[same] === text[same]) same++;
  if (node.data !== text) node.replaceData(same, node.length - same, text.slice(same));
}

function update(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) return updateText(node, fresh.data);
  if (node.matches(".log")) return updateLog(node, fresh);
  // A form keeps its id, so that it acts only once however often it is sent.
  if (node.matches("input[name=form_id]")) return;
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }

  const present = keyed(node), wanted = keyed(fresh);
  for (const [key, child] of present) {
    if (!wanted.has(key)) child.remove();
  }
  let next = node.firstChild;
  for (const [key, child] of wanted) {
    const kept = present.get(key);
    if (kept && kept === next) next = next.nextSibling;
    else node.insertBefore(kept ?? child, next);
    if (kept) update(kept, child);
  }
}

// The server sends only the end of a long log. While somebody reads it, no line may go.
function updateLog(log, fresh) {
  log.normalize(); // a browser splits a long text into several nodes
  const text = log.querySelector("pre").firstChild, freshText = fresh.querySelector("pre").textContent;
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 4;
  const selection = getSelection();
  const isRead = !isAtEnd || (!selection.isCollapsed && selection.containsNode(text, true));
  const hasOnlyGrown = freshText.startsWith(text.data.slice(0, text.data.lastIndexOf("\n") + 1));
  const isPaused = isRead && !hasOnlyGrown;
  log.querySelector(".pause")?.remove();
  if (isPaused) {
    const note = Object.assign(document.createElement("p"), { className: "pause", role: "status" });
    note.textContent = "The log is paused. It goes on when you scroll to its end and select none of it.";
    log.append(note);
    return;
  }
  updateText(text, freshText);
  if (!isRead) log.scrollTop = log.scrollHeight;
}

const knownLogs = new WeakSet();

function scrollNewLogsToEnd() {
  for (const log of document.querySelectorAll(".log")) {
    if (!knownLogs.has(log)) log.scrollTop = log.scrollHeight;
    knownLogs.add(log);
  }
}

// A wide graph opens with the page's own job in the middle.
function centreGraph() {
  const own = document.querySelector(".graph .own"), frame = own?.closest(".scroll");
  const middle = (element) => element.getBoundingClientRect().left + element.getBoundingClientRect().width / 2;
  if (own) frame.scrollLeft += middle(own) - middle(frame);
}

// A row that has moved has lost the focus and the selection, so they are given back.
function show(page) {
  const active = document.activeElement, selection = getSelection();
  const ends = () => [selection.anchorNode, selection.anchorOffset, selection.focusNode, selection.focusOffset];
  const [anchor, , focus] = ends(), before = selection.isCollapsed ? null : ends();
  update(document.querySelector("main"), page.querySelector("main"));
  document.title = page.title;
  showOrHideButtons();
  if (active.isConnected && active !== document.activeElement) active.focus({ preventScroll: true });
  const hasMoved = selection.anchorNode !== anchor || selection.focusNode !== focus;
  if (before && hasMoved && anchor.isConnected && focus.isConnected) {
    const size = (node) => node.length ?? node.childNodes.length;
    selection.setBaseAndExtent(anchor, Math.min(before[1], size(anchor)), focus, Math.min(before[3], size(focus)));
  }
  scrollNewLogsToEnd();
}

// The server shows a job's stored script only for the page key, which following a link cannot send.
const showsScript = location.pathname === "/confirm/requeue";

// Returns the reason why the page could not be updated, or "" if it was.
async function fetchAndShow() {
  const key = showsScript && pageKey(), headers = key ? { "Rota-Page-Key": key } : {};
  let response, text;
  try {
    response = await fetch(location.href, { headers, signal: AbortSignal.timeout(30000) });
    text = await response.text();
  } catch {
    return "The cluster does not answer.";
  }
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!page.querySelector("main")) return `The server answers with status ${response.status}.`;
  if (response.status === 429 || response.status >= 500) return page.querySelector(".problem").textContent;
  show(page); // A refusal is shown too, because it must remove what the reader may no longer see.
  return "";
}

let timer;

async function refresh() {
  timer = null;
  const began = performance.now();
  try {
    if (document.hidden) return;
    const problem = await fetchAndShow();
    const stale = document.getElementById("stale"), shownAt = document.querySelector("footer time");
    stale.textContent = problem && shownAt ? `${problem} This is how it looked at ${shownAt.textContent}.` : problem;
    stale.hidden = !problem;
  } finally {
    timer = setTimeout(refresh, Math.min(Math.max(3000, 20 * (performance.now() - began)), 10000));
  }
}

document.addEventListener("visibilitychange", () => {
  if (timer && !document.hidden) {
    clearTimeout(timer);
    refresh();
  }
});
// The second half of a double click may land on the next page, where another button has its place.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form.action button")) event.preventDefault();
});
// A page that the Back button brings out of the browser's memory may have forms that were used.
addEventListener("pageshow", (event) => {
  if (event.persisted && document.querySelector("form.action")) location.reload();
});
scrollNewLogsToEnd();
centreGraph();
// The answer to a form, which is an error if it is shown at all, cannot be fetched again.
if (!location.pathname.startsWith("/actions/")) timer = setTimeout(refresh, showsScript ? 0 : 3000);
