// Written by `pi-actors extension install`.
// It loads the extension that the binary holds, so the two never differ. Delete this folder to remove it.

import { execFile } from "node:child_process";
import { promisify } from "node:util";
import type { ExtensionAPI, ExtensionFactory } from "@earendil-works/pi-coding-agent";

const PROGRAM = "pi-actors";

export default function load(pi: ExtensionAPI): Promise<void> {
  const advice = "Run `pi-actors extension install` again, or delete extensions/pi-actors in pi's folder.";
  return loadFrom(PROGRAM, pi, advice);
}

/** The npm package calls this too. The user is given `advice` if the program does not run. */
export async function loadFrom(program: string, pi: ExtensionAPI, advice: string): Promise<void> {
  if (process.env.PI_CHILD_TYPE === "job-worker") return;
  let root: ExtensionFactory;
  try {
    const { stdout } = await promisify(execFile)(program, ["extension", "path", "--json"]);
    root = (await import((JSON.parse(stdout) as { path: string }).path)).default;
  } catch (cause) {
    // A throw would keep pi from starting at all.
    pi.on("session_start", (_event, ctx) => ctx.ui.notify(`pi-actors did not load (${cause}). ${advice}`, "warning"));
    return;
  }
  await root(pi);
}
