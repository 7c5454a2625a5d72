// Starts the Chromium that CHROMIUM names, or else the one on PATH.

import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

export function startChromium() {
  const onPath = () => execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({
    executablePath: process.env.CHROMIUM ?? onPath(),
    args: ["--disable-gpu", "--disable-quic"],
  });
}
