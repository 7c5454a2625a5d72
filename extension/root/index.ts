// The root extension: pi-actors from inside a user's own pi. It holds no policy, and asks the binary for every rule.

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { Batches } from "./batches.ts";
import { Chat, type Manifest, messageOf } from "./chat.ts";
import { offerJobs } from "./jobs.ts";
import { ask } from "./program.ts";
import { offerQueue } from "./queue.ts";
import { Served } from "./served.ts";
import { offerShell } from "./shell.ts";
import { Wakes } from "./wakes.ts";
import { offerWatcher } from "./watcher.ts";

export default async function root(pi: ExtensionAPI): Promise<void> {
  if (process.env.PI_CHILD_TYPE === "job-worker") return;
  let manifest: Manifest;
  try {
    manifest = await ask(process.cwd(), { type: "manifest" });
  } catch (cause) {
    // A throw would keep pi from starting, and pi may be what the user mends the settings with.
    const text = `pi-actors is off until this is mended and you /reload: ${messageOf(cause)}`;
    pi.on("session_start", (_event, ctx) => ctx.ui.notify(text, "warning"));
    return;
  }
  const chat = new Chat(pi, manifest);
  const wakes = new Wakes(chat);
  const [batches, served] = [new Batches(chat, wakes), new Served(chat, wakes)];
  offerJobs(chat, batches);
  offerQueue(chat, batches);
  offerWatcher(chat, served);
  offerShell(chat, served);
  // Last, since the parts still use the session in their own farewells.
  pi.on("session_shutdown", () => chat.end());
}
