// Holds the view, and changes it as the reader zooms, pans, searches and chooses.

const byId = (id) => document.getElementById(id);
const [charts, tip, brush] = ["charts", "tip", "brush"].map(byId);
const wholeOf = (data) => ({ start: 0, end: data.length, firstNode: 0, lastNode: data.nodes.length - 1 });
let data = await loadData(byId("data").textContent), everything = wholeOf(data);
let view = everything, scene = null, matches = null, chosen = null, drag = null, frame = 0;

function draw() {
  const layout = layOut(data, view, charts.clientWidth);
  const shown = visibleSpans(data, view);
  scene = { data, view, layout, shown, matches, chosen, colours: readColours(data) };
  scene.ticks = ticksOf(data, view, layout);
  scene.averaged = shown.length > MOST_BARS;
  paintLanes(byId("lanes"), scene);
  scene.usage = paintUsage(byId("usage"), scene);
  byId("showing").textContent = describeView(scene);
}

function redraw() {
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(draw);
}

function show(changes) {
  const wanted = { ...view, ...changes };
  const length = clamp(wanted.end - wanted.start, Math.min(50 * data.tick, data.length), data.length);
  const start = clamp(wanted.start, 0, data.length - length);
  view = { ...wanted, start, end: start + length };
  tip.hidden = true;
  redraw();
}

function zoom(factor, about = (view.start + view.end) / 2) {
  if (factor < 1 && view.end - view.start <= 51 * data.tick) return;
  show({ start: about - (about - view.start) * factor, end: about + (view.end - about) * factor });
}

const pan = (seconds, from = view) => show({ start: from.start + seconds, end: from.end + seconds });

function choose(span) {
  chosen = span === null ? null : data.spans.job[span];
  byId("chosen").hidden = span === null;
  byId("chosen").replaceChildren(...(span === null ? [] : describeSpan(data, span)));
  redraw();
}

function reveal(job) {
  const { spans } = data;
  const own = spansOfJob(data, job);
  const start = spans.start[own[0]];
  const end = own.reduce((latest, span) => Math.max(latest, spans.end[span]), start);
  const margin = 3 * Math.max(end - start, 0.005);
  const nodes = own.map((span) => spans.node[span]).sort((a, b) => a - b);
  const few = data.nodes.at(-1).end <= MOST_SINGLE_LANES;
  const around = few ? everything : { firstNode: nodes[0], lastNode: nodes.at(-1) };
  show({ ...around, start: start - margin, end: end + margin });
  choose(own.at(-1));
  byId("timeline").scrollIntoView({ block: "nearest" });
}

function pointOf(event) {
  const box = charts.getBoundingClientRect();
  return { x: event.clientX - box.left, y: event.clientY - box.top };
}

const overLanes = (y) => y >= AXIS_HEIGHT && y < AXIS_HEIGHT + scene.layout.plotHeight;

function hover({ x, y }) {
  let content = null;
  if (x >= scene.layout.left && overLanes(y)) {
    const span = spanAt(scene, x, y);
    content = span === null ? null : describeSpan(data, span);
  } else if (x >= scene.layout.left && y > AXIS_HEIGHT) {
    content = describeUsage(scene, x);
  } else if (overLanes(y)) {
    content = [data.nodes[nodeAt(data, scene.layout.lane(y))].host];
  }
  tip.hidden = !content;
  if (!content) return;
  tip.replaceChildren(...content);
  const fits = x + 14 + tip.offsetWidth <= charts.clientWidth;
  tip.style.left = `${fits ? x + 14 : Math.max(0, x - 14 - tip.offsetWidth)}px`;
  tip.style.top = `${clamp(y + 14, 0, charts.clientHeight - tip.offsetHeight)}px`;
}

// A drag chooses nodes too where there are too many cores for a lane each.
function boxOf(from, to) {
  const { left, plotWidth, plotHeight, single } = scene.layout;
  const xs = [from.x, to.x].map((x) => clamp(x, left, left + plotWidth));
  const ys = [from.y, to.y].map((y) => clamp(y, AXIS_HEIGHT, AXIS_HEIGHT + plotHeight - 0.01));
  const tall = !single && overLanes(from.y) && Math.abs(ys[0] - ys[1]) > 12;
  const [top, bottom] = tall ? ys.sort((a, b) => a - b) : [AXIS_HEIGHT, charts.clientHeight];
  return { left: Math.min(...xs), right: Math.max(...xs), top, bottom, tall };
}

function click({ x, y }) {
  if (!overLanes(y)) return;
  if (x >= scene.layout.left) return choose(spanAt(scene, x, y));
  const node = nodeAt(data, scene.layout.lane(y));
  const all = view.firstNode === view.lastNode;
  show({ firstNode: all ? 0 : node, lastNode: all ? everything.lastNode : node });
}

charts.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  drag = { from: pointOf(event), view, pans: event.shiftKey, moved: false };
  charts.setPointerCapture(event.pointerId);
});
charts.addEventListener("pointermove", (event) => {
  const point = pointOf(event);
  if (!drag) return hover(point);
  drag.moved ||= Math.hypot(point.x - drag.from.x, point.y - drag.from.y) > 4;
  if (drag.pans) return pan((drag.from.x - point.x) / scene.layout.perSecond, drag.view);
  const { left, right, top, bottom } = boxOf(drag.from, point);
  const place = { left, top, width: right - left, height: bottom - top };
  for (const [side, pixels] of Object.entries(place)) brush.style[side] = `${pixels}px`;
  [brush.hidden, tip.hidden] = [!drag.moved, true];
});
charts.addEventListener("pointerup", (event) => {
  if (drag && !drag.moved) {
    click(drag.from);
  } else if (drag && !drag.pans) {
    const { left, right, top, bottom, tall } = boxOf(drag.from, pointOf(event));
    const { time, lane } = scene.layout;
    if (right - left > 4) show({ start: time(left), end: time(right) });
    if (tall) show({ firstNode: nodeAt(data, lane(top)), lastNode: nodeAt(data, lane(bottom)) });
  }
});
charts.addEventListener("lostpointercapture", () => ([drag, brush.hidden] = [null, true]));
charts.addEventListener("pointerleave", () => (tip.hidden = true));
charts.addEventListener("dblclick", () => show(everything));
charts.addEventListener("wheel", (event) => {
  if (event.ctrlKey || event.metaKey) {
    zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100), scene.layout.time(pointOf(event).x));
  } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
    pan(event.deltaX / scene.layout.perSecond);
  } else {
    return;
  }
  event.preventDefault();
}, { passive: false });
charts.addEventListener("keydown", (event) => {
  const step = (view.end - view.start) / 5;
  const action = {
    "+": () => zoom(0.5),
    "=": () => zoom(0.5),
    "-": () => zoom(2),
    0: () => show(everything),
    ArrowLeft: () => pan(-step),
    ArrowRight: () => pan(step),
    Escape: () => choose(null),
  }[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});
byId("zoom-in").addEventListener("click", () => zoom(0.5));
byId("zoom-out").addEventListener("click", () => zoom(2));
byId("reset").addEventListener("click", () => show(everything));
byId("search").addEventListener("input", (event) => {
  matches = matchJobs(data, event.target.value.trim());
  redraw();
});
byId("search").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && matches?.includes(true)) reveal(matches.indexOf(true));
});
for (const button of document.querySelectorAll("button.job")) {
  const job = data.jobs.id.indexOf(button.textContent);
  button.disabled = job < 0;
  button.addEventListener("click", () => reveal(job));
}

function writeLegend() {
  const outcomes = new Set(data.spans.outcome);
  const present = data.statuses.filter((_, outcome) => outcomes.has(outcome));
  byId("outcomes").replaceChildren(...present.map(([status, label]) => element("span", `key ${status}`, label)));
}

// The live page replaces the data. A reader who has zoomed in stays at the same time and nodes.
async function takeNewData() {
  const fresh = await loadData(byId("data").textContent);
  const shift = data.origin - fresh.origin, job = fresh.jobs.id.indexOf(data.jobs.id[chosen]);
  const times = view.end - view.start < data.length && { start: view.start + shift, end: view.end + shift };
  const nodes = fresh.nodes.length === data.nodes.length && { firstNode: view.firstNode, lastNode: view.lastNode };
  [data, everything] = [fresh, wholeOf(fresh)];
  matches = matchJobs(data, byId("search").value.trim());
  show({ ...everything, ...times, ...nodes });
  const span = job < 0 ? null : spansOfJob(data, job).at(-1);
  if (byId("chosen").contains(document.activeElement)) chosen = job;
  else choose(span);
  writeLegend();
  draw();
}

writeLegend();
draw();
new MutationObserver(takeNewData).observe(byId("data"), { characterData: true, subtree: true });
new ResizeObserver(() => charts.clientWidth !== scene.layout.width && redraw()).observe(charts);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
