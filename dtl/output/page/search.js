// The search is plain text unless the user says otherwise, since names are full of brackets.
const matcherOf = remembered((query, isPattern) => {
  if (!query) return { accepts: null };
  if (!isPattern) {
    const wanted = query.toLowerCase();
    return { accepts: (text) => text.toLowerCase().includes(wanted) };
  }
  try {
    const pattern = new RegExp(query, "i");
    return { accepts: (text) => pattern.test(text) };
  } catch (error) {
    return { accepts: null, problem: `Not a valid pattern: ${error.message.split(": ").pop()}` };
  }
});

// `under` is, for each node, the weight of its stacks that have a match at it or above it.
const matchesOf = remembered((tree, accepts) => {
  if (!accepts) return null;
  const labels = tree.labels.map((label) => label.text !== "all" && accepts(label.text));
  const [under, within, nodes] = [new Float64Array(tree.size), new Uint8Array(tree.size), []];
  for (let node = tree.size - 1; node >= 0; node--) {
    if (labels[tree.label[node]]) {
      under[node] = tree.total[node];
      within[node] = 1;
      nodes.push(node);
    }
    if (node && within[node]) {
      under[tree.parent[node]] += under[node];
      within[tree.parent[node]] = 1;
    }
  }
  return { labels, under, within, nodes };
});

const largestFirst = remembered((tree, matches) =>
  matches.nodes.sort((one, other) => tree.width[other] - tree.width[one] || one - other),
);

function matchedText({ tree, matches }) {
  const { under, labels, nodes } = matches;
  if (!nodes.length) return "No match";
  let inView = under[state.zoom];
  for (let node = state.zoom; node >= 0; node = tree.parent[node]) {
    if (labels[tree.label[node]]) inView = tree.total[state.zoom];
  }
  const ofView = state.zoom ? `, ${share(inView, tree.total[state.zoom])} of this view` : "";
  const isAtMatch = state.node >= 0 && labels[tree.label[state.node]];
  const place = isAtMatch ? `${amount(largestFirst(tree, matches).indexOf(state.node) + 1)} of ` : "";
  const boxes = `${place}${amount(nodes.length)} ${nodes.length === 1 ? "box" : "boxes"}`;
  return `Matched ${amount(under[0])} (${share(under[0], tree.total[0])}${ofView}), ${boxes}`;
}

// Chooses the next match, and zooms just far enough for it to have a name.
function stepThroughMatches(step) {
  const { tree, matches } = shown;
  if (!matches?.nodes.length) return;
  const order = largestFirst(tree, matches);
  const at = order.indexOf(state.node);
  const node = order.at(at < 0 ? Math.min(step, 0) : (at + step) % order.length);
  let zoom = node;
  while (zoom && tree.width[node] >= tree.width[tree.parent[zoom]] / 10) zoom = tree.parent[zoom];
  go({ zoom, node, pick: tree.labelOf(node).owner }, at >= 0);
  reveal(node);
}

