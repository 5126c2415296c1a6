// What the page says of the run itself.
function duration(seconds) {
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function runFacts(run) {
  const others = run.targets.length > 3 ? ` and ${run.targets.length - 3} more` : "";
  const target = run.targets.slice(0, 3).join(", ") + others || (run.host && "the whole machine");
  return [
    ["Target", target && `${target}${run.host && ` on ${run.host}`}`],
    ["Started", run.started],
    ["Duration", run.seconds && duration(run.seconds)],
  ].filter(([, text]) => text);
}

function measure(aggregation) {
  const unit = aggregation.unit === "count" && aggregation.function !== "count" && !aggregation.charts ? "" : aggregation.unit;
  const facts = [["Measure", `${aggregation.function}()`]];
  if (!aggregation.tree || !aggregation.additive) return unit ? [...facts, ["Unit", unit]] : facts;
  const tree = wholeTree(aggregation);
  const before = tree.compared ? `${amount(tree.totalBefore[0])} \u2192 ` : "";
  const noun = aggregation.charts ? "values" : unit === "count" ? (/samples$/.test(aggregation.name) ? "samples" : "hits") : unit;
  const isWhole = !aggregation.rows?.some((row) => row.slice(1).some((value) => value?.startsWith("-")));
  return isWhole ? [...facts, ["Total", `${before}${amount(tree.total[0])} ${noun}`]] : facts;
}

const showFacts = remembered((aggregation) => {
  const sides = data.runs.map(runFacts);
  const joined = (facts) => facts.map(([, text]) => text).join(", ") || "not recorded";
  const ofRuns = sides.length > 1 ? [["Before", joined(sides[0])], ["After", joined(sides[1])]] : sides.flat();
  const drops = ["Drops", data.drops.join(", ") || "none", data.drops.length ? "alarm" : ""];
  const facts = [...(aggregation ? measure(aggregation) : []), ...ofRuns, drops];
  byId("facts").replaceChildren(
    ...facts.map(([term, text, style]) => element("div", "", element("dt", "", term), element("dd", style, text))),
  );
});

function showScript() {
  const run = data.runs.at(-1);
  if (!run?.scripts.length) return;
  const details = Object.assign(byId("script"), { hidden: false });
  const brief = run.scripts.map(([name, text]) => (name.startsWith("<") ? text : name));
  details.firstChild.append(element("span", "aside", "Script "), element("code", "", [...brief, ...run.arguments].join(" ")));
  const hits = run.hits.map(([probe, count]) => `${amount(count).padStart(14)}  ${probe}`).join("\n");
  details.lastChild.append(
    ...run.scripts.map(([, text]) => element("pre", "", text)),
    ...(hits ? [element("h2", "", "The busiest probes"), element("pre", "", hits)] : []),
  );
}

function showNotes() {
  const [first, ...others] = data.notes;
  if (!first) return;
  const details = Object.assign(byId("notes"), { hidden: false });
  details.firstChild.append(others.length ? `${data.notes.length} warnings: ${first} \u2026` : first);
  details.lastChild.append(...data.notes.map((note) => element("li", "", note)));
}

function showEmpty() {
  const [what, ...advice] = data.empty;
  Object.assign(byId("sheet"), { hidden: false, className: "empty" }).append(
    element("h2", "", "No aggregation held any data"),
    element("p", "", what),
    element("ul", "", ...advice.map((line) => element("li", "", line))),
  );
  byId("tools").hidden = byId("legend").hidden = true;
  showFacts(null);
}

