// Each layout as a picture of its tile: which thread holds an element, or where in memory it lies.

const [WARP, BANK_ROW_BYTES, VECTOR_BYTES, FRACTAL_BYTES, MOST_CELLS, PICTURE_HEIGHT] = [32, 128, 16, 512, 128, 200];

// The first holder's thread, and the slot or offset. src/analysis/layout.h has the algebra.
function placeOf(buffer, coordinates) {
  const place = { thread: 0, offset: 0 };
  if (!buffer.digits) place.offset = coordinates.reduce((offset, at, axis) => offset * buffer.shape[axis] + at, 0);
  for (const digit of buffer.digits ?? [])
    if (digit.axis >= 0)
      place[digit.place] += (Math.floor(coordinates[digit.axis] / digit.weight) % digit.radix) * digit.stride;
  const [bits, base, shift] = buffer.swizzle ?? [0, 0, 0];
  place.offset ^= (place.offset >> shift) & (((1 << bits) - 1) << base);
  return place;
}

const product = (digits) => digits.reduce((all, digit) => all * digit.radix, 1);
const copiesOf = (buffer) => product(buffer.digits.filter((digit) => digit.axis < 0));

// How one kind of memory is coloured and described.
function styleOf(buffer) {
  const byteOf = (place) => place.offset * buffer.element_bytes;
  if (buffer.memory === "registers") {
    const [copies, slots] = [copiesOf(buffer), product(buffer.digits.filter((digit) => digit.place === "offset"))];
    return {
      caption: `${count(slots, "element")} in each thread${
        copies > 1 ? `, and each in ${copies} threads` : ""
      }. Hue is the warp, and shade the lane.`,
      colour: ({ thread }) => hue(Math.floor(thread / WARP), 86 - (thread % 4) * 6 - ((thread % WARP) >> 2) * 2.6),
      number: (place) => place.thread,
      text: ({ thread, offset }) =>
        `thread ${thread} (warp ${Math.floor(thread / WARP)}, lane ${thread % WARP}), slot ${
          offset
        }${copies > 1 ? `, and ${copies - 1} more` : ""}`,
    };
  }
  if (buffer.memory === "shared memory") {
    const group = (place) => Math.floor((byteOf(place) % BANK_ROW_BYTES) / VECTOR_BYTES);
    return {
      caption: `${buffer.swizzle?.[0] ? "Swizzled" : "Not swizzled"}. Colour is the group of four banks.`,
      colour: (place) => hue(group(place)),
      rows: 24,
      number: (place) => (byteOf(place) >> 2) % 32,
      text: (place) => `byte ${byteOf(place)}, bank ${(byteOf(place) >> 2) % 32}`,
    };
  }
  const isTiled =
    new Set(buffer.digits?.map((digit) => digit.axis)).size < buffer.digits?.length || buffer.memory !== "UB";
  const last =
    placeOf(
      buffer,
      buffer.shape.map((extent) => extent - 1),
    ).offset || 1;
  const inFractals = (place) =>
    hue(Math.floor(byteOf(place) / FRACTAL_BYTES), 84 - (30 * (byteOf(place) % FRACTAL_BYTES)) / FRACTAL_BYTES);
  return {
    caption: isTiled
      ? `Each patch is ${FRACTAL_BYTES} consecutive bytes.`
      : "In plain order. Darker is a higher address.",
    colour: isTiled ? inFractals : (place) => hue(0, 88 - (30 * place.offset) / last),
    rows: isTiled ? 64 : 16,
    number: (place) => place.offset,
    text: (place) => `byte ${byteOf(place)}`,
  };
}

// The two last axes that are longer than 1, as far as they fit. A lone axis wraps into rows.
function layoutPicture(buffer, style) {
  const axes = buffer.shape
    .map((_, axis) => axis)
    .filter((axis) => buffer.shape[axis] > 1)
    .slice(-2);
  const extents = axes.map((axis) => buffer.shape[axis]);
  const wrap = Math.min(extents[0] ?? 1, extents[0] > 256 ? 64 : 16);
  const whole = axes.length === 2 ? extents : [Math.ceil((extents[0] ?? 1) / wrap), wrap];
  function coordinatesAt(row, column) {
    const coordinates = buffer.shape.map(() => 0);
    (axes.length === 2 ? [row, column] : [row * wrap + column]).forEach(
      (at, i) => axes.length && (coordinates[axes[i]] = at),
    );
    return coordinates.every((at, axis) => at < buffer.shape[axis]) ? coordinates : null;
  }
  let corner = null; // of the part that is enlarged
  const height = Math.min(PICTURE_HEIGHT, Math.min(whole[0], Math.max(style.rows ?? Infinity, 10)) * 18);
  const canvas = plot(
    height + (whole[0] > 10 || whole[1] > 16 ? 16 : 0),
    `The layout of ${buffer.name}`,
    (pen, width) => {
      const [top, left] = corner ?? [0, 0];
      const [rows, columns] = corner ? [10, 16] : [style.rows ?? MOST_CELLS, 2 * MOST_CELLS];
      const shown = [Math.min(whole[0] - top, rows), Math.min(whole[1] - left, columns)];
      const [high, wide] = [height / shown[0], Math.min(width / shown[1], 40)];
      const gap = Math.min(high, wide) > 7 ? 1 : -0.5;
      for (let row = 0; row < shown[0]; row++)
        for (let column = 0; column < shown[1]; column++) {
          const coordinates = coordinatesAt(top + row, left + column);
          if (!coordinates) continue;
          const place = placeOf(buffer, coordinates);
          box(pen, style.colour(place), column * wide, row * high, wide - gap, high - gap);
          pen.font = "9px Inter, system-ui, sans-serif";
          if (high > 11)
            label(pen, style.number(place), (column + 0.5) * wide - 0.5, (row + 0.5) * high, "#1b2230", "center", wide);
        }
      if (shown[0] < whole[0] || shown[1] < whole[1])
        label(
          pen,
          `rows ${top} to ${top + shown[0] - 1}, columns ${left} to ${left + shown[1] - 1}`,
          0,
          height + 9,
          themed("faint"),
        );
      const cellAt = (x, y) => [top + Math.floor(y / high), left + Math.floor(x / wide)];
      canvas.onclick = (event) => {
        const near = cellAt(event.offsetX, event.offsetY).map((at, axis) =>
          Math.max(0, Math.min(at - (at % 8), whole[axis] - [10, 16][axis])),
        );
        corner = corner ? null : near;
        canvas.redraw();
      };
      return (x, y) => {
        const coordinates = y < height && x < shown[1] * wide && coordinatesAt(...cellAt(x, y));
        return coordinates
          ? { text: `${buffer.name}[${coordinates.join(", ")}]: ${style.text(placeOf(buffer, coordinates))}` }
          : null;
      };
    },
  );
  return canvas;
}

function layoutsSection(kernel) {
  const drawn = kernel.buffers.filter((buffer) => buffer.memory in kernel.capacities || buffer.digits);
  const alike = Map.groupBy(drawn, (b) =>
    JSON.stringify([b.memory, b.shape, b.digits, b.swizzle, b.memory === "registers" || b.element_bytes]),
  );
  const size = ([buffer]) => buffer.shape.reduce((all, extent) => all * extent, 1);
  const cards = [...alike.values()]
    .sort((a, b) => size(b) - size(a))
    .map((buffers) => {
      const [buffer, style] = [buffers[0], styleOf(buffers[0])];
      const names = [...new Map(buffers.map((each) => [each.name, each])).values()];
      const links = names.map((each, i) => [
        i ? ", " : "",
        element("code", {}, each.at ? lineLink(each.at, each.name) : each.name),
      ]);
      const facts = element("span", { className: "note" }, `${buffer.shape.join(" × ") || "1"} in ${buffer.memory}`);
      return element("div", {}, element("h3", {}, links, facts), layoutPicture(buffer, style), note(style.caption));
    });
  if (!cards.length) return [note("The kernel has no tiles.")];
  return [
    note("Tiles that are laid out alike share a picture. Point at an element for its place, and click to enlarge."),
    element("div", { className: "layouts" }, cards),
  ];
}
