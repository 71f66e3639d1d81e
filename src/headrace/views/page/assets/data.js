// Reads back the columns that timeline_data.py packs. Times become seconds from `origin`, and the cores
// of all nodes are numbered through as lanes. The page joins the scripts into one module.

async function loadData(packed) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const data = await new Response(stream).json();
  const { jobs, spans, tick } = data;
  const summed = (steps, unit) => {
    let total = 0;
    return steps.map((step) => (total += step) * unit);
  };
  let lanes = 0;
  data.nodes = data.nodes.map(([host, cores]) => ({ host, first: lanes, end: (lanes += cores) }));
  data.length = Math.max(data.length, 0.001);
  jobs.submitted = summed(jobs.submitted, tick);
  spans.job = summed(spans.job, 1);
  spans.start = summed(spans.start, tick);
  spans.end = spans.length.map((ticks, span) => spans.start[span] + ticks * tick);
  spans.lane = spans.firstCore.map((core, span) => data.nodes[spans.node[span]].first + core);
  spans.count = spans.job.length;
  return data;
}

// The spans that a view shows, by start.
function visibleSpans({ spans }, view) {
  const found = [];
  for (let span = 0; span < spans.count && spans.start[span] <= view.end; span++) {
    const node = spans.node[span];
    if (spans.end[span] >= view.start && node >= view.firstNode && node <= view.lastNode) {
      found.push(span);
    }
  }
  return found;
}

function spansOfJob({ spans }, job) {
  const found = [];
  for (let span = 0; span < spans.count; span++) if (spans.job[span] === job) found.push(span);
  return found;
}

// For each job, whether its name contains the text or its id is the text. Null without a text.
function matchJobs({ jobs, texts }, text) {
  if (!text) return null;
  const names = texts.map((name) => name.toLowerCase().includes(text.toLowerCase()));
  const id = text.replace(/^f/, "ƒ");
  return jobs.name.map((name, job) => names[name] || jobs.id[job] === id);
}
