// The flame graph. A box that can hold a name is an element, and thinner ones are painted on a
// canvas. Only the rows near the window are drawn, so the work does not grow with the profile.
const ROW = matchMedia("(pointer: coarse)").matches ? 26 : 18;
const NARROWEST_ELEMENT = 24; // pixels
const FINEST = 1 / 2000; // of the view. Thinner boxes run together, as one grey strip.
const SPARE_ROWS = 20;
const MATCH = "hsl(312 88% 70%)";
const TOO_THIN = "#8886";
const RUNTIME_HUES = { python: 178, java: 96, javascript: 232 };
const KINDS = {
  real: ["native", "hsl(28 90% 68%)", ""],
  kernel: ["kernel", "hsl(268 55% 80%)", ""],
  runtime: ["", "", "A function that an interpreter or a virtual machine runs."],
  unknown: ["unknown", "hsl(178 14% 76%)", "Frames of a runtime are missing here, or could not be named."],
  inlined: ["inlined", "hsl(28 75% 84%)", "Inlined into its caller: it has no frame of its own."],
  "tail-call": ["tail call", "hsl(205 80% 75%)", "It left by a jump, so its frame was gone when the stack was taken."],
  "unknown-tail-calls": ["unknown tail calls", "hsl(205 18% 76%)", "Frames are missing here, and several routes fit."],
  guessed: ["guessed", "hsl(28 90% 68%)", "Found by a method that can be wrong."],
  end: ["stack cut short", "hsl(0 0% 72%)", "The walk stopped here, so the callers are not known."],
  key: ["key", "hsl(40 18% 80%)", ""],
};
const flame = { rows: [], painted: [0, 0], pointer: null };

function hash(text) {
  let value = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) value = Math.imul(value ^ text.charCodeAt(at), 0x1000193);
  return (value >>> 8) / 2 ** 24;
}

const runtimeColour = (runtime, light) => `hsl(${RUNTIME_HUES[runtime] ?? 178} 58% ${light + 4}%)`;
const changeColour = (change) => `hsl(${change > 0 ? 4 : 215} ${change ? 85 : 0}% ${92 - 28 * Math.abs(change)}%)`;

// The modules of one graph are spread from red to yellow; a function keeps its shade everywhere.
function assignColours(labels) {
  const isNative = (label) => !label.runtime && ["real", "guessed", "inlined"].includes(label.kind);
  const modules = [...new Set(labels.filter(isNative).map((label) => label.module))].sort();
  const hues = new Map(modules.map((module, n) => [module, 6 + (48 * (n + 0.5)) / modules.length]));
  for (const label of labels) {
    const light = label.kind === "inlined" ? 80 + 4 * hash(label.text) : 63 + 10 * hash(label.text);
    if (label.runtime && label.function) label.colour = runtimeColour(label.runtime, light);
    else label.colour = isNative(label) ? `hsl(${hues.get(label.module)} 90% ${light}%)` : KINDS[label.kind][1];
  }
}

function colourOf(node) {
  const { tree, matches } = shown;
  if (matches?.labels[tree.label[node]]) return MATCH;
  if (!tree.compared) return tree.labelOf(node).colour;
  const [after, before] = [tree.total[node], tree.totalBefore[node]];
  return changeColour((after - before) / (Math.max(after, before) || 1));
}

const legendOf = remembered((tree) => {
  const entries = new Map();
  if (tree.compared) entries.set("grew", ["", changeColour(1)]).set("shrank", ["", changeColour(-1)]);
  const isUsed = new Uint8Array(tree.labels.length);
  for (let node = 1; node < tree.size && !tree.compared; node++) isUsed[tree.label[node]] = 1;
  for (const { kind, runtime, function: name } of tree.labels.filter((_, index) => isUsed[index])) {
    if (runtime && name) entries.set(runtime, ["", runtimeColour(runtime, 69)]);
    else entries.set(KINDS[kind][0], [kind, KINDS[kind][1]]);
  }
  return [...entries.set("too thin to draw", ["", TOO_THIN])].map(([text, [kind, colour]]) => {
    const swatch = element("i", kind);
    swatch.style.backgroundColor = colour;
    return element("span", "", swatch, text);
  });
});

// For each depth: its boxes, the strips of those too thin, and where those hold a match. It does
// not depend on the window, so a change of size keeps the height and the scrolling as they were.
const layOut = remembered((tree, zoom, matches) => {
  const rows = [];
  const row = (node) => (rows[tree.depth[node]] ??= { nodes: [], strips: [], marks: new Set() });
  for (let node = tree.parent[zoom]; node >= 0; node = tree.parent[node]) row(node).nodes.push(node);
  const [start, whole] = [tree.left[zoom], tree.width[zoom]];
  tree.walk(zoom, (node) => {
    if (tree.width[node] >= whole * FINEST) return row(node).nodes.push(node);
    const { strips, marks } = row(node);
    const left = tree.left[node];
    if (strips.at(-1) === left) strips[strips.length - 1] += tree.width[node];
    else strips.push(left, left + tree.width[node]);
    if (matches?.within[node]) marks.add(Math.floor((left - start) / whole / FINEST));
    return false;
  });
  return rows;
});

// Where the whole name does not fit, the function says more than its module.
function caption({ text, module }, width) {
  const shorter = module && text.length * 6.7 + 6 > width ? text.slice(module.length + 1) : text;
  return shorter.slice(0, width / 5);
}

const rootIsOnTop = () => Boolean(state.icicle) !== (state.view === "callers");

function visibleRows() {
  const { scrollTop, clientHeight } = byId("scroller");
  return [Math.floor(Math.abs(scrollTop) / ROW), Math.ceil((Math.abs(scrollTop) + clientHeight) / ROW)];
}

function paint() {
  const { tree, matches } = shown;
  const [low, high] = visibleRows();
  const [from, to] = (flame.painted = [Math.max(low - SPARE_ROWS, 0), Math.min(high + SPARE_ROWS, flame.rows.length)]);
  const [canvas, fullWidth, edge] = [byId("thin"), byId("graph").clientWidth, rootIsOnTop() ? "top" : "bottom"];
  const height = Math.max(to - from, 0) * ROW;
  Object.assign(canvas, { width: fullWidth * devicePixelRatio, height: height * devicePixelRatio });
  canvas.style.cssText = `height:${height}px;${edge}:${from * ROW}px`;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const scale = fullWidth / tree.width[state.zoom];
  const xOf = (left) => (left - tree.left[state.zoom]) * scale;
  const boxes = document.createDocumentFragment();
  for (let depth = from; depth < to; depth++) {
    const { nodes, strips, marks } = flame.rows[depth];
    const y = rootIsOnTop() ? (depth - from) * ROW : (to - 1 - depth) * ROW + 1;
    const fill = (colour, x, width) => {
      pen.fillStyle = colour;
      pen.fillRect(x, y, width, ROW - 1);
    };
    for (let at = 0; at < strips.length; at += 2) fill(TOO_THIN, xOf(strips[at]), (strips[at + 1] - strips[at]) * scale);
    const isAncestor = depth < tree.depth[state.zoom];
    for (const node of nodes) {
      const [x, width] = isAncestor ? [0, fullWidth] : [xOf(tree.left[node]), tree.width[node] * scale];
      if (width < NARROWEST_ELEMENT && node !== state.node) {
        fill(colourOf(node), x, width > 3 ? width - 1 : width);
        continue;
      }
      const label = tree.labelOf(node);
      const box = element("div", `frame ${label.kind}`, caption(label, width));
      box.classList.toggle("ancestor", isAncestor);
      box.classList.toggle("chosen", node === state.node);
      box.classList.toggle("match", Boolean(matches?.labels[tree.label[node]]));
      box.style.cssText = `left:${x}px;width:${Math.max(width - 1, 2)}px;${edge}:${depth * ROW}px;background-color:${colourOf(node)}`;
      boxes.append(box);
    }
    for (const mark of marks) fill(MATCH, mark * FINEST * fullWidth, 1.5);
  }
  byId("boxes").replaceChildren(boxes);
  hover();
}

function scrollToRow(row) {
  byId("scroller").scrollTop = Math.max(row, 0) * ROW * (rootIsOnTop() ? 1 : -1);
}

function reveal(node) {
  const [low, high] = visibleRows();
  const depth = shown.tree.depth[node];
  if (depth <= low || depth >= high - 1) scrollToRow(depth - Math.floor((high - low) / 2));
  paint();
}

const scrollToZoom = remembered((tree, zoom) => scrollToRow(tree.depth[zoom] - 3));

function showFlame() {
  const { tree, matches } = shown;
  flame.rows = layOut(tree, state.zoom, matches);
  byId("scroller").classList.toggle("icicle", rootIsOnTop());
  byId("graph").style.cssText = `--row:${ROW}px;height:${flame.rows.length * ROW}px`;
  scrollToZoom(tree, state.zoom, rootIsOnTop());
  paint();
}

// The node at a place in the window, or -1.
function nodeAt({ clientX, clientY }) {
  const { tree } = shown;
  const bounds = byId("graph").getBoundingClientRect();
  const depth = Math.floor((rootIsOnTop() ? clientY - bounds.top : bounds.bottom - clientY) / ROW);
  const along = (clientX - bounds.left) / bounds.width;
  if (!flame.rows[depth] || along < 0 || along >= 1) return -1;
  if (depth <= tree.depth[state.zoom]) return flame.rows[depth].nodes[0];
  const place = tree.left[state.zoom] + along * tree.width[state.zoom];
  const holds = (node) => tree.left[node] <= place && place < tree.left[node] + tree.width[node];
  for (let node = tree.first[flame.rows[depth - 1].nodes.find(holds)]; node; node = tree.next[node]) {
    if (holds(node)) return node;
  }
  return -1;
}

function costLine(title, value, before, whole, more = "") {
  if (!shown.tree.compared) return `${title} ${amount(value)} (${share(value, whole)}${more})`;
  return `${title} ${signed(value - before)} (from ${amount(before)} to ${amount(value)})`;
}

function describe(node) {
  const { tree, base } = shown;
  const { text, kind, file } = tree.labelOf(node);
  const zoomed = state.zoom && tree.depth[node] > tree.depth[state.zoom];
  const ofView = zoomed ? `, ${share(tree.total[node], tree.total[state.zoom])} of this view` : "";
  const hasOwn = tree === base && (tree.own[node] || tree.before?.[node]);
  const lines = [
    ["name", text],
    ["aside", file],
    ["", costLine("Total", tree.total[node], tree.totalBefore?.[node], base.total[0], ofView)],
    ["", hasOwn && costLine("Own", tree.own[node], tree.before?.[node], base.total[0])],
    ["aside", KINDS[kind][2]],
  ];
  return lines.filter(([, line]) => line).map(([style, line]) => element("div", style, line));
}

// It runs after every change, since the graph can move under a pointer that stays still.
function hover() {
  const { pointer } = flame;
  const node = pointer && shown.isFlame ? nodeAt(pointer) : -1;
  const tooltip = byId("tooltip");
  tooltip.hidden = node < 0;
  if (node < 0) return;
  tooltip.replaceChildren(...describe(node));
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const below = pointer.clientY + 18;
  tooltip.style.left = `${Math.max(4, Math.min(pointer.clientX + 12, innerWidth - width - 8))}px`;
  tooltip.style.top = `${below + height < innerHeight ? below : pointer.clientY - height - 10}px`;
}

function neighbour(node, key) {
  const { tree } = shown;
  if (key === "ArrowLeft" || key === "ArrowRight") {
    const siblings = node ? tree.children(tree.parent[node]) : [0];
    return siblings[siblings.indexOf(node) + (key === "ArrowLeft" ? -1 : 1)] ?? node;
  }
  if ((key === "ArrowUp") === rootIsOnTop()) return Math.max(tree.parent[node], 0);
  const widest = (best, child) => (best === node || tree.width[child] > tree.width[best] ? child : best);
  return tree.children(node).reduce(widest, node);
}

function moveByKey(event) {
  const { tree } = shown;
  const current = state.node < 0 ? state.zoom : state.node;
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "Enter" || event.key === " ") go({ zoom: current });
  else if (event.key.startsWith("Arrow")) {
    const node = neighbour(current, event.key);
    const isDrawn = flame.rows[tree.depth[node]]?.nodes.includes(node);
    const zoom = isDrawn ? state.zoom : tree.depth[node] > tree.depth[state.zoom] ? current : node;
    go({ node, zoom, pick: tree.labelOf(node).owner }, true);
    byId("spoken").textContent = describe(node).map((line) => line.textContent).join(". ");
    reveal(node);
  } else return;
  event.preventDefault();
}

function listenToFlame() {
  const scroller = byId("scroller");
  const point = (event) => {
    flame.pointer = event.type === "pointermove" && event.pointerType === "mouse" ? event : null;
    hover();
  };
  scroller.onpointermove = scroller.onpointerleave = point;
  scroller.onscroll = () => {
    const [[low, high], [from, to]] = [visibleRows(), flame.painted];
    if (shown.isFlame && (low < from || Math.min(high, flame.rows.length) > to)) paint();
    else hover();
  };
  byId("graph").onclick = (event) => {
    const node = nodeAt(event);
    if (node >= 0) go({ zoom: node, node, pick: node || shown.tree !== shown.base ? shown.tree.labelOf(node).owner : -1 });
  };
  byId("graph").onkeydown = moveByKey;
  new ResizeObserver(() => shown.isFlame && paint()).observe(scroller);
}

