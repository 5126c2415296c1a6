// hit() makes a system call with a number of its own, and notes what V8 says that its stack is.
'use strict';
const fs = require('fs');
const { threadId } = require('worker_threads');

const witness = { number: threadId * 1e6, armed: true, before() {} };

function callSites() {
  const { prepareStackTrace, stackTraceLimit } = Error;
  const holder = {};
  Object.assign(Error, { prepareStackTrace: (_, sites) => sites, stackTraceLimit: Infinity });
  Error.captureStackTrace(holder, noteHit);
  const sites = holder.stack;
  Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  return sites.filter((site) => !site.isAsync());
}

function noteHit() {
  if (!witness.armed) return;
  witness.before();
  // The probe comes first, since taking a trace makes V8 fill in tables that dtl must do without.
  try {
    fs.ftruncateSync(999, ++witness.number);
  } catch {}
  const frames = callSites().map((site) => [
    site.getFunctionName(),
    site.getScriptNameOrSourceURL() ?? null,
    site.getLineNumber(),
  ]);
  fs.appendFileSync('stacks.json', JSON.stringify([witness.number, frames]) + '\n');
}

// No compiler inlines through a proxy, so arming the witness deoptimizes none of its callers.
witness.hit = new Proxy(noteHit, {});
module.exports = witness;
