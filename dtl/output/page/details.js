// The panel about one function: its whole name, its cost, its lines, its callers and its callees.
const MOST_NEIGHBOURS = 12;

async function copyName(name, control) {
  getSelection().selectAllChildren(name);
  try {
    await navigator.clipboard.writeText(name.textContent);
    control.textContent = "Copied";
  } catch {
    control.textContent = "Selected: press Ctrl-C"; // a page served over plain HTTP has no clipboard
  }
}

// The costliest of the functions that `around` gives for the places where this one is called.
function neighbours(title, cost, around) {
  const { base, costs } = shown;
  const weights = new Map();
  for (const node of cost.nodes) {
    around(node, (other, weight) => {
      const { owner } = base.labelOf(other);
      weights.set(owner, (weights.get(owner) ?? 0) + weight);
    });
  }
  const rows = [...weights].map(([id, weight]) => ({ ...costs[id], weight })).sort((a, b) => b.weight - a.weight);
  if (!rows.length) return [];
  const weight = (row) => row.weight;
  const columns = [numberColumn("Total", weight), shareColumn(weight, cost.total), functionColumn((row) => row.weight / cost.total)];
  const rest = rows.length > MOST_NEIGHBOURS ? ` (the top ${MOST_NEIGHBOURS} of ${amount(rows.length)})` : "";
  return [element("h2", "", title + rest), ...table(columns, rows.slice(0, MOST_NEIGHBOURS))];
}

const linesOf = remembered((aggregation) => new Map(aggregation.lines));

function sourceLines(cost) {
  const lines = linesOf(shown.aggregation).get(cost.name);
  if (!lines) return [];
  const cell = ([file, line, , total]) =>
    Object.assign(textCell(`${file.split("/").pop()}:${line}`, total / cost.total), { title: `${file}:${line}` });
  const columns = [numberColumn("Own", (row) => row[2]), numberColumn("Total", (row) => row[3]), { title: "Line", className: "text", cell }];
  // With native frames hidden, a function's own cost takes theirs in, and its lines' does not.
  return [element("h2", "", "Source lines"), ...table(columns.slice(state.fold ? 1 : 0), [...lines].sort((a, b) => b[3] - a[3]))];
}

const showDetails = remembered((cost) => {
  const panel = byId("details");
  panel.hidden = !cost;
  if (!cost) return;
  const { base } = shown;
  const name = element("div", "name", cost.name);
  const copy = Object.assign(button("Copy name", () => copyName(name, copy)), { id: "copy" });
  const callers = button("Graph of callers", () => go({ view: "callers", callers: cost.id, zoom: 0, node: -1 }));
  callers.id = "show-callers";
  const close = Object.assign(button("Close", () => go({ pick: -1 })), { id: "close" });
  panel.replaceChildren(
    element("div", "group", copy, callers, close),
    name,
    element("div", "aside", base.labels[cost.label].file ?? ""),
    element("div", "", costLine("In all stacks: total", cost.total, cost.totalBefore, base.total[0])),
    element("div", "", costLine("In all stacks: own", cost.own, cost.ownBefore, base.total[0])),
    ...sourceLines(cost),
    ...neighbours("Called by", cost, (node, add) => base.parent[node] > 0 && add(base.parent[node], base.total[node])),
    ...neighbours("Calls", cost, (node, add) => {
      for (let child = base.first[node]; child; child = base.next[child]) add(child, base.total[child]);
    }),
  );
  panel.scrollTop = 0;
});

