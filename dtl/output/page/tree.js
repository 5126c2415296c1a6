// A call tree, as one array for each property. Node 0 is the root, and a parent precedes its
// children. In a comparison each node also has the weight that it had `before`.
class Tree {
  constructor(labels, compared, label, parent, own, before) {
    Object.assign(this, { labels, compared, label, parent, own, before, size: label.length });
  }

  // One to add at most `room` nodes to, with `child`.
  static rooted(source, label, room) {
    const arrays = [Int32Array, Int32Array, Float64Array, Float64Array].map((Type) => new Type(room));
    const tree = new Tree(source.labels, source.compared, ...arrays);
    [tree.label[0], tree.parent[0]] = [label, -1];
    // Of millions of nodes, most have one child. Only the others need a map, which is slow.
    return Object.assign(tree, { size: 1, eldest: new Int32Array(room), younger: new Map() });
  }

  child(parent, label) {
    const eldest = this.eldest[parent];
    if (!eldest) this.eldest[parent] = this.size;
    else if (this.label[eldest] === label) return eldest;
    else {
      const key = parent * this.labels.length + label;
      const known = this.younger.get(key);
      if (known) return known;
      this.younger.set(key, this.size);
    }
    this.label[this.size] = label;
    this.parent[this.size] = parent;
    return this.size++;
  }

  summed(own) {
    const totals = own.slice(0, this.size);
    for (let node = this.size - 1; node > 0; node--) totals[this.parent[node]] += totals[node];
    return totals;
  }

  // In a comparison a stack is as wide as the larger of its two weights, so what has gone shows.
  finish(widestFirst = false) {
    const { parent, own, before, size } = this;
    this.eldest = this.younger = null;
    this.total = this.summed(own);
    this.totalBefore = this.compared ? this.summed(before) : null;
    this.width = this.compared ? this.summed(own.map((each, node) => Math.max(each, before[node]))) : this.total;
    [this.depth, this.first, this.next] = [0, 0, 0].map(() => new Int32Array(size));
    this.left = new Float64Array(size);
    for (let node = size - 1; node > 0; node--) {
      this.next[node] = this.first[parent[node]];
      this.first[parent[node]] = node;
    }
    for (let node = 0; node < size; node++) {
      if (widestFirst && this.next[this.first[node]]) this.sortChildren(node);
      let left = this.left[node];
      for (let child = this.first[node]; child; child = this.next[child]) {
        this.depth[child] = this.depth[node] + 1;
        this.left[child] = left;
        left += this.width[child];
      }
    }
    return this;
  }

  children(node) {
    const found = [];
    for (let child = this.first[node]; child; child = this.next[child]) found.push(child);
    return found;
  }

  sortChildren(node) {
    const sorted = this.children(node).sort((one, other) => this.width[other] - this.width[one]);
    this.first[node] = sorted[0];
    sorted.forEach((child, n) => (this.next[child] = sorted[n + 1] ?? 0));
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
  return new Tree(labels, !!before, label, parent, new Float64Array(own), before && new Float64Array(before)).finish();
});

// Native frames give their weight to the nearest frame of a runtime under them.
const withoutNative = remembered((source) => {
  const tree = Tree.rooted(source, source.label[0], 2 * source.size);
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
  const tree = Tree.rooted(source, cost.label, cost.nodes.reduce((sum, node) => sum + source.depth[node], 1));
  for (const start of cost.nodes) {
    let place = 0;
    for (let node = source.parent[start]; node > 0; node = source.parent[node]) {
      place = tree.child(place, source.label[node]);
    }
    tree.own[place] += source.total[start];
    if (source.compared) tree.before[place] += source.totalBefore[start];
  }
  return tree.finish(true);
});

