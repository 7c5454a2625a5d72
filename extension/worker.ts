// The worker's side of pi-actors. It holds no policy: before anything that the supervisor has a say in, it asks.

import { readFileSync } from "node:fs";
import nodeModule from "node:module";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { isContextOverflow, isRetryableAssistantError } from "@earendil-works/pi-ai";
import type {
  ExtensionAPI,
  ExtensionContext,
  SessionBoundaryDraft,
  ToolDefinition,
  ToolResultEventResult,
} from "@earendil-works/pi-coding-agent";
import { type Arranged, arrange, type CacheHints, routeToSharedCache, takesBreakpoints } from "./cache.ts";
import { resolveToolPath } from "./paths.ts";
import { boundSpilledOutput } from "./spill.ts";

/** The title that tells our requests from a dialog meant for a person. */
const CHANNEL = "pi-actors";
/** Stands in for the error of a call that will be made again. pi must find nothing to retry in it. */
const HELD_BACK = "The provider asked us to wait.";
/** The status whose text is the headers that tell of the provider's limits. */
const LIMITS = "pi-actors-limits";
const MASKED = "[masked]";
const READING_TOOLS = new Set(["read", "grep", "find", "ls"]);

/** The other headers of an error stay out of the attempt's log, since they may hold cookies. */
const TELLING_HEADER = /retry|limit|reset|used-percent|errortype|^date$/i;
/** An image or another blob as base64, whose length says little of its tokens. */
const BLOB = /^(data:[^,]*,)?[\w+/=-]{4096}/;

interface Size {
  bytes: number;
  images: number;
}

interface Caching {
  provider?: string;
  endpoint?: string;
  sharedBytes: number;
  isMarked?: boolean;
  hasKey?: boolean;
}

/** What pi's message leaves out of a provider's error. */
interface Refusal {
  status?: number;
  headers?: Record<string, string>;
  event?: string;
}

/** Mirrors `FailureFacts` in actors/adapters/pi/failure/mod.rs. */
interface FailureFacts extends Refusal {
  message: string;
  retryable: boolean;
  overflow: boolean;
  accepted: boolean;
  oauthProvider?: string;
}

/** Mirrors `Ask` in actors/adapters/pi/ask.rs. */
type Ask =
  | ({ ask: "permit"; prices?: { input: number; output: number; cacheRead: number } } & Size & Caching)
  | ({ ask: "failed" } & FailureFacts)
  | { ask: "compaction_failed" }
  | { ask: "turn_ended" }
  | { ask: "tool"; call: string; path?: string; command?: string; hasMask: boolean }
  | { ask: "read"; path: string; search: boolean }
  | { ask: "mask"; texts: string[] }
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

function guardTools(pi: ExtensionAPI): void {
  pi.on("tool_call", async ({ toolName, toolCallId, input }, ctx) => {
    if (toolName === "job_report") return undefined;
    const argument = "path" in input ? String(input.path || ".") : ".";
    const named = (): Promise<string> => resolveToolPath(toolName, argument, ctx.cwd);
    const path = toolName === "write" || toolName === "edit" ? await named() : undefined;
    const command = "command" in input ? String(input.command) : undefined;
    const hasMask = JSON.stringify(input).includes(MASKED);
    const { verdict, text } = READING_TOOLS.has(toolName)
      ? await ask(ctx, { ask: "read", path: await named(), search: toolName === "grep" || toolName === "find" })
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

/** Has the supervisor mask every text in the value. Gives nothing if they hold no secret. */
async function masked<Value>(ctx: ExtensionContext, value: Value): Promise<Value | undefined> {
  const withTexts = (change: (text: string) => string): string =>
    JSON.stringify(value, (key, part: unknown) =>
      typeof part === "string" && !(key === "data" && BLOB.test(part)) ? change(part) : part,
    );
  const texts: string[] = [];
  withTexts((text) => String(texts.push(text)));
  const { text } = await ask(ctx, { ask: "mask", texts });
  if (text === "") return undefined;
  const replacements = JSON.parse(text) as string[];
  return JSON.parse(withTexts(() => replacements.shift() ?? "")) as Value;
}

/** Keeps secrets out of all that pi tells the model by itself. Only the supervisor knows their values. */
function maskSecrets(pi: ExtensionAPI): void {
  pi.on("before_agent_start", ({ systemPrompt }, ctx) => masked(ctx, { systemPrompt }));
  pi.on("tool_result", ({ content, details, structuredContent }, ctx) =>
    masked<ToolResultEventResult>(ctx, { content, details, structuredContent }),
  );
}

function measure(part: unknown, size: Size = { bytes: 0, images: 0 }): Size {
  if (ArrayBuffer.isView(part) || (typeof part === "string" && BLOB.test(part))) size.images += 1;
  else if (typeof part === "string") size.bytes += Buffer.byteLength(part);
  else if (typeof part === "object" && part !== null) {
    for (const inside of Array.isArray(part) ? part : Object.entries(part).flat()) measure(inside, size);
  }
  return size;
}

/** The error that an event of a provider's stream holds, if any. */
function errorIn(data: unknown): unknown {
  const event = (data ?? {}) as { type?: unknown; error?: unknown; response?: { error?: unknown } };
  return event.type === "error" ? event : (event.error ?? event.response?.error);
}

function note(content: string): SessionBoundaryDraft {
  return { type: "custom_message", customType: CHANNEL, content, display: true };
}

function meterCalls(pi: ExtensionAPI, folder: string): void {
  const hints = JSON.parse(readFileSync(join(folder, "cache-hints.json"), "utf8")) as CacheHints;
  let refusal: Refusal = {};
  let isAdmitted = false;
  let afterFailure: Reply["verdict"] = "go";
  let lastMessage = "";
  let hasAnswered = false;

  const permit = async (request: unknown, ctx: ExtensionContext, arranged?: Arranged): Promise<undefined> => {
    refusal = {};
    isAdmitted = false;
    const { shared, isMarked, hasKey } = arranged ?? {};
    const caching = {
      provider: ctx.model?.provider,
      endpoint: ctx.model?.baseUrl?.replace(/\/\/[^/]*@|\?.*/g, ""),
      sharedBytes: measure(shared).bytes,
      isMarked,
      hasKey,
    };
    await ask(ctx, { ask: "permit", ...measure(request), ...caching, prices: ctx.model?.cost });
  };
  pi.on("before_provider_headers", ({ headers }, ctx) => {
    if (ctx.model) routeToSharedCache(headers, ctx.model, hints);
  });
  pi.on("before_provider_request", async ({ payload }, ctx) => {
    const arranged = arrange(payload, hints, ctx.cwd, await takesBreakpoints(ctx));
    await permit(arranged.payload, ctx, arranged);
    return arranged.payload;
  });
  pi.on("session_before_compact", ({ reason, preparation }, ctx) => {
    // pi also compacts after a last answer, which here would pay for a summary that nothing reads.
    if (hasAnswered && reason === "threshold" && !ctx.hasPendingMessages()) return { cancel: true };
    return permit([preparation.previousSummary, preparation.messagesToSummarize, preparation.turnPrefixMessages], ctx);
  });
  pi.on("session_compact_failed", async ({ reason, aborted }, ctx) => {
    if (reason !== "overflow" || aborted) return;
    const { verdict, text } = await ask(ctx, { ask: "compaction_failed" });
    if (verdict !== "again") return;
    // pi tries once to recover from an overflow, and only a user's message gives it another try.
    pi.sendUserMessage(text, { deliverAs: "steer" });
    await setImmediate();
  });
  // A refresh of the prompt cache is a paid call that would pass every permit and budget.
  pi.on("cache_warming_decision", () => ({ action: "stop" }));

  const admit = (ctx: ExtensionContext): void => {
    if (!isAdmitted) ctx.ui.setStatus(CHANNEL, "admitted");
    isAdmitted = true;
    refusal = {};
  };
  pi.on("after_provider_response", ({ status, headers }, ctx) => {
    const telling = Object.entries(headers).filter(([name]) => TELLING_HEADER.test(name));
    if (telling.some(([name]) => /remaining/i.test(name)))
      ctx.ui.setStatus(LIMITS, JSON.stringify(Object.fromEntries(telling)));
    if (status < 300) admit(ctx);
    else refusal = { status, headers: Object.fromEntries(telling) };
  });
  // Google's SDK and Codex's WebSocket show no response but their events.
  pi.on("provider_stream_event", ({ data }, ctx) => {
    const error = errorIn(data);
    if (error) refusal = { event: JSON.stringify(error) };
    else admit(ctx);
  });

  pi.on("message_end", async ({ message }, ctx) => {
    if (message.role !== "assistant") return undefined;
    afterFailure = "go";
    hasAnswered = message.stopReason === "stop";
    const response = { ...refusal, accepted: isAdmitted || message.content.length > 0 };
    // The next call may fail before it asks for a permit, as when its login cannot be refreshed.
    refusal = {};
    isAdmitted = false;
    if (message.stopReason !== "error") return undefined;
    const facts: FailureFacts = {
      ...response,
      message: message.errorMessage ?? "",
      retryable: isRetryableAssistantError(message),
      overflow: isContextOverflow(message),
      oauthProvider: ctx.model && ctx.modelRegistry.isUsingOAuth(ctx.model) ? ctx.model.provider : undefined,
    };
    afterFailure = (await ask(ctx, { ask: "failed", ...facts })).verdict;
    return afterFailure === "again" ? { message: { ...message, errorMessage: HELD_BACK } } : undefined;
  });
  pi.on("turn_end", async ({ messageEntryId, toolResults, entries }, ctx) => {
    lastMessage = messageEntryId;
    if (toolResults.length === 0) return undefined;
    const { verdict, text } = await ask(ctx, { ask: "turn_ended" });
    return verdict === "again" ? { entries: [...entries, note(text)] } : undefined;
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
    return verdict === "again" ? { entries: [...entries, note(text)], continue: true } : undefined;
  });
}

/** Mirrors `NextJob` in actors/adapters/pi/command.rs. */
interface NextJob {
  cwd: string;
  variables: Record<string, string | null>;
}

/** The supervisor may give this process another job. pi then builds a new session, and calls `worker` again. */
function offerProcess(pi: ExtensionAPI): void {
  pi.registerCommand("pi-actors-next-job", {
    async handler(text) {
      const { cwd, variables } = JSON.parse(text) as NextJob;
      for (const [name, value] of Object.entries(variables)) {
        if (value === null) delete process.env[name];
        else process.env[name] = value;
      }
      process.chdir(cwd);
    },
  });
  // Node would write the cache as it exits, when this job's temporary folder may be gone.
  pi.on("agent_end", () => nodeModule.flushCompileCache?.());
  // Without a listener, this signal from the model's shell would open Node's debugger.
  if (process.listenerCount("SIGUSR1") === 0) process.on("SIGUSR1", () => undefined);
}

/** Lets the preflight have pi ask the llama.cpp server for its models. pi saves the list for the pis that follow. */
function offerLlamaListing(pi: ExtensionAPI): void {
  pi.registerCommand("pi-actors-list-llama-models", {
    async handler(_text, ctx) {
      const { errors } = await ctx.modelRegistry.refresh({ providers: ["llama.cpp"], allowNetwork: true });
      const error = errors.get("llama.cpp");
      if (error) throw error;
    },
  });
}

export default function worker(pi: ExtensionAPI): void {
  const folder = process.env.PI_JOB_ATTEMPT_DIR;
  // The preflight loads this file too, to prove that it loads, but has no attempt.
  if (folder === undefined || process.env.PI_JOB_ID === undefined) {
    offerLlamaListing(pi);
    return;
  }
  offerProcess(pi);
  offerReport(pi, folder);
  guardTools(pi);
  if (process.env.PI_JOB_HAS_SECRETS) maskSecrets(pi);
  boundSpilledOutput(Number(process.env.PI_JOB_LOG_SIZE));
  meterCalls(pi, folder);
}
