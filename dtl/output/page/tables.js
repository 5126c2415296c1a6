// The table of functions, the table of an aggregation's rows, and histograms.
const PAGE_ROWS = 200;
const PAGE_CHARTS = 20;

// Shows a page of the items at a time, so that their number does not matter.
function paged(holder, items, size, make) {
  const more = button("", () => {
    holder.append(...items.slice(holder.children.length, holder.children.length + size).map(make));
    more.textContent = `Show more (${amount(items.length - holder.children.length)} left)`;
    more.hidden = holder.children.length >= items.length;
  });
  more.className = "more";
  more.click();
  return more;
}

function textCell(content, fraction, className = "") {
  const cell = element("td", `text ${className}`, content);
  cell.style.setProperty("--share", `${100 * Math.min(Math.abs(fraction) || 0, 1)}%`);
  return cell;
}

// A column has a `title` and a `cell` for a row. With a `value`, the table can be sorted by it.
function table(columns, rows, usualSort) {
  const sorts = (title) => columns.some((column) => column.value && column.title === title.replace(/^-/, ""));
  const sort = usualSort && (sorts(state.sort) ? state.sort : usualSort);
  const headings = columns.map(({ title, value, className = "" }) => {
    if (!sort || !value) return element("th", className, title);
    const ascends = sort === title;
    const first = className.includes("text") ? title : `-${title}`;
    const next = sort === `-${title}` ? title : ascends ? `-${title}` : first;
    const sorter = Object.assign(button(title, () => go({ sort: next }, true)), { id: `sort-${title}` });
    const heading = element("th", className, sorter);
    if (sort.replace(/^-/, "") === title) {
      heading.setAttribute("aria-sort", ascends ? "ascending" : "descending");
      const keyed = rows.map((row) => [value(row), row]);
      keyed.sort(([one], [other]) => (one < other ? -1 : one > other ? 1 : 0) * (ascends ? 1 : -1));
      rows = keyed.map(([, row]) => row);
    }
    return heading;
  });
  const body = element("tbody");
  const more = paged(body, rows, PAGE_ROWS, (row) => element("tr", "", ...columns.map(({ cell }) => cell(row))));
  return [element("table", "", element("thead", "", element("tr", "", ...headings)), body), more];
}

function numberColumn(title, value, className = "") {
  const text = (row) => (value(row) === null ? "-" : amount(value(row)));
  return { title, value, className, cell: (row) => element("td", className, text(row)) };
}

function shareColumn(value, whole) {
  return { title: "%", cell: (row) => element("td", "aside", share(Number(value(row)), whole)) };
}

const magnitude = (value) => (value < 0 ? -value : value);

function changeColumn(title, change) {
  const cell = (row) => element("td", tint(change(row)), change(row) === null ? "-" : signed(change(row)));
  return { title, value: (row) => magnitude(change(row)), cell };
}

function functionColumn(fraction) {
  const cell = (cost) => {
    // The module comes last, where a narrow column cuts it off and not the function.
    const { module = "" } = shown.base.labels[cost.label];
    const name = button(cost.name.slice(module && module.length + 1), () => go({ pick: cost.id }));
    name.append(element("span", "aside", module && `  ${module}`));
    name.title = cost.name;
    return textCell(name, fraction(cost));
  };
  return { title: "Function", className: "text", value: (cost) => cost.name, cell };
}

const accepted = (rows, text) => (shown.accepts ? rows.filter((row) => shown.accepts(text(row))) : rows);

function functionsSheet() {
  const { base, costs } = shown;
  const whole = base.total[0];
  const rows = accepted(costs.filter((cost) => cost.isCode && cost.nodes.length), (cost) => cost.name);
  rows.sort((one, other) => other.total - one.total); // among equals by another column
  const [own, total] = [(cost) => cost.own, (cost) => cost.total];
  const columns = base.compared
    ? [
        changeColumn("Own", (cost) => cost.own - cost.ownBefore),
        changeColumn("Total", (cost) => cost.total - cost.totalBefore),
        numberColumn("Before", (cost) => cost.totalBefore, "wide-only"),
        numberColumn("After", total, "wide-only"),
      ]
    : [numberColumn("Own", own), shareColumn(own, whole), numberColumn("Total", total), shareColumn(total, whole)];
  const weight = state.sort.endsWith("Total") ? total : own;
  return { count: rows.length, parts: table([...columns, functionColumn((cost) => weight(cost) / whole)], rows, "-Own") };
}

const exactRows = remembered((aggregation) =>
  aggregation.rows.map(([keys, ...values]) => {
    const [after, before] = values.map((value) => (value === null ? null : BigInt(value)));
    return { keys, after, before, change: after === null || before === null ? null : after - before };
  }),
);

function rowsSheet() {
  const { aggregation } = shown;
  const every = exactRows(aggregation);
  const rows = accepted(every, (row) => row.keys);
  const size = (row) => Math.abs(Number(aggregation.compared ? row.change : row.after));
  const largest = every.reduce((most, row) => Math.max(most, size(row)), 0);
  const value = (row) => row.after;
  const cell = (row) => textCell(row.keys, size(row) / largest, "whole");
  const columns = aggregation.compared
    ? [changeColumn("Change", (row) => row.change), numberColumn("Before", (row) => row.before), numberColumn("After", value)]
    : [numberColumn("Value", value)];
  if (aggregation.additive && !aggregation.compared) {
    columns.push(shareColumn(size, every.reduce((sum, row) => sum + size(row), 0)));
  }
  columns.push({ title: "Keys", className: "text", value: (row) => row.keys, cell });
  return { count: rows.length, parts: table(columns, rows, `-${columns[0].title}`) };
}

function chart({ keys, buckets, percentiles }) {
  const hits = ([, count]) => count;
  const whole = buckets.reduce((sum, bucket) => sum + Math.abs(hits(bucket)), 0);
  const largest = buckets.reduce((most, bucket) => Math.max(most, Math.abs(hits(bucket))), 0);
  const columns = [
    { title: shown.aggregation.measured ?? "Value", cell: ([label]) => element("td", "", label) },
    { title: "Distribution", className: "text", cell: (bucket) => textCell("", hits(bucket) / largest) },
    numberColumn("Count", hits),
    shareColumn(hits, whole),
  ];
  return element("div", "chart", element("h2", "name", keys), ...table(columns, buckets), element("p", "aside", percentiles));
}

function chartsSheet() {
  const charts = accepted(shown.aggregation.charts, (each) => each.keys);
  const holder = element("div");
  return { count: charts.length, parts: [holder, paged(holder, charts, PAGE_CHARTS, chart)] };
}

