// A call tree, as one array for each property. Node 0 is the root, and a parent precedes its
// children. In a comparison each node also has the weight that it had `before`.
class Tree {
  constructor(labels, compared, label, parent, own, before) {
    Object.assign(this, { labels, compared, label, parent, own, before });
    this.slots = new Int32Array(0);
  }

  static rooted(source, label) {
    return new Tree(source.labels, source.compared, [label], [-1], [0], [0]);
  }

  // A Map would take seconds for the millions of nodes that 100,000 stacks can make.
  slotOf(parent, label) {
    const mask = this.slots.length - 1;
    let at = (Math.imul(parent, 0x9e3779b1) + Math.imul(label, 0x85ebca6b)) >>> 6;
    for (let node; (node = this.slots[at & mask]); at++) {
      if (this.parent[node] === parent && this.label[node] === label) break;
    }
    return at & mask;
  }

  child(parent, label) {
    const size = this.label.length;
    if (2 * size >= this.slots.length) {
      this.slots = new Int32Array(Math.max(1024, 4 * this.slots.length));
      for (let node = 1; node < size; node++) this.slots[this.slotOf(this.parent[node], this.label[node])] = node;
    }
    const at = this.slotOf(parent, label);
    if (!this.slots[at]) {
      this.slots[at] = size;
      this.label.push(label);
      this.parent.push(parent);
      this.own.push(0);
      this.before.push(0);
    }
    return this.slots[at];
  }

  summed(own) {
    const totals = Float64Array.from(own);
    for (let node = this.size - 1; node > 0; node--) totals[this.parent[node]] += totals[node];
    return totals;
  }

  // In a comparison a stack is as wide as the larger of its two weights, so what has gone shows.
  finish() {
    const { parent, own, before } = this;
    const size = (this.size = this.label.length);
    this.slots = null;
    this.total = this.summed(own);
    this.totalBefore = this.compared ? this.summed(before) : null;
    this.width = this.compared ? this.summed(own.map((each, node) => Math.max(each, before[node]))) : this.total;
    [this.depth, this.first, this.next] = [0, 0, 0].map(() => new Int32Array(size));
    this.left = new Float64Array(size);
    const used = new Float64Array(size);
    for (let node = 1; node < size; node++) {
      this.depth[node] = this.depth[parent[node]] + 1;
      this.left[node] = this.left[parent[node]] + used[parent[node]];
      used[parent[node]] += this.width[node];
    }
    for (let node = size - 1; node > 0; node--) {
      this.next[node] = this.first[parent[node]];
      this.first[parent[node]] = node;
    }
    return this;
  }

  labelOf(node) {
    return this.labels[this.label[node]];
  }

  // Preorder from `top`. The children of a node are visited if `enter` gives true.
  walk(top, enter, leave = () => {}) {
    for (let node = top; ; node = this.next[node]) {
      while (enter(node) && this.first[node]) node = this.first[node];
      for (leave(node); node !== top && !this.next[node]; leave(node)) node = this.parent[node];
      if (node === top) return;
    }
  }
}

// A function has several labels if it is inlined in some places and called in others.
function numberFunctions(labels) {
  const functions = new Map();
  labels.forEach((label, index) => {
    const name = label.function || label.text;
    if (!functions.has(name)) functions.set(name, { id: functions.size, name, label: index, isCode: !!label.function });
    const known = functions.get(name);
    if (label.text === name) known.label = index;
    label.owner = known.id;
  });
  return [...functions.values()];
}

const wholeTree = remembered((aggregation) => {
  const { label, depth, own, before } = aggregation.tree;
  const labels = [...aggregation.tree.labels, { text: "[native code]", kind: "key" }];
  const path = [];
  const parent = depth.map((level, node) => {
    path[level] = node;
    return level ? path[level - 1] : -1;
  });
  aggregation.functions = numberFunctions(labels);
  assignColours(labels);
  return new Tree(labels, !!before, label, parent, own, before).finish();
});

// Native frames give their weight to the nearest frame of a runtime under them.
const withoutNative = remembered((source) => {
  const tree = Tree.rooted(source, source.label[0]);
  const places = new Int32Array(source.size);
  for (let node = 1; node < source.size; node++) {
    const { runtime, kind } = source.labelOf(node);
    const isKept = runtime || kind === "key" || kind === "end";
    const under = places[source.parent[node]];
    let place = (places[node] = isKept ? tree.child(under, source.label[node]) : under);
    if (!source.own[node] && !source.before?.[node]) continue;
    if (!isKept && !tree.labelOf(place).runtime) place = tree.child(place, source.labels.length - 1);
    tree.own[place] += source.own[node];
    tree.before[place] += source.before?.[node] ?? 0;
  }
  return tree.finish();
});

// Each function's cost. A stack counts once toward a total, however often the function recurs.
const costsOf = remembered((tree, functions) => {
  const costs = functions.map((each) => ({ ...each, own: 0, total: 0, ownBefore: 0, totalBefore: 0, nodes: [] }));
  const active = new Int32Array(functions.length);
  const enter = (node) => {
    const cost = costs[tree.labelOf(node).owner];
    cost.own += tree.own[node];
    if (tree.compared) cost.ownBefore += tree.before[node];
    if (!active[cost.id]++) {
      cost.nodes.push(node);
      cost.total += tree.total[node];
      if (tree.compared) cost.totalBefore += tree.totalBefore[node];
    }
    return true;
  };
  tree.walk(0, enter, (node) => active[tree.labelOf(node).owner]--);
  return costs;
});

// A function at the root, its callers next, and so on outward.
const callersOf = remembered((source, cost) => {
  const tree = Tree.rooted(source, cost.label);
  for (const start of cost.nodes) {
    let place = 0;
    for (let node = source.parent[start]; node > 0; node = source.parent[node]) {
      place = tree.child(place, source.label[node]);
    }
    tree.own[place] += source.total[start];
    if (source.compared) tree.before[place] += source.totalBefore[start];
  }
  return tree.finish();
});

