// Draws the lanes and the utilisation. A scene is the data, a view, its layout and what it shows.

const MOST_BARS = 6000;
const USAGE_HEIGHT = 104;
const FONT = "11px system-ui, sans-serif";
// Where jobs are averaged, trouble weighs more than its share, or it would vanish.
const EMPHASIS = { failed: 12, timeout: 8, retried: 4 };

function readColours(data) {
  const style = getComputedStyle(document.documentElement);
  const read = (name) => style.getPropertyValue(`--${name}`).trim();
  const names = ["card", "band", "line", "text", "faint", "on-bar"];
  const colours = Object.fromEntries(names.map((name) => [name, read(name)]));
  return { ...colours, statuses: data.statuses.map(([status]) => read(status)) };
}

function prepare(canvas, width, height) {
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = FONT;
  pen.textBaseline = "middle";
  return pen;
}

function paintLanes(canvas, scene) {
  const { layout, colours } = scene;
  const pen = prepare(canvas, layout.width, AXIS_HEIGHT + layout.plotHeight + 2);
  pen.fillStyle = colours.band;
  pen.fillRect(layout.left, AXIS_HEIGHT, layout.plotWidth, layout.plotHeight);
  pen.textAlign = "center";
  for (const { x, label } of scene.ticks) {
    pen.fillStyle = colours.line;
    pen.fillRect(x, AXIS_HEIGHT - 4, 1, layout.plotHeight + 4);
    pen.fillStyle = colours.faint;
    pen.fillText(label, Math.min(x, layout.width - pen.measureText(label).width / 2), 9);
  }
  (scene.averaged ? paintAverages : paintBars)(pen, scene);
  paintNodes(pen, scene);
  pen.strokeStyle = colours.text;
  pen.lineWidth = 2;
  for (const span of scene.shown) {
    if (scene.data.spans.job[span] === scene.chosen) pen.strokeRect(...barOf(scene, span));
  }
}

function paintNodes(pen, { layout, colours }) {
  let free = 0;
  for (const node of layout.nodes) {
    const [top, bottom] = [layout.y(node.first), layout.y(node.end)];
    if (bottom - top >= 8 && node.first > layout.firstLane) {
      pen.fillStyle = colours.card;
      pen.fillRect(layout.left, Math.round(top) - 1, layout.plotWidth, bottom - top >= 24 ? 2 : 1);
      pen.fillStyle = colours.line;
      if (bottom - top >= 24) pen.fillRect(0, Math.round(top) - 1, layout.width, 1);
    }
    const middle = (top + bottom) / 2;
    if (middle >= free) {
      pen.textAlign = "left";
      pen.fillStyle = colours.text;
      pen.fillText(node.host.length > 18 ? `${node.host.slice(0, 17)}…` : node.host, 0, middle);
      free = middle + 15;
    }
    pen.textAlign = "right";
    pen.fillStyle = colours.faint;
    for (let lane = node.first; layout.laneHeight >= 12 && lane < node.end; lane++) {
      pen.fillText(lane - node.first, layout.left - 6, layout.y(lane + 0.5));
    }
  }
}

function barOf({ data: { spans }, layout }, span) {
  const left = Math.max(layout.x(spans.start[span]), layout.left);
  const width = Math.min(layout.x(spans.end[span]), layout.left + layout.plotWidth) - left;
  const gap = layout.laneHeight >= 12 ? 2 : layout.laneHeight >= 5 ? 1 : 0;
  const height = Math.max(1, spans.cores[span] * layout.laneHeight - gap);
  const top = layout.y(spans.lane[span]) + Math.floor(gap / 2);
  return [left, top, Math.max(1, width - (width > 3 ? 1 : 0)), height];
}

function paintBars(pen, scene) {
  const { data: { spans, jobs, texts }, colours, matches } = scene;
  pen.textAlign = "left";
  // Statuses are numbered so that trouble is painted last.
  for (const span of [...scene.shown].sort((a, b) => spans.outcome[a] - spans.outcome[b])) {
    const [left, top, width, height] = barOf(scene, span);
    const job = spans.job[span];
    pen.globalAlpha = !matches || matches[job] ? 1 : 0.15;
    pen.fillStyle = colours.statuses[spans.outcome[span]];
    pen.fillRect(left, top, width, height);
    if (width >= 36 && height >= 11) {
      pen.fillStyle = colours["on-bar"];
      pen.fillText(fitted(pen, texts[jobs.name[job]], width - 8), left + 4, top + height / 2 + 0.5);
    }
  }
  pen.globalAlpha = 1;
}

function fitted(pen, text, room) {
  const needed = pen.measureText(text).width;
  if (needed <= room) return text;
  return `${text.slice(0, Math.max(0, Math.floor((text.length * room) / needed) - 2))}…`;
}

// Adds a span to a row of differences. Their running sum is each pixel's exact coverage, so the
// cost of a span does not depend on its width.
function cover(differences, offset, { data: { spans }, layout }, span, weight) {
  addEdge(differences, offset, layout, spans.start[span], weight);
  addEdge(differences, offset, layout, spans.end[span], -weight);
}

function addEdge(differences, offset, layout, time, change) {
  const x = clamp(layout.x(time) - layout.left, 0, layout.plotWidth);
  const pixel = Math.floor(x);
  differences[offset + pixel] += change * (1 - (x - pixel));
  differences[offset + pixel + 1] += change * (x - pixel);
}

function coverageByOutcome(scene) {
  const { data: { spans }, layout: { rows, firstLane, lanes, plotWidth }, matches } = scene;
  const rowOfLane = new Int32Array(lanes);
  rows.forEach(({ first, end }, row) => rowOfLane.fill(row, first - firstLane, end - firstLane));
  const layers = [];
  for (const span of scene.shown) {
    if (matches && !matches[spans.job[span]]) continue;
    const layer = (layers[spans.outcome[span]] ??= new Float32Array(rows.length * (plotWidth + 2)));
    const first = spans.lane[span], end = first + spans.cores[span];
    for (let row = rowOfLane[first - firstLane]; rows[row]?.first < end; row++) {
      const shared = Math.min(end, rows[row].end) - Math.max(first, rows[row].first);
      cover(layer, row * (plotWidth + 2), scene, span, shared / (rows[row].end - rows[row].first));
    }
  }
  return layers;
}

// A pixel's strength is how busy its cores were, and its hue how their jobs ended.
function paintAverages(pen, scene) {
  const { data, layout, colours } = scene;
  const { rows, plotWidth } = layout;
  const layers = coverageByOutcome(scene).flatMap((differences, outcome) => ({
    differences,
    emphasis: EMPHASIS[data.statuses[outcome][0]] ?? 1,
    rgb: [1, 3, 5].map((at) => parseInt(colours.statuses[outcome].slice(at, at + 2), 16)),
    level: 0,
  }));
  const image = new ImageData(plotWidth, rows.length);
  const pixels = image.data;
  for (let row = 0; row < rows.length; row++) {
    for (const layer of layers) layer.level = 0;
    for (let x = 0; x < plotWidth; x++) {
      let total = 0, red = 0, green = 0, blue = 0;
      for (let index = 0; index < layers.length; index++) {
        const layer = layers[index];
        layer.level += layer.differences[row * (plotWidth + 2) + x];
        const weight = layer.level > 1e-5 ? layer.level * layer.emphasis : 0;
        total += weight;
        red += weight * layer.rgb[0];
        green += weight * layer.rgb[1];
        blue += weight * layer.rgb[2];
      }
      if (!total) continue;
      const at = 4 * (row * plotWidth + x);
      pixels[at] = red / total;
      pixels[at + 1] = green / total;
      pixels[at + 2] = blue / total;
      pixels[at + 3] = 50 + 205 * total;
    }
  }
  const sheet = new OffscreenCanvas(plotWidth, rows.length);
  sheet.getContext("2d").putImageData(image, 0, 0);
  pen.imageSmoothingEnabled = false;
  rows.forEach(({ first, end }, row) => {
    const top = Math.round(layout.y(first));
    const height = Math.round(layout.y(end)) - top - (layout.laneHeight >= 8 ? 1 : 0);
    pen.drawImage(sheet, 0, row, plotWidth, 1, layout.left, top, plotWidth, height);
  });
}

// Stacks the cores in use by outcome. Returns the total at each pixel.
function paintUsage(canvas, scene) {
  const { data: { spans }, layout, colours } = scene;
  const { left, plotWidth, lanes } = layout;
  const pen = prepare(canvas, layout.width, USAGE_HEIGHT);
  const [top, bottom] = [26, USAGE_HEIGHT - 6];
  const layers = [];
  for (const span of scene.shown) {
    const layer = (layers[spans.outcome[span]] ??= new Float64Array(plotWidth + 2));
    cover(layer, 0, scene, span, spans.cores[span]);
  }
  pen.fillStyle = colours.band;
  pen.fillRect(left, top, plotWidth, bottom - top);
  pen.fillStyle = colours.line;
  for (const { x } of scene.ticks) pen.fillRect(x, top, 1, bottom - top);
  pen.fillRect(left, (top + bottom) / 2, plotWidth, 1);
  const totals = new Float64Array(plotWidth);
  const y = (cores) => bottom - (Math.min(cores, lanes) / lanes) * (bottom - top);
  layers.forEach((differences, outcome) => {
    pen.fillStyle = colours.statuses[outcome];
    for (let x = 0, level = 0; x < plotWidth; x++) {
      level += differences[x];
      if (level < 1e-9) continue;
      pen.fillRect(left + x, y(totals[x] + level), 1, y(totals[x]) - y(totals[x] + level));
      totals[x] += level;
    }
  });
  const mean = totals.reduce((sum, cores) => sum + cores, 0) / plotWidth / lanes;
  pen.fillStyle = colours.text;
  pen.fillText(`Cores in use: ${Math.round(100 * mean)}% on average in this view`, left, 15);
  pen.fillStyle = colours.faint;
  pen.textAlign = "right";
  pen.fillText(lanes.toLocaleString("en"), left - 6, top + 4);
  pen.fillText("0", left - 6, bottom - 2);
  return totals;
}
