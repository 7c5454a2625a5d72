// Node runs this before pi, to make a worker's pi about a third smaller. pi mostly waits for a model, so it gains
// nothing from V8's compilers to machine code or from a large young generation.
//
// The flags are not on the command line for two reasons. There, one that a later V8 has dropped would keep pi from
// starting, while here it is only a line on stderr. And Node's own modules come with compiled code that V8 takes only
// under its default flags, so those that pi needs are loaded first.

import v8 from "node:v8";

const NODE_MODULES = `assert async_hooks child_process crypto diagnostics_channel dns events fs fs/promises http http2
  https net os path perf_hooks querystring readline stream stream/promises string_decoder timers/promises tls tty url
  util vm worker_threads zlib`;

const FLAGS = [
  "--no-sparkplug",
  "--no-maglev",
  "--no-turbofan",
  "--liftoff-only",
  "--no-wasm-tier-up",
  "--no-wasm-dynamic-tiering",
  "--semi-space-growth-factor=1",
];

// The variable that this one names was for the C library of this process alone, which has read it by now.
const variableToRemove = process.env.PI_JOB_VARIABLE_TO_REMOVE;
if (variableToRemove) {
  delete process.env[variableToRemove];
  delete process.env.PI_JOB_VARIABLE_TO_REMOVE;
}

for (const name of NODE_MODULES.split(/\s+/)) process.getBuiltinModule(name);
for (const flag of FLAGS) v8.setFlagsFromString(flag);
