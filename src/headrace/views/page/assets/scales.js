// Where times and cores fall on the canvas, and how they are written.

const AXIS_HEIGHT = 22;
const RIGHT_MARGIN = 8;
const MOST_SINGLE_LANES = 256;
const TALLEST_PLOT = 600;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const padded = (number, digits = 2) => String(number).padStart(digits, "0");

function layOut(data, view, width) {
  const nodes = data.nodes.slice(view.firstNode, view.lastNode + 1);
  const firstLane = nodes[0].first;
  const lanes = nodes.at(-1).end - firstLane;
  const single = lanes <= MOST_SINGLE_LANES;
  const fitting = single ? lanes * clamp(Math.floor(340 / lanes), 3, 28) : TALLEST_PLOT;
  const longest = data.nodes.reduce((most, node) => Math.max(most, node.host.length), 0);
  const left = 34 + 7 * clamp(longest, 5, 18);
  const plotWidth = Math.max(50, width - left - RIGHT_MARGIN);
  const laneHeight = fitting / lanes;
  const perSecond = plotWidth / (view.end - view.start);
  return {
    nodes, firstLane, lanes, single, laneHeight, left, width, plotWidth, perSecond,
    plotHeight: fitting,
    rows: rowsOf(nodes, lanes, single),
    x: (time) => left + (time - view.start) * perSecond,
    y: (lane) => AXIS_HEIGHT + (lane - firstLane) * laneHeight,
    time: (x) => view.start + (x - left) / perSecond,
    lane: (y) => firstLane + (y - AXIS_HEIGHT) / laneHeight,
  };
}

// The lanes that are averaged together: a core, a part of a node, a node or several nodes.
function rowsOf(nodes, lanes, single) {
  const rows = [];
  const together = Math.ceil(nodes.length / TALLEST_PLOT);
  const most = single ? 1 : nodes.length >= 64 ? lanes : Math.ceil(lanes / MOST_SINGLE_LANES);
  for (let index = 0; index < nodes.length; index += together) {
    const { end } = nodes[Math.min(index + together, nodes.length) - 1];
    for (let first = nodes[index].first; first < end; first += most) {
      rows.push({ first, end: Math.min(first + most, end) });
    }
  }
  return rows;
}

function nodeAt(data, lane) {
  const index = data.nodes.findIndex((node) => lane < node.end);
  return index < 0 ? data.nodes.length - 1 : index;
}

const TICK_STEPS = [
  0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600,
  900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 172800, 604800, 2419200,
];

// Round times of the reader's clock, about 110 pixels apart.
function ticksOf(data, view, layout) {
  const least = 110 / layout.perSecond;
  const step = TICK_STEPS.find((step) => step >= least) ?? Math.ceil(least / 86400) * 86400;
  const local = data.origin - new Date((data.origin + view.start) * 1000).getTimezoneOffset() * 60;
  const ticks = [];
  for (let n = Math.ceil((local + view.start) / step); n * step <= local + view.end; n++) {
    const time = n * step - local;
    const [day, clock] = dayAndClock(data.origin + time);
    const digits = step >= 60 ? 5 : step >= 1 ? 8 : step >= 0.1 ? 10 : 12;
    const daily = step >= 86400 || (step >= 60 && clock.startsWith("00:00"));
    ticks.push({ x: Math.round(layout.x(time)), label: daily ? day : clock.slice(0, digits) });
  }
  return ticks;
}

function dayAndClock(timestamp) {
  const date = new Date(Math.round(timestamp * 1000));
  const clock = [date.getHours(), date.getMinutes(), date.getSeconds()].map((n) => padded(n));
  return [
    `${date.getFullYear()}-${padded(date.getMonth() + 1)}-${padded(date.getDate())}`,
    `${clock.join(":")}.${padded(date.getMilliseconds(), 3)}`,
  ];
}

function durationText(seconds) {
  if (seconds < 0.9995) return `${Number(Math.max(0, 1000 * seconds).toPrecision(3))}ms`;
  if (seconds < 59.95) return `${Number(seconds.toPrecision(3))}s`;
  const whole = Math.round(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  return hours ? `${hours}h ${minutes}m` : `${minutes}m ${whole % 60}s`;
}
