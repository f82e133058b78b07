// Work on each engine over time: a simulated launch, and the schedule of each pipelined loop.

const [NAMES_WIDTH, TRACK_HEIGHT, AXIS_HEIGHT] = [170, 21, 20];

function drawAxis(pen, view, xOf, height, unit) {
  const rough = (view.end - view.start) / unit.size / 8;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((each) => each * power >= rough) * power;
  for (let tick = Math.ceil(view.start / unit.size / step); tick * step * unit.size <= view.end; tick++) {
    const x = xOf(tick * step * unit.size);
    box(pen, themed("rule"), x, AXIS_HEIGHT - 6, 1, height);
    label(
      pen,
      `${+(tick * step).toPrecision(6)} ${unit.name}`,
      x + 3,
      8,
      themed("faint"),
      "left",
      xOf(view.end) - x - 3,
    );
  }
}

// Neighbours of one line that would be too narrow to tell apart are drawn as one.
function drawTrack(pen, track, y, view, xOf, dims) {
  const runs = [];
  for (const event of track.events) {
    if (event.end < view.start || event.start > view.end) continue;
    const [left, right] = [xOf(Math.max(event.start, view.start)), xOf(Math.min(event.end, view.end))];
    const last = runs.at(-1);
    if (
      last &&
      left - last.right < 0.5 &&
      keyOf(last.event.at) === keyOf(event.at) &&
      last.event.colour === event.colour
    )
      last.right = right;
    else runs.push({ left, right, event });
  }
  for (const { left, right, event } of runs) {
    pen.globalAlpha = dims && !isChosen(event.at) ? 0.25 : 1;
    box(
      pen,
      event.colour ?? themed(kindOf(track.name)),
      left,
      y + 2,
      Math.max(right - left - (right - left > 5), 0.7),
      TRACK_HEIGHT - 4,
    );
    if (event.at)
      label(
        pen,
        event.at[1],
        (left + right) / 2,
        y + TRACK_HEIGHT / 2 + 1,
        event.colour ? "#1b2230" : "#fff",
        "center",
        right - left - 4,
      );
  }
  pen.globalAlpha = 1;
}

// Tracks are {name, events}, and events {start, end, at, text(), colour?}. At first it shows up to `opening`.
function timeline(kernel, tracks, end, opening, unit) {
  const view = { start: 0, end: opening };
  const height = AXIS_HEIGHT + tracks.length * TRACK_HEIGHT;
  const canvas = plot(height, "A timeline of the engines", (pen, width) => {
    const perPixel = (view.end - view.start) / (width - NAMES_WIDTH);
    const xOf = (time) => NAMES_WIDTH + (time - view.start) / perPixel;
    const dims = tracks.some((track) => track.events.some((event) => isChosen(event.at)));
    drawAxis(pen, view, xOf, height, unit);
    tracks.forEach((track, i) => {
      const y = AXIS_HEIGHT + i * TRACK_HEIGHT;
      if (track.startsCore) box(pen, themed("rule"), 0, y, width, 1);
      label(pen, track.name, 0, y + TRACK_HEIGHT / 2, themed("ink"));
      drawTrack(pen, track, y, view, xOf, dims);
    });
    return (x, y) => {
      const time = view.start + (x - NAMES_WIDTH) * perPixel;
      const events = (x >= NAMES_WIDTH && tracks[Math.floor((y - AXIS_HEIGHT) / TRACK_HEIGHT)]?.events) || [];
      const event = [0, 2 * perPixel]
        .map((slack) => events.find((each) => each.start - slack <= time && time <= each.end + slack))
        .find(Boolean);
      return event && { at: event.at, text: `${event.text()}\n${sourceAt(kernel, event.at)}`.trim() };
    };
  });

  function show(start, length) {
    length = Math.min(Math.max(length, 20), end);
    view.start = Math.min(Math.max(start, 0), end - length);
    view.end = view.start + length;
    canvas.redraw();
  }
  const length = () => view.end - view.start;
  const zoom = (factor, about = 0.5) => show(view.start + length() * about * (1 - factor), length() * factor);
  const pan = (pixels) => show(view.start + (pixels * length()) / (canvas.clientWidth - NAMES_WIDTH), length());
  canvas.addEventListener(
    "wheel",
    (event) => {
      if (event.ctrlKey || event.metaKey)
        zoom(
          Math.exp(Math.max(-50, Math.min(event.deltaY, 50)) / 150),
          (event.offsetX - NAMES_WIDTH) / (canvas.clientWidth - NAMES_WIDTH),
        );
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX);
      else return;
      event.preventDefault();
    },
    { passive: false },
  );
  let grabbed;
  canvas.onpointerdown = (event) => ([grabbed, canvas.wasDragged] = [event.clientX, false]);
  canvas.onpointermove = (event) => {
    if (!event.buttons || !(canvas.wasDragged || Math.abs(event.clientX - grabbed) > 3)) return;
    pan(grabbed - event.clientX);
    [grabbed, canvas.wasDragged] = [event.clientX, true];
  };
  const tools = [
    ["+", "Zoom in", () => zoom(0.5)],
    ["−", "Zoom out", () => zoom(2)],
    ["All", "Show all", () => show(0, end)],
  ];
  return [
    element(
      "span",
      { className: "tools" },
      tools.map(([text, title, onclick]) => element("button", { title, onclick }, text)),
    ),
    canvas,
  ];
}

function launchSection(kernel) {
  const { launch } = kernel;
  if (!launch) return null;
  const coreOf = (track) => track && (track.engine.startsWith("Vector") ? `Vector ${track.core}` : "Cube");
  const tracks = launch.tracks.map((track, i) => ({
    name: track.engine.replace("Vector", coreOf(track)),
    startsCore: i > 0 && coreOf(track) !== coreOf(launch.tracks[i - 1]),
    events: track.events.map(([start, end, name, at]) => ({
      start,
      end,
      at,
      text: () => `${name}, ${count(end - start, "cycle")}`,
    })),
  }));
  const end = greatest(tracks.map((track) => track.events.at(-1)?.end ?? 0));
  const steps = greatest(kernel.pipelines.filter((each) => each.interval * 12 < end).map((each) => each.interval));
  const [tools, canvas] = timeline(kernel, tracks, end, Math.min(end, Math.max(steps * 12, 40000)), {
    name: "µs",
    size: launch.cycles_per_us,
  });
  const extent = launch.is_whole ? "the last launch" : "the first part of the last launch";
  return [
    tools,
    note(
      `The slowest group of cores in ${
        extent
      }, in simulated time. Numbers are your lines. Drag to pan, and hold Ctrl and scroll to zoom.`,
    ),
    canvas,
  ];
}

function pipelineView(kernel, loop) {
  const startOf = (task, iteration) => task.start + (iteration + task.stage) * loop.interval;
  const latency = greatest(loop.tasks.map((task) => startOf(task, 0) + task.cycles));
  const iterations = Math.min(Math.ceil(latency / loop.interval) + 2, 12);
  const tracks = [...Map.groupBy(loop.tasks, (task) => task.engine)].map(([name, tasks]) => {
    const events = Array.from({ length: iterations }, (_, i) =>
      tasks.map((task) => ({
        start: startOf(task, i),
        end: startOf(task, i) + task.cycles,
        at: task.at,
        colour: hue(i),
        text: () =>
          `${task.operation} of iteration ${i}, in stage ${task.stage}: about ${count(
            task.cycles,
            "cycle",
          )}, and ${task.latency} of latency`,
      })),
    );
    return { name, events: events.flat().sort((a, b) => a.start - b.start) };
  });
  const end = latency + (iterations - 1) * loop.interval;
  const [tools, canvas] = timeline(kernel, tracks, end, end, { name: "cycles", size: 1 });
  const bound =
    loop.lower_bound < loop.interval ? `; no order could beat ${loop.lower_bound.toLocaleString("en")}` : "";
  const skew = loop.stages > 1 ? ` Each step issues parts of ${loop.stages} iterations.` : "";
  const facts = `An iteration starts every ${count(loop.interval, "cycle")}${bound}.${skew}`;
  return [
    tools,
    element("h3", {}, "The loop at ", lineLink(loop.at), element("span", { className: "note" }, facts)),
    canvas,
  ];
}

function pipelinesSection(kernel) {
  const loops = kernel.pipelines.filter((loop) => loop.tasks.length && loop.interval);
  if (!loops.length) return [note("No loop is pipelined.")];
  const gaps = kernel.threads ? " Other warp groups and blocks can fill the gaps." : "";
  return [
    note(`The first iterations of each loop, one colour each, by the scheduler's estimates.${gaps}`),
    loops.sort((a, b) => b.tasks.length - a.tasks.length).map((loop) => pipelineView(kernel, loop)),
  ];
}
