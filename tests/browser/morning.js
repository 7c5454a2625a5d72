// A morning on the web page, mostly from the keyboard. tests/queue/web.rs sets the batch up, and checks what became of it.
// Usage: node morning.js URL HOSTILE_TEXT

import assert from "node:assert/strict";
import { startChromium } from "./chromium.js";

const [url, hostile] = process.argv.slice(2);
const browser = await startChromium();
const page = await browser.newPage();
page.setDefaultTimeout(60_000);

const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
page.on("request", (request) => request.url().startsWith(new URL(url).origin) || faults.push(request.url()));

/** Waits for an element with this text, and for the script that gives the page its keys. */
async function see(selector, text) {
  await page.locator(selector, { hasText: text }).first().waitFor();
  await page.waitForLoadState();
}

async function seeAsText(selector) {
  await see(selector, hostile);
  assert.equal(await page.locator("main img, main script").count(), 0);
}

async function typeAndSend(text) {
  await page.keyboard.type(text);
  await page.keyboard.press("Control+Enter");
}

// The secret leaves the address, and no script can read it.
await page.goto(url);
assert.doesNotMatch(page.url(), /secret/);
assert.equal(await page.evaluate(() => document.cookie), "");

// A half-written answer outlasts a renewal of the view.
await seeAsText(".card");
await page.getByLabel("Your answer").fill("Use ");
await page.evaluate(() => document.querySelector("h1").replaceChildren("out of date"));
await see("h1", "Needs you");
await typeAndSend("SQLite");
await page.getByLabel("Your answer").waitFor({ state: "detached" });

// The search finds the running job, whose transcript grows when it is steered.
await page.locator(".batches a").click();
await see(".charts", "Jobs left");
await page.keyboard.press("/");
await page.keyboard.type("talker");
await page.locator("#job-cart").waitFor({ state: "detached" });
await page.locator("#job-talker a").click();
await seeAsText(".entry.call");
await page.getByLabel("Steer this job").focus();
await typeAndSend("Keep it short");
await see("#notice", "Done.");
console.log("steered");
await see(".entry.told", "Keep it short");
await see("h1", "success");
assert.equal(await page.locator(".entry.call", { hasText: hostile }).count(), 1);

// One key accepts a whole group.
await page.getByRole("link", { name: "Jobs", exact: true }).click();
await see("h1", "test success");
await page.getByRole("link", { name: "Review", exact: true }).click();
await see("#group", "1 more of the same shape");
await see(".added mark", "log");
await page.keyboard.press("g");
await page.keyboard.press("a");
await see("#notice", "Accepted 2 changes.");

// A comment on a line sends a change back, and the next one is rejected.
await see("h1", "notes");
await seeAsText(".added");
await seeAsText(".file");
await seeAsText(".facts");
await page.keyboard.press("n");
await page.keyboard.press("c");
await typeAndSend("Write plain words");
await see("h1", "junk");
await page.keyboard.press("x");
await typeAndSend("Not wanted");

// The batch is not running, so publishing is refused until one more click has carried the decisions out.
await see(".card", "2 decisions to carry out");
await page.getByRole("button", { name: "Publish" }).click();
await see("#notice.failed", "still to be changed");
await page.getByRole("button", { name: "Carry out" }).click();
await see(".preview", "Unfinished, cancelled or rejected (1)");
await see("a.button", "Review 1 more change");
await page.locator(".activity").waitFor({ state: "detached" });
await page.getByRole("button", { name: "Publish" }).click();
await see("#notice", "Pushed");

// The revised change has to be read again, and fits a phone.
await page.setViewportSize({ width: 375, height: 700 });
await page.keyboard.press("k");
await see(".added", "Plain words");
assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375);

console.log("finished");
await see("#offline", "Disconnected");
assert.deepEqual(faults, []);
await browser.close();
