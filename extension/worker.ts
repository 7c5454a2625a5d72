// The worker's side of pi-actors. It holds no policy: before anything that the supervisor has a say in, it asks.

import { readFileSync, readlinkSync, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { isContextOverflow, isRetryableAssistantError } from "@earendil-works/pi-ai";
import type {
  ExtensionAPI,
  ExtensionContext,
  ToolDefinition,
  ToolResultEventResult,
} from "@earendil-works/pi-coding-agent";

/** The title that tells our requests from a dialog meant for a person. */
const CHANNEL = "pi-actors";
/** Stands in for the error of a call that will be made again. pi must find nothing to retry in it. */
const HELD_BACK = "The provider asked us to wait.";
const MASKED = "[masked]";
const LISTING_TOOLS = new Set(["find", "ls", "job_report"]);
const READING_TOOLS = new Set(["read", "grep"]);

/** Mirrors `Ask` in actors/adapters/pi/record.rs. */
type Ask =
  | { ask: "permit" }
  | { ask: "failed"; message: string; retryable: boolean; overflow: boolean; status?: number; retryAfter?: string }
  | { ask: "tool"; call: string; path?: string; command?: string; hasMask: boolean }
  | { ask: "read"; path: string; search: boolean }
  | { ask: "report"; report: string }
  | { ask: "settle" };

/** Mirrors `Reply` in actors/adapters/pi/command.rs. */
interface Reply {
  verdict: "go" | "refuse" | "again" | "end";
  text: string;
}

async function ask(ctx: ExtensionContext, request: Ask): Promise<Reply> {
  const reply = await ctx.ui.input(CHANNEL, JSON.stringify(request), { signal: ctx.signal });
  if (reply !== undefined) return JSON.parse(reply) as Reply;
  // The supervisor is gone or is ending us, so nothing more may be spent or changed.
  ctx.abort();
  return { verdict: "refuse", text: "" };
}

/** Follows links, also those to a file that is not there yet. */
function real(path: string, hops = 0): string {
  try {
    return realpathSync(path);
  } catch {
    const inFolder = join(real(dirname(path), hops), basename(path));
    try {
      return hops > 40 ? inFolder : real(resolve(dirname(inFolder), readlinkSync(inFolder)), hops + 1);
    } catch {
      return inFolder;
    }
  }
}

/** The file that pi's own tools take this argument to mean. */
function target(argument: string, cwd: string): string {
  const path = argument
    .replace(/[\u00a0\u2000-\u200a\u202f\u205f\u3000]/g, " ")
    .replace(/^@/, "")
    .replace(/^~(?=\/|$)/, homedir);
  return real(resolve(cwd, path.startsWith("file://") ? fileURLToPath(path) : path));
}

function offerReport(pi: ExtensionAPI, folder: string): void {
  const definition = readFileSync(join(folder, "job-report-tool.json"), "utf8");
  const { description, parameters } = JSON.parse(definition) as Pick<ToolDefinition, "description" | "parameters">;
  pi.registerTool({
    name: "job_report",
    label: "Job report",
    description,
    parameters,
    async execute(_call, report, _signal, _update, ctx) {
      const { verdict, text } = await ask(ctx, { ask: "report", report: JSON.stringify(report) });
      if (verdict === "refuse") throw new Error(text);
      return { content: [{ type: "text", text }], details: undefined, terminate: verdict === "end" };
    },
  });
}

/** As one word of a shell. */
function quoted(text: string): string {
  return `'${text.replaceAll("'", "'\\''")}'`;
}

function guardTools(pi: ExtensionAPI, standsForASecret: (file?: string) => boolean): void {
  pi.on("tool_call", async ({ toolName, toolCallId, input }, ctx) => {
    if (LISTING_TOOLS.has(toolName)) return undefined;
    const named = (): string => target("path" in input ? String(input.path ?? ".") : ".", ctx.cwd);
    const path = toolName === "write" || toolName === "edit" ? named() : undefined;
    const command = "command" in input ? String(input.command) : undefined;
    const hasMask = JSON.stringify(input).includes(MASKED) && standsForASecret(path);
    const { verdict, text } = READING_TOOLS.has(toolName)
      ? await ask(ctx, { ask: "read", path: named(), search: toolName === "grep" })
      : await ask(ctx, { ask: "tool", call: toolCallId, path, command, hasMask });
    if (verdict === "refuse") return { block: true, reason: text };
    if (toolName === "bash" && "command" in input && text !== "") {
      // The shell starts itself again behind the supervisor's words. The transcript keeps the model's own command.
      // pi's prefix has run in the first shell, and may have left the folder.
      const prefix = pi.getSettings().shellCommandPrefix;
      const script = prefix ? `cd ${quoted(ctx.cwd)}\n${prefix}\n${command}` : String(command);
      input.command = `exec ${text} "$0" -c ${quoted(script)}`;
    }
    return undefined;
  });
}

/**
 * Keeps the values of the variables that the supervisor names out of all that a tool tells the model. Returns whether
 * the mask, if the model writes it, may stand for one: it has been shown one, or the file that it writes holds one.
 */
function maskSecrets(pi: ExtensionAPI): (file?: string) => boolean {
  const values = (process.env.PI_JOB_MASKED ?? "").split("=").flatMap((name) => process.env[name]?.trim() || []);
  if (values.length === 0) return () => false;
  values.sort((one, other) => other.length - one.length);
  let hasMasked = false;
  const mask = (_key: string, part: unknown): unknown =>
    typeof part === "string" ? values.reduce((text, value) => text.replaceAll(value, MASKED), part) : part;
  pi.on("tool_result", ({ content, details, structuredContent }) => {
    const result = JSON.stringify({ content, details, structuredContent });
    const masked = JSON.stringify({ content, details, structuredContent }, mask);
    hasMasked ||= masked !== result;
    return masked === result ? undefined : (JSON.parse(masked) as ToolResultEventResult);
  });
  const holdsOne = (file: string): boolean => {
    const text = statSync(file, { throwIfNoEntry: false })?.isFile() ? readFileSync(file, "utf8") : "";
    return values.some((value) => text.includes(value));
  };
  return (file) => hasMasked || (file !== undefined && holdsOne(file));
}

function meterCalls(pi: ExtensionAPI): void {
  let response: { status?: number; retryAfter?: string } = {};
  let afterFailure: Reply["verdict"] = "go";
  let lastMessage = "";
  let hasAnswered = false;

  const permit = async (_event: unknown, ctx: ExtensionContext): Promise<undefined> => {
    response = {};
    await ask(ctx, { ask: "permit" });
  };
  pi.on("before_provider_request", permit);
  pi.on("session_before_compact", (event, ctx) => {
    // pi also compacts after a last answer, which here would pay for a summary that nothing reads.
    const isDone = hasAnswered && event.reason === "threshold" && !ctx.hasPendingMessages();
    return isDone ? { cancel: true } : permit(event, ctx);
  });
  // A refresh of the prompt cache is a paid call that would pass every permit and budget.
  pi.on("cache_warming_decision", () => ({ action: "stop" }));

  pi.on("after_provider_response", ({ status, headers }, ctx) => {
    if (status < 300) ctx.ui.setStatus(CHANNEL, "admitted");
    response = status < 300 ? {} : { status, retryAfter: headers["retry-after"] };
  });

  pi.on("message_end", async ({ message }, ctx) => {
    if (message.role !== "assistant") return undefined;
    afterFailure = "go";
    hasAnswered = message.stopReason === "stop";
    if (message.stopReason !== "error") return undefined;
    const facts = { retryable: isRetryableAssistantError(message), overflow: isContextOverflow(message), ...response };
    afterFailure = (await ask(ctx, { ask: "failed", message: message.errorMessage ?? "", ...facts })).verdict;
    return afterFailure === "again" ? { message: { ...message, errorMessage: HELD_BACK } } : undefined;
  });
  pi.on("turn_end", ({ messageEntryId }) => {
    lastMessage = messageEntryId;
  });
  pi.on("agent_end", (_event, ctx) => {
    if (afterFailure === "end") ctx.abort();
  });

  pi.on("agent_before_settle", async ({ entries, outcome }, ctx) => {
    if (afterFailure === "again") {
      // With the failed turn out of its context, the model gets the very same request again.
      afterFailure = "go";
      return {
        entries: [...entries, { type: "context_edit", targetId: lastMessage, replacement: null }],
        continue: true,
      };
    }
    if (outcome !== "completed") return undefined;
    const { verdict, text } = await ask(ctx, { ask: "settle" });
    if (verdict !== "again") return undefined;
    return {
      entries: [...entries, { type: "custom_message", customType: CHANNEL, content: text, display: true }],
      continue: true,
    };
  });
}

export default function worker(pi: ExtensionAPI): void {
  const folder = process.env.PI_JOB_ATTEMPT_DIR;
  // The preflight loads this file too, to prove that it loads, but has no attempt.
  if (folder === undefined || process.env.PI_JOB_ID === undefined) return;
  offerReport(pi, folder);
  guardTools(pi, maskSecrets(pi));
  meterCalls(pi);
}
