// Names come from the traced program, so they reach the page through textContent alone.
"use strict";

const ROW = 18;
const NARROWEST = 1.5; // pixels; a thinner box is not drawn, but search still counts it
const NARROWEST_LABEL = 26;
const KINDS = {
  real: ["frame", ""],
  kernel: ["kernel", ""],
  runtime: ["runtime", "A function that an interpreter or a virtual machine runs."],
  unknown: ["unknown", "Frames of a runtime are missing here, or could not be named."],
  inlined: ["inlined", "Inlined into its caller: it has no frame of its own."],
  "tail-call": ["tail call", "It left by a jump, so its frame was gone when the stack was taken."],
  "unknown-tail-calls": ["unknown tail calls", "Frames are missing here, and several routes fit."],
  guessed: ["guessed", "Found by a method that can be wrong."],
  end: ["stack cut short", "The walk stopped here, so the callers are not known."],
  key: ["key", ""],
};

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const view = { graph: null, focus: null, icicle: false, drawn: [], matches: new Set() };

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// `boxes` is the tree in preorder, three numbers a node: its label, its depth and its total.
function buildTree({ labels, boxes }) {
  const path = [];
  for (let at = 0; at < boxes.length; at += 3) {
    const [label, depth, total] = [labels[boxes[at]], boxes[at + 1], boxes[at + 2]];
    const node = { label, depth, total, own: total, parent: path[depth - 1], children: [] };
    if (node.parent) {
      node.parent.children.push(node);
      node.parent.own -= total;
    }
    path[depth] = node;
  }
  return path[0];
}

function hash(text) {
  let value = 0x811c9dc5;
  for (const character of text) value = Math.imul(value ^ character.codePointAt(0), 0x1000193);
  return (value >>> 8) / 2 ** 24;
}

// The modules of one graph are spread from red to yellow; a function keeps its shade everywhere.
function assignColours(labels) {
  const modules = [...new Set(labels.map((label) => label.module).filter(Boolean))].sort();
  for (const label of labels) {
    label.hue = 6 + (48 * (modules.indexOf(label.module) + 0.5)) / modules.length;
    label.light = 63 + 12 * hash(label.text);
  }
}

const amount = (value) => value.toLocaleString("en-US");
const share = (value, whole) => `${((100 * value) / whole).toFixed(2)}%`;

// Where the whole name does not fit, the function says more than its module.
function caption({ text, module }, width) {
  if (width < NARROWEST_LABEL) return "";
  return module && text.length * 6.7 + 6 > width ? text.slice(module.length + 1) : text;
}

function box(node, left, width) {
  const { label } = node;
  const div = element("div", `frame ${label.kind}`, caption(label, width));
  div.classList.toggle("ancestor", node.depth < view.focus.depth);
  div.classList.toggle("match", view.matches.has(label));
  div.dataset.index = view.drawn.push(node) - 1;
  div.style.cssText =
    `left:${left}px;width:${Math.max(width - 1, 1)}px;--hue:${label.hue};--light:${label.light}%;` +
    `${view.icicle ? "top" : "bottom"}:${node.depth * ROW}px`;
  return div;
}

function draw() {
  const canvas = byId("graph");
  const fullWidth = canvas.clientWidth;
  const scale = fullWidth / view.focus.total;
  const boxes = document.createDocumentFragment();
  view.drawn = [];
  for (let node = view.focus.parent; node; node = node.parent) boxes.append(box(node, 0, fullWidth));
  let deepest = 0;
  for (const pending = [[view.focus, 0]]; pending.length; ) {
    let [node, left] = pending.pop();
    boxes.append(box(node, left, node.total * scale));
    deepest = Math.max(deepest, node.depth);
    for (const child of node.children) {
      if (child.total * scale >= NARROWEST) pending.push([child, left]);
      left += child.total * scale;
    }
  }
  canvas.replaceChildren(boxes);
  canvas.style.height = `${(deepest + 1) * ROW}px`;
  canvas.classList.toggle("icicle", view.icicle);
  byId("reset").disabled = !view.focus.parent;
}

function zoom(node) {
  view.focus = node;
  byId("tooltip").hidden = true;
  draw();
  const scroller = byId("scroller");
  const skipped = Math.max(node.depth - 3, 0) * ROW;
  scroller.scrollTop = view.icicle ? skipped : scroller.scrollHeight - scroller.clientHeight - skipped;
}

// C++ names are full of a regular expression's operators, so the plain text matches as well.
function matcher(query) {
  const plain = (text) => text.toLowerCase().includes(query.toLowerCase());
  try {
    const pattern = new RegExp(query, "i");
    return (text) => plain(text) || pattern.test(text);
  } catch {
    return plain;
  }
}

// A stack counts once, however many of its frames match.
function matchedTotal(root) {
  let total = 0;
  for (const pending = [root]; pending.length; ) {
    const node = pending.pop();
    if (view.matches.has(node.label)) total += node.total;
    else for (const child of node.children) pending.push(child);
  }
  return total;
}

function search() {
  const query = byId("search").value;
  const { root, labels } = view.graph;
  const accepts = matcher(query);
  view.matches = new Set(labels.filter((label) => query && label !== root.label && accepts(label.text)));
  const total = matchedTotal(root);
  byId("matched").textContent = query && `Matched ${amount(total)} (${share(total, root.total)})`;
}

function showLegend(labels) {
  const present = new Set(labels.slice(1).map((label) => label.kind));
  const entries = Object.keys(KINDS).filter((kind) => present.has(kind));
  byId("legend").replaceChildren(
    ...entries.map((kind) => {
      const entry = element("span", "", KINDS[kind][0]);
      entry.prepend(element("i", kind));
      return entry;
    }),
  );
}

function show(graph) {
  if (!graph.root) {
    graph.root = buildTree(graph);
    assignColours(graph.labels);
  }
  view.graph = graph;
  for (const other of data.graphs) other.tab.setAttribute("aria-pressed", other === graph);
  document.title = `${graph.name} \u2013 dtl flame graph`;
  byId("total").textContent = `${graph.measure}: ${amount(graph.root.total)}`;
  showLegend(graph.labels);
  search();
  zoom(graph.root);
}

function describe(node) {
  const { text, kind, file } = node.label;
  const whole = view.graph.root.total;
  const zoomed = view.focus.parent && node.depth > view.focus.depth;
  const ofFocus = zoomed ? `, ${share(node.total, view.focus.total)} of this view` : "";
  const lines = [
    ["name", text],
    ["aside", file],
    ["", `Total ${amount(node.total)} (${share(node.total, whole)}${ofFocus})`],
    ["", node.own > 0 && `Self ${amount(node.own)} (${share(node.own, whole)})`],
    ["aside", KINDS[kind][1]],
  ];
  return lines.filter(([, line]) => line).map(([style, line]) => element("div", style, line));
}

function hover(event) {
  const node = view.drawn[event.target.dataset.index];
  const tooltip = byId("tooltip");
  tooltip.hidden = !node;
  if (!node) return;
  tooltip.replaceChildren(...describe(node));
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const below = event.clientY + 18;
  tooltip.style.left = `${Math.max(4, Math.min(event.clientX + 12, innerWidth - width - 8))}px`;
  tooltip.style.top = `${below + height < innerHeight ? below : event.clientY - height - 10}px`;
}

function press(event) {
  const field = byId("search");
  const find = event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey));
  if (find && event.target !== field) {
    event.preventDefault();
    field.focus();
    field.select();
  } else if (event.key === "Escape") {
    field.value = "";
    field.blur();
    show(view.graph);
  }
}

function listen() {
  const canvas = byId("graph");
  canvas.onmousemove = hover;
  canvas.onmouseleave = () => (byId("tooltip").hidden = true);
  canvas.onclick = (event) => zoom(view.drawn[event.target.dataset.index] ?? view.focus);
  byId("reset").onclick = () => zoom(view.graph.root);
  byId("flip").onclick = (event) => {
    view.icicle = !view.icicle;
    event.target.setAttribute("aria-pressed", view.icicle);
    zoom(view.focus);
  };
  byId("search").oninput = () => {
    search();
    draw();
  };
  addEventListener("keydown", press);
  addEventListener("resize", draw);
}

byId("notes").textContent = data.notes.join(" \u00b7 ");
for (const graph of data.graphs) {
  graph.tab = element("button", "", graph.name);
  graph.tab.onclick = () => show(graph);
  byId("tabs").append(graph.tab);
}
if (data.graphs.length) {
  listen();
  show(data.graphs[0]);
} else {
  byId("empty").hidden = false;
  for (const id of ["search", "reset", "flip"]) byId(id).hidden = true;
}
