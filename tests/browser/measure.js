// Times the web page for benches/fleet/page.rs, and prints the milliseconds as JSON.
// Usage: node measure.js URL BINARY, in a project whose batch has a running job `talker` and a landed job `large`.

import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { startChromium } from "./chromium.js";

const [url, binary] = process.argv.slice(2);
const browser = await startChromium();
const page = await browser.newPage();
const ms = {};

/** Opens a view of the batch, and notes how long it takes until the element is there. */
async function timeOpening(name, address, selector) {
  const start = Date.now();
  await page.goto(address);
  await page.waitForFunction((wanted) => document.querySelector(wanted), selector);
  ms[name] = Date.now() - start;
}

await page.addInitScript(() => {
  window.longestTask = 0;
  new PerformanceObserver((tasks) => {
    for (const task of tasks.getEntries()) window.longestTask = Math.max(window.longestTask, task.duration);
  }).observe({ type: "longtask", buffered: true });
});
const longestTask = () => page.evaluate(() => window.longestTask);

// The first view is opened before the server has read the batch.
await timeOpening("home", url, ".batches a");
const batch = await page.locator(".batches a").evaluate((link) => link.href);
const jobView = (job) => `${batch.replace("batch?", "job?")}&job=${job}`;

await timeOpening("diff", jobView("large"), ".added");
ms.freeze = await longestTask();
await timeOpening("transcript", jobView("talker"), ".entry");
ms.freeze = Math.max(ms.freeze, await longestTask());
await timeOpening("batch", batch, "#job-talker");
await page.locator(".charts svg").first().waitFor();

// An event's delay runs from the time in its record to the moment when the page has it.
const shown = page.waitForFunction(() => document.querySelector("#job-talker .success") && Date.now());
const run = (...words) => promisify(execFile)(binary, words);
await run("steer", "talker", "go on");
const shownAt = await (await shown).jsonValue();
ms.event = shownAt - Date.parse(JSON.parse((await run("show", "talker", "--json")).stdout).job.finishedAt);

console.log(JSON.stringify(ms));
await browser.close();
