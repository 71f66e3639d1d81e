// Keeps a view current: fetches its address again, and patches what differs. Elements that stay
// keep their focus, their scroll position and what was typed into them.

const RETRY_SECONDS = 2;
const SLOW_SECONDS = 10;
const trouble = document.getElementById("trouble");

function say(message) {
  if (trouble.textContent !== message) trouble.textContent = message;
  trouble.hidden = !message;
}

function writeLocalTimes(page) {
  const today = new Date().toDateString();
  for (const time of page.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const day = date.toDateString() === today ? {} : { month: "short", day: "numeric" };
    const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
    time.textContent = date.toLocaleString("en", { ...day, ...clock });
  }
}

const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 4;

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

function patch(old, fresh) {
  if (!(old instanceof Element)) {
    if (old.data !== fresh.data && !isSelected(old)) old.data = fresh.data;
  } else if (old.matches("[data-follows]")) {
    // Lines stay where they are while the reader has scrolled back or selected some.
    if (!isAtEnd(old) || isSelected(old)) return;
    patchChildren(old, fresh);
    old.scrollTop = old.scrollHeight;
  } else if (old.matches("tbody:has(> [id]):has(:focus-visible, :checked)")) {
    // Rows stay where they are while the reader chooses among them.
    for (const row of [...fresh.children]) {
      const shown = old.children.namedItem(row.id);
      if (shown) patch(shown, row);
    }
  } else if (!old.matches("#timeline")) { // which draws itself anew when its data changes
    for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    patchChildren(old, fresh);
  }
}

// A node's counterpart has the same id, or else the same place among the siblings of its kind.
function childrenByKey(parent) {
  const counts = {};
  const keyOf = ({ id, nodeName }) => (id ? `#${id}` : `${nodeName} ${(counts[nodeName] = (counts[nodeName] ?? 0) + 1)}`);
  const children = [...parent.childNodes].filter((node) => !isBlank(node));
  return new Map(children.map((node) => [keyOf(node), node]));
}

const isBlank = (node) => node instanceof Text && /^\s*\n\s*$/.test(node.data);

function patchChildren(old, fresh) {
  const [shown, wanted] = [childrenByKey(old), childrenByKey(fresh)];
  for (const [key, node] of shown) if (!wanted.has(key)) node.remove();
  let next = old.firstChild;
  for (const [key, node] of wanted) {
    while (next && isBlank(next)) next = next.nextSibling;
    const kept = shown.get(key);
    if (kept) patch(kept, node);
    if (kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

function show(page) {
  // The timeline comes and goes with its script, which would not run if it were patched in.
  if (!page.getElementById("drawing") !== !document.getElementById("drawing")) return location.reload();
  const focused = document.activeElement;
  const followed = document.querySelector("[data-follows]");
  writeLocalTimes(page);
  document.title = page.title;
  for (const id of ["freshness", "main"]) patch(document.getElementById(id), page.getElementById(id));
  if (document.activeElement !== focused && focused.isConnected) focused.focus({ preventScroll: true });
  if (!followed) scrollToEnds();
}

function scrollToEnds() {
  for (const box of document.querySelectorAll("[data-follows]")) box.scrollTop = box.scrollHeight;
}

// Returns the seconds until the next update, which the server sets by what this one cost it.
async function update() {
  const slow = setTimeout(say, 1000 * SLOW_SECONDS, "Waiting for an answer…");
  try {
    const response = await fetch(location.href);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.status === 403) {
      say("This address is no longer valid. Open the one that headrace web printed last.");
      return Infinity;
    }
    if (response.ok) show(page);
    const message = response.ok || document.getElementById("refusal") ? "" : page.getElementById("message").textContent;
    say(response.status === 503 && message ? `${message} This page carries on when it is back.` : message);
    return Number(page.body.dataset.rest ?? RETRY_SECONDS);
  } catch {
    say("Cannot reach headrace web. Has it stopped, or the SSH connection? Trying again…");
    return RETRY_SECONDS;
  } finally {
    clearTimeout(slow);
  }
}

const after = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
const visibilityChange = () => new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));

writeLocalTimes(document);
scrollToEnds();
let rest = Number(document.body.dataset.rest ?? Infinity);
while (rest < Infinity) {
  await after(rest);
  while (document.hidden) await visibilityChange();
  rest = await update();
}
