// Finds the job under the pointer and describes it. Text enters the page only as text nodes.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

// The nearest span within a few pixels. Where jobs are averaged, trouble is preferred.
function spanAt(scene, x, y) {
  const { data: { spans, statuses }, layout, matches } = scene;
  const [time, lane] = [layout.time(x), layout.lane(y)];
  let best = null, least = Infinity;
  for (const span of scene.shown) {
    const across = Math.max(spans.start[span] - time, time - spans.end[span], 0);
    const down = Math.max(spans.lane[span] - lane, lane - spans.lane[span] - spans.cores[span], 0);
    let distance = across * layout.perSecond + down * layout.laneHeight;
    if (distance > 3 || (matches && !matches[spans.job[span]])) continue;
    if (scene.averaged && statuses[spans.outcome[span]][0] in EMPHASIS) distance -= 1.5;
    if (distance < least) [best, least] = [span, distance];
  }
  return best;
}

function describeSpan(data, span) {
  const { spans, jobs, texts, statuses } = data;
  const job = spans.job[span];
  const own = spansOfJob(data, job);
  const attempts = spans.attempt[own.at(-1)];
  const together = own.filter((other) => spans.attempt[other] === spans.attempt[span]);
  const nodes = new Set(together.map((other) => spans.node[other])).size;
  const cores = together.reduce((sum, other) => sum + spans.cores[other], 0);
  const [first, count] = [spans.firstCore[span], spans.cores[span]];
  const place = count > 1 ? `cores ${first}-${first + count - 1}` : `core ${first}`;
  const [status, label] = statuses[spans.outcome[span]];
  const facts = {
    Result: element("span", `key ${status}`, label),
    Cause: status !== "retried" && texts[jobs.detail[job]],
    Attempt: attempts > 1 && `${spans.attempt[span]} of ${attempts}`,
    Where: `${data.nodes[spans.node[span]].host}, ${place}`,
    Size: together.length > 1 && `${counted(cores, "core")} on ${counted(nodes, "node")}`,
    Started: dayAndClock(data.origin + spans.start[span]).join(" "),
    Held: durationText(spans.end[span] - spans.start[span]) + (status === "running" ? " so far" : ""),
    Waited: durationText(spans.start[own[0]] - jobs.submitted[job]),
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  const terms = known.flatMap(([key, value]) => [element("dt", "", key), element("dd", "", value)]);
  const title = [element("b", "", texts[jobs.name[job]]), " ", element("code", "", linked(jobs.id[job]))];
  return [...title, element("dl", "", ...terms)];
}

// Only the live page has a page for each job.
function linked(id) {
  const { jobPages } = document.getElementById("data").dataset;
  return jobPages ? Object.assign(element("a", "", id), { href: jobPages + id.replace("ƒ", "f") }) : id;
}

function describeUsage({ data, layout, usage }, x) {
  const cores = usage[clamp(Math.floor(x - layout.left), 0, usage.length - 1)];
  const used = `${Number(cores.toFixed(1)).toLocaleString("en")} of ${counted(layout.lanes, "core")}`;
  const moment = dayAndClock(data.origin + layout.time(x)).join(" ");
  return [element("b", "", used), element("div", "note", moment)];
}

function describeView({ data, view, layout, shown, averaged, matches }) {
  const jobs = new Uint8Array(data.jobs.id.length);
  for (const span of shown) jobs[data.spans.job[span]] = 1;
  const count = jobs.reduce((sum, seen, job) => sum + (!matches || matches[job] ? seen : 0), 0);
  const what = counted(count, matches ? "matching job" : "job");
  const where = `${counted(layout.nodes.length, "node")} in ${durationText(view.end - view.start)}`;
  return `${what} on ${where}${averaged ? ", averaged; zoom in for single jobs" : ""}`;
}
