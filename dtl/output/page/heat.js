// The heat map: a column for each interval between printings, and a row for each bucket or key.
function heatSheet() {
  const { rows: names, ends, cells } = shown.aggregation.heat;
  const rows = accepted([...names.keys()], (row) => names[row]);
  const canvas = Object.assign(element("canvas"), { width: cells.length, height: rows.length, tabIndex: 0 });
  canvas.setAttribute("role", "application");
  canvas.setAttribute("aria-label", "Heat map. The arrow keys move between cells.");
  const largest = cells.flat().reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  const pen = canvas.getContext("2d");
  cells.forEach((column, x) =>
    rows.forEach((row, y) => {
      if (!column[row]) return;
      // A square root keeps the rare outliers, which are often the point, in sight.
      const strength = 0.12 + 0.88 * Math.sqrt(Math.abs(column[row]) / largest);
      pen.fillStyle = `hsl(${column[row] > 0 ? 16 : 215} 88% 52% / ${strength})`;
      pen.fillRect(x, y, 1, 1);
    }),
  );

  const when = (x) => (ends[x] === null ? `interval ${x + 1}` : `${ends[x].toFixed(2)} s`);
  const reading = Object.assign(element("p", "", "Point at a cell, or use the arrow keys."), { id: "reading" });
  reading.setAttribute("role", "status");
  const cursor = Object.assign(element("div", "cursor"), { hidden: true });
  let place = [0, 0];
  const choose = (...wanted) => {
    const [x, y] = (place = [cells.length, rows.length].map((size, n) => Math.max(0, Math.min(wanted[n], size - 1))));
    const value = cells[x][rows[y]];
    reading.textContent = `${names[rows[y]]}, ${ends[x] === null ? "in" : "up to"} ${when(x)}: ${value === null ? "none" : amount(value)}`;
    cursor.hidden = false;
    cursor.style.cssText = `left:${(100 * x) / cells.length}%;width:${100 / cells.length}%;top:${(100 * y) / rows.length}%`;
  };
  canvas.onpointermove = canvas.onpointerdown = ({ offsetX, offsetY }) =>
    choose(Math.floor((offsetX / canvas.clientWidth) * cells.length), Math.floor((offsetY / canvas.clientHeight) * rows.length));
  canvas.onkeydown = (event) => {
    const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!step || event.altKey || !rows.length) return;
    event.preventDefault();
    choose(place[0] + step[0], place[1] + step[1]);
  };

  const labels = element("div", "rows", ...rows.map((row) => Object.assign(element("div", "", names[row]), { title: names[row] })));
  const ticks = [...new Set([0, cells.length >> 1, cells.length - 1])].map((x) => element("span", "", when(x)));
  const grid = element("div", "", labels, element("div", "plot", canvas, cursor), element("div", "axis", ...ticks));
  grid.id = "heat";
  const key = element("p", "aside", `A column is one printing's interval. The strongest colour is ${amount(largest)}.`);
  return { count: rows.length, parts: [reading, grid, key] };
}

