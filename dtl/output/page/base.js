// Names come from the traced program, so they reach the page through textContent alone.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function element(tag, className = "", ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function button(text, onclick, pressed) {
  const made = Object.assign(element("button", "", text), { onclick });
  if (pressed !== undefined) made.setAttribute("aria-pressed", pressed);
  return made;
}

// Keeps the last result, for as long as the arguments stay the same.
function remembered(compute) {
  let last = null;
  let result;
  return (...given) => {
    if (!last || given.some((each, n) => each !== last[n])) result = compute(...given);
    last = given;
    return result;
  };
}

const NUMBERS = new Intl.NumberFormat("en-US");
const amount = (value) => NUMBERS.format(value);
const signed = (value) => (value > 0 ? "+" : "") + amount(value);
const share = (value, whole) => (whole ? `${((100 * value) / whole).toFixed(2)}%` : "-");
const tint = (change) => (change > 0 ? "grew" : change < 0 ? "shrank" : "");

// All that the page shows follows from `state`, which is kept in the address.
const DEFAULTS = {
  tab: 0, // which aggregation
  view: "",
  callers: -1, // the function whose callers are drawn
  zoom: 0, // a node of the tree that is drawn
  node: -1, // the chosen node
  pick: -1, // the function whose details are shown
  q: "",
  regex: 0,
  icicle: 0,
  fold: 0,
  sort: "",
};
const state = { ...DEFAULTS };

function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  for (const [name, usual] of Object.entries(DEFAULTS)) {
    const text = fields.get(name) ?? String(usual);
    state[name] = typeof usual === "string" ? text : /^\d{1,9}$/.test(text) ? Number(text) : usual;
  }
}

// With `replace`, the change is too small to be a step for the Back button.
function go(changes, replace = false) {
  Object.assign(state, changes);
  const fields = Object.entries(state).filter(([name, value]) => value !== DEFAULTS[name]);
  const address = `#${new URLSearchParams(fields)}`;
  try {
    if (address !== (location.hash || "#")) history[replace ? "replaceState" : "pushState"](null, "", address);
  } catch {
    // A browser limits how often the address changes, and a sandboxed frame may have none.
  }
  render();
}

