// Each on-chip memory as a map: addresses upward, and the kernel's steps from left to right.

const describeBuffer = (buffer) => `${buffer.dtype}[${buffer.shape.join(", ")}]`;

function memoryMap(kernel, buffers, capacity) {
  const tasks = kernel.steps.filter((step) => step.reads);
  const loops = kernel.steps.filter((step) => !step.reads);
  const column = (number) => tasks.filter((task) => task.number < number).length;
  const depth = (loop) => loops.filter((outer) => outer.number < loop.number && loop.last <= outer.last).length;
  const used = greatest(buffers.map((buffer) => buffer.address + buffer.bytes));
  const [left, top, tall] = [56, 6, Math.min(80 + 24 * buffers.length, 260)];
  const height = top + tall + 18 + 14 * greatest(loops.map((loop) => depth(loop) + 1));

  return plot(height, "A map of a memory over time", (pen, width) => {
    const step = (width - left) / tasks.length;
    const scale = used > 0.7 * capacity ? capacity : used;
    const yOf = (address) => top + tall * (1 - address / scale);
    box(pen, themed("track"), left, top, width - left, tall);
    for (const address of [0, scale / 2, scale])
      label(pen, bytes(Math.round(address)), left - 6, yOf(address), themed("faint"), "right");

    const touches = (task, buffer) => task.reads.includes(buffer.id) || task.writes.includes(buffer.id);
    const involved = buffers.filter(
      (buffer) => isChosen(buffer.at) || tasks.some((task) => isChosen(task.at) && touches(task, buffer)),
    );
    // Other versions are in use all through the loop.
    for (const buffer of buffers.filter((each) => each.versions > 1)) {
      const loop = loops
        .filter((each) => each.number <= buffer.life[0] && buffer.life[1] <= each.last)
        .sort((a, b) => b.number - a.number)[0];
      if (!loop) continue;
      const [x, y] = [left + column(loop.number) * step, yOf(buffer.address + buffer.bytes)];
      pen.strokeStyle = hue(kernel.buffers.indexOf(buffer), 72);
      pen.strokeRect(
        x + 0.5,
        y + 1.5,
        left + column(loop.last + 1) * step - x - 1,
        Math.max(yOf(buffer.address) - y - 2, 0),
      );
    }
    const areas = buffers.map((buffer) => {
      const [first, end] = [column(buffer.life[0]), column(buffer.life[1] + 1)];
      const [x, y] = [left + first * step, yOf(buffer.address + buffer.bytes)];
      const [wide, high] = [Math.max((end - first) * step, 1), Math.max(yOf(buffer.address) - y, 1)];
      const uses = tasks.map((task) => (task.writes.includes(buffer.id) ? 2 : +task.reads.includes(buffer.id)));
      pen.globalAlpha = !involved.length || involved.includes(buffer) ? 1 : 0.25;
      const shade = kernel.buffers.indexOf(buffer);
      box(pen, hue(shade, 82), x, y, wide, high);
      uses.forEach((use, i) => use && box(pen, hue(shade, use === 2 ? 60 : 72), left + i * step, y, step, high));
      for (let version = 0; version < buffer.versions && high > 3 * buffer.versions; version++)
        box(pen, themed("card"), x, y + (high * version) / buffer.versions, wide, version ? 0.5 : 1);
      if (high > 10)
        label(
          pen,
          buffer.name + (buffer.versions > 1 ? ` × ${buffer.versions}` : ""),
          x + 4,
          y + Math.min(high / 2, 8) + 1,
          "#1b2230",
          "left",
          wide + 20,
        );
      return { buffer, x, y, wide, high };
    });
    pen.globalAlpha = 1;

    let free = 0;
    tasks.forEach((task, i) => {
      const x = left + (i + 0.5) * step;
      if (!task.at || x < free || keyOf(task.at) === keyOf(tasks[i - 1]?.at)) return;
      label(pen, task.at[1], x, top + tall + 9, themed(isChosen(task.at) ? "accent" : "faint"), "center");
      free = x + 24;
    });
    for (const loop of loops) {
      const [x, y] = [left + column(loop.number) * step, top + tall + 19 + 14 * depth(loop)];
      const wide = left + column(loop.last + 1) * step - x;
      box(pen, themed("rule"), x, y, Math.max(wide - 1, 0), 12);
      if (loop.at) label(pen, `loop at ${loop.at[1]}`, x + wide / 2, y + 6.5, themed("faint"), "center", wide);
    }

    return (x, y) => {
      const task = tasks[Math.floor((x - left) / step)];
      const buffer = areas.findLast(
        (a) => a.x <= x && x <= a.x + a.wide && a.y - 1 <= y && y <= a.y + a.high + 1,
      )?.buffer;
      if (!task) return null;
      if (!buffer) return { at: task.at, text: sourceAt(kernel, task.at) };
      const use = task.writes.includes(buffer.id)
        ? "written by"
        : task.reads.includes(buffer.id)
          ? "read by"
          : "kept through";
      const size = `${bytes(buffer.bytes)} in ${count(buffer.versions, "version")}, at address ${buffer.address}`;
      return {
        at: task.at,
        text: `${buffer.name}: ${describeBuffer(buffer)}\n${size}\n${use} ${sourceAt(kernel, task.at)}`,
      };
    };
  });
}

function memorySection(kernel) {
  const maps = Object.entries(kernel.capacities).map(([memory, capacity]) => {
    const buffers = kernel.buffers.filter((buffer) => buffer.memory === memory && buffer.life);
    const used = greatest(buffers.map((buffer) => buffer.address + buffer.bytes));
    const heading = element(
      "h3",
      {},
      memory[0].toUpperCase() + memory.slice(1),
      element("span", { className: "note" }, `${bytes(used)} of ${bytes(capacity)}`),
    );
    return buffers.length ? element("div", {}, heading, memoryMap(kernel, buffers, capacity)) : null;
  });
  if (!maps.some(Boolean)) return [note("The kernel keeps everything in registers.")];
  return [
    note(
      "Addresses go up, and the kernel's steps go right, numbered by your lines. A buffer is darkest where it is written, and palest where it is only kept; an outline is the loop that its versions go round in.",
    ),
    element("div", { className: "memories" }, maps),
  ];
}
