// What `pi install` loads from the npm package: the extension of the binary that came with it.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { type ExtensionAPI, getAgentDir } from "@earendil-works/pi-coding-agent";
import { loadFrom } from "./loader.ts";

export default async function load(pi: ExtensionAPI): Promise<void> {
  // `pi-actors extension install` wrote that one, and pi refuses two extensions with the same tools.
  if (existsSync(join(getAgentDir(), "extensions/pi-actors/index.ts"))) return;
  const launcher = fileURLToPath(new URL("pi-actors", import.meta.url));
  await loadFrom(launcher, pi, "Install the package again, or run `pi remove npm:pi-actors`.");
}
