// From `state` to the page.
const VIEWS = {
  flame: { title: "Flame graph", fits: (each) => each.tree },
  functions: { title: "Functions", fits: (each) => each.tree && each.stacks && each.additive, sheet: functionsSheet },
  callers: { title: "Callers", fits: (each) => each.tree && each.stacks && each.additive },
  charts: { title: "Histograms", fits: (each) => each.charts, sheet: chartsSheet },
  rows: { title: "Table", fits: (each) => each.rows, sheet: rowsSheet },
  heat: { title: "Over time", fits: (each) => each.heat, sheet: heatSheet },
};
const UNZOOMED = { zoom: 0, node: -1 };
let shown = {};

function usualView(aggregation) {
  if (aggregation.rows) return "rows";
  return aggregation.charts && !(aggregation.stacks && aggregation.tree) ? "charts" : "flame";
}

const hasRuntime = remembered((tree) => tree.labels.some((label) => label.runtime));
const costliest = (costs) =>
  costs.reduce((best, cost) => (cost.nodes.length && cost.own + cost.ownBefore > best.own + best.ownBefore ? cost : best), costs.find((cost) => cost.nodes.length));

// Works out what is to be shown. An address can say anything, so what does not fit is dropped.
function derive() {
  const aggregation = data.aggregations[state.tab] ?? data.aggregations[(state.tab = 0)];
  if (!Object.hasOwn(VIEWS, state.view) || !VIEWS[state.view].fits(aggregation)) state.view = "";
  const view = state.view || usualView(aggregation);
  const { accepts, problem } = matcherOf(state.q, state.regex);
  shown = { aggregation, view, accepts, problem, isFlame: !VIEWS[view].sheet };
  if (!shown.isFlame && view !== "functions") return;
  const whole = wholeTree(aggregation);
  shown.canFold = hasRuntime(whole);
  const base = state.fold && shown.canFold ? withoutNative(whole) : whole;
  const costs = costsOf(base, aggregation.functions);
  const present = (id) => (costs[id]?.nodes.length ? costs[id] : null);
  const tree = view === "callers" ? callersOf(base, present(state.callers) ?? costliest(costs)) : base;
  if (state.zoom >= tree.size) state.zoom = 0;
  if (state.node >= tree.size) state.node = -1;
  Object.assign(shown, { base, costs, tree, picked: present(state.pick) });
  shown.matches = shown.isFlame ? matchesOf(tree, accepts) : null;
}

const showSheet = remembered((view) => {
  const { parts, count } = VIEWS[view].sheet();
  byId("sheet").replaceChildren(...parts);
  byId("sheet").scrollTop = 0;
  return count;
});

function showControls() {
  const { aggregation, view, isFlame, matches } = shown;
  const named = (id, control) => Object.assign(control, { id });
  const tab = (each, n) => named(`tab-${n}`, button(each.name, () => go({ ...DEFAULTS, tab: n }), each === aggregation));
  byId("tabs").replaceChildren(...data.aggregations.map(tab));
  const views = Object.entries(VIEWS).filter(([, each]) => each.fits(aggregation));
  const open = (name) => go({ ...UNZOOMED, view: name, callers: name === "callers" ? state.pick : -1 });
  byId("views").replaceChildren(...views.map(([name, { title }]) => named(`view-${name}`, button(title, () => open(name), name === view))));
  for (const id of ["reset", "flip", "previous", "next"]) byId(id).hidden = !isFlame;
  byId("fold").hidden = !shown.canFold;
  byId("reset").disabled = !state.zoom;
  byId("previous").disabled = byId("next").disabled = !matches?.nodes.length;
  for (const [id, on] of [["flip", rootIsOnTop()], ["fold", state.fold], ["regex", state.regex]]) {
    byId(id).setAttribute("aria-pressed", Boolean(on));
  }
  if (byId("search").value !== state.q) byId("search").value = state.q;
}

function render() {
  const focused = document.activeElement;
  derive();
  const { aggregation, view, isFlame, accepts, problem, matches } = shown;
  document.title = [aggregation.name, data.runs.at(-1)?.targets[0], "dtl"].filter(Boolean).join(" \u2013 ");
  showFacts(aggregation);
  showControls();
  showDetails(shown.picked);
  byId("scroller").hidden = byId("legend").hidden = !isFlame;
  byId("sheet").hidden = isFlame;
  const count = isFlame ? 0 : showSheet(view, aggregation, shown.base, accepts, state.sort);
  byId("matched").textContent = problem ?? (matches ? matchedText(shown) : accepts ? `${amount(count)} shown` : "");
  byId("matched").className = problem ? "alarm" : "";
  if (isFlame) {
    byId("legend").replaceChildren(...legendOf(shown.tree));
    showFlame();
  } else hover();
  // A control that was made anew, or has gone, must not cost a keyboard's user their place.
  if (focused && focused !== document.body && !focused.checkVisibility()) {
    const heirs = [focused.id && byId(focused.id), byId("copy"), byId("graph"), byId(`view-${view}`)];
    heirs.find((heir) => heir && heir.checkVisibility()).focus({ preventScroll: true });
  }
}

function press(event) {
  const field = byId("search");
  const isPlain = event.target !== field && !event.ctrlKey && !event.metaKey && !event.altKey;
  if ((event.key === "/" && isPlain) || (event.key === "f" && (event.ctrlKey || event.metaKey) && event.target !== field)) {
    field.focus();
    field.select();
  } else if (event.key === "Escape") {
    if (event.target === field) (shown.isFlame ? byId("graph") : byId(`view-${shown.view}`)).focus({ preventScroll: true });
    go({ ...UNZOOMED, pick: -1, q: "" });
  } else if (event.key === "Enter" && event.target === field) stepThroughMatches(event.shiftKey ? -1 : 1);
  else if (event.key.toLowerCase() === "n" && isPlain) stepThroughMatches(event.shiftKey ? -1 : 1);
  else if (event.key === "c" && isPlain && shown.picked) byId("copy").click();
  else return;
  event.preventDefault();
}

function start() {
  byId("reset").onclick = () => go({ ...UNZOOMED, pick: -1 });
  byId("flip").onclick = () => go({ icicle: Number(!state.icicle) });
  byId("fold").onclick = () => go({ ...UNZOOMED, fold: Number(!state.fold) });
  byId("regex").onclick = () => go({ regex: Number(!state.regex) }, true);
  byId("previous").onclick = () => stepThroughMatches(-1);
  byId("next").onclick = () => stepThroughMatches(1);
  byId("search").oninput = (event) => go({ q: event.target.value }, Boolean(state.q));
  addEventListener("keydown", press);
  listenToFlame();
  const follow = () => {
    readAddress();
    render();
  };
  addEventListener("popstate", follow);
  follow();
}

showScript();
showNotes();
if (data.aggregations.length) start();
else showEmpty();
