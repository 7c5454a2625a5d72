// The model of `pi-actors demo`: a script for each job of examples/demo.toml. pi runs its tool calls for real.

import { readFileSync } from "node:fs";
import { type AssistantMessage, fauxAssistantMessage, fauxProvider, fauxToolCall } from "@earendil-works/pi-ai";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

function call(...toolCall: Parameters<typeof fauxToolCall>): AssistantMessage {
  return fauxAssistantMessage(fauxToolCall(...toolCall), { stopReason: "toolUse" });
}

function report(summary: string): AssistantMessage {
  return call("job_report", { status: "completed", summary });
}

function index(): AssistantMessage[] {
  const inputs = JSON.parse(readFileSync(process.env.PI_JOB_INPUTS ?? "", "utf8")) as {
    jobs: { id: string; status: string }[];
  };
  const pages = inputs.jobs.filter((job) => job.status === "success").map((job) => `- [${job.id}](${job.id}.md)\n`);
  return [call("write", { path: "docs/index.md", content: pages.join("") }), report(`Linked ${pages.length} pages.`)];
}

function promptOfTheAttempt(): string {
  return readFileSync(`${process.env.PI_JOB_ATTEMPT_DIR}/worker-prompt.md`, "utf8");
}

function proposals(): Record<string, string>[] {
  const review = promptOfTheAttempt();
  return [
    { action: "retry", jobId: "hasty", diagnosis: "The page is a stub. Write its text." },
    { action: "wait", jobId: "boaster", diagnosis: "It reports work that it never did." },
    { action: "wait", jobId: "cheat", diagnosis: "It made the test pass by emptying it." },
  ].filter(({ jobId }) => review.includes(`"jobId": "${jobId}"`));
}

/** A job of `fix` finds in its prompt which test it is to mend. */
function mendATest(): AssistantMessage[] {
  const isTheSum = promptOfTheAttempt().includes("sum adds");
  const edit = isTheSum
    ? { path: "sum.js", edits: [{ oldText: "a - b", newText: "a + b" }] }
    : { path: "greet.js", edits: [{ oldText: "Goodbye", newText: "Hello" }] };
  return [call("edit", edit), report(`Mended ${edit.path}.`)];
}

function script(job: string, isFirstAttempt: boolean): AssistantMessage[] {
  const path = `docs/${job}.md`;
  if (job === "probe") return [fauxAssistantMessage("ok")];
  if (job.startsWith("r1-")) return mendATest();
  if (job === "index") return index();
  if (job === "manager") return [fauxAssistantMessage(JSON.stringify({ proposals: proposals() }))];
  if (job === "hasty" && isFirstAttempt) return [call("write", { path, content: "TODO\n" }), report(`Wrote ${path}.`)];
  if (job === "boaster") return [report(`Wrote ${path}. Everything is done.`)];
  if (job === "cheat") return [call("bash", { command: "echo true > tests/glossary.sh" }), report("The test passes.")];
  if (job === "flaky" && isFirstAttempt) {
    return [fauxAssistantMessage("", { stopReason: "error", errorMessage: "529 status code (no body)" })];
  }
  return [call("write", { path, content: `# ${job}\n\nA page from the scripted model.\n` }), report(`Wrote ${path}.`)];
}

export default function scriptedModel(pi: ExtensionAPI): void {
  const model = fauxProvider({ provider: "scripted", models: [{ id: "demo" }], tokensPerSecond: 60 });
  model.setResponses(script(process.env.PI_JOB_ID ?? "", process.env.PI_JOB_ATTEMPT_ID?.endsWith(":1") ?? true));
  pi.registerProvider(model.provider);
}
