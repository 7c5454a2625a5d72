// Orders a request from what jobs share to what is one job's own, so that a provider caches the first part once.
import { relative } from "node:path";
import type { Api, Model } from "@earendil-works/pi-ai";
import type { ExtensionContext } from "@earendil-works/pi-coding-agent";

/** Mirrors `cache_hints` in actors/worker/prepare.rs. */
export interface CacheHints {
  /** How the prompts of several jobs begin. */
  start: string | null;
  key: string;
  /** In a queue, the job's own checkout. */
  root: string | null;
}

interface Block {
  type?: string;
  text?: string;
  /** Anthropic's mark, on the last block to cache. */
  cache_control?: unknown;
  /** Bedrock's mark, which is a block of its own after the last one to cache. */
  cachePoint?: unknown;
  /** OpenAI's mark, on the last block to cache. */
  prompt_cache_breakpoint?: { mode: "explicit" };
}
interface Message {
  role?: string;
  content?: string | Block[];
}
/** A request to Anthropic's Messages, OpenAI's Chat Completions or Responses, Bedrock's Converse, or Mistral. */
interface Payload {
  /** Only Bedrock names the model so. */
  modelId?: string;
  system?: string | Block[];
  instructions?: string;
  messages?: Message[];
  input?: Message[];
  tools?: Block[];
  toolConfig?: unknown;
  prompt_cache_key?: string;
  /** Mistral's name for the key, until pi puts the request on the wire. */
  promptCacheKey?: string;
  /** pi asks for the explicit mode, and sets no breakpoint, when nothing is to be cached. */
  prompt_cache_options?: { mode?: string };
}

/** The parts of a model's `compat` that concern the cache. Each API has only some of them. */
interface CacheCompat {
  supportsExplicitPromptCacheMode?: boolean;
  sendSessionAffinityHeaders?: boolean;
  sessionAffinityFormat?: string;
}

export interface Arranged {
  payload: unknown;
  /** The parts of it that other jobs send too. */
  shared: unknown[];
  /** Whether it has Anthropic's or Bedrock's marks. Those providers leave cached tokens out of their limits. */
  isMarked: boolean;
  hasKey: boolean;
}

const MOST_MARKS = 4;
const FOLDER = /\n*<cwd>\n[^\n]*\n<\/cwd>(?![\s\S]*<cwd>)/;

function blocksOf(content: Message["content"]): Block[] {
  return Array.isArray(content) ? content : [];
}

function mapText<Content extends Message["content"]>(content: Content, change: (text: string) => string): Content {
  if (typeof content === "string") return change(content) as Content;
  const changed = (block: Block): Block => (block.text === undefined ? block : { ...block, text: change(block.text) });
  return (content && blocksOf(content).map(changed)) as Content;
}

function compatOf(model: Model<Api>): CacheCompat {
  return (model.compat ?? {}) as CacheCompat;
}

/**
 * Whether requests to the model may carry OpenAI's breakpoints. GPT-5.6 and later match a cache only at one. Earlier
 * models, and a sign-in with ChatGPT, answer 400.
 */
export async function takesBreakpoints({ model, modelRegistry }: ExtensionContext): Promise<boolean> {
  if (model?.api !== "openai-responses" || !compatOf(model).supportsExplicitPromptCacheMode) return false;
  if (modelRegistry.isUsingOAuth(model)) return false;
  if (model.provider !== "openai" || model.baseUrl !== "https://api.openai.com/v1") return true;
  // A ChatGPT token can also be given in place of a key. pi tells the two apart by how they begin.
  const auth = await modelRegistry.getApiKeyAndHeaders(model);
  return auth.ok && auth.apiKey?.startsWith("sk-") === true;
}

/** The header by which the model's provider picks a cache, if there is one. pi fills it with its session's id. */
function routingHeader(model: Model<Api>): string | undefined {
  if (model.api === "mistral-conversations") return "x-affinity";
  const { sendSessionAffinityHeaders, sessionAffinityFormat } = compatOf(model);
  if (sendSessionAffinityHeaders === false) return undefined;
  const isOpenRouter = model.provider === "openrouter" || model.baseUrl.includes("openrouter.ai");
  if (sessionAffinityFormat ? sessionAffinityFormat === "openrouter" : isOpenRouter) return "x-session-id";
  return sendSessionAffinityHeaders ? "x-session-affinity" : undefined;
}

/** Sends jobs with the same start to the same cache. A header that the user has set stays as it is. */
export function routeToSharedCache(headers: Record<string, string | null>, model: Model<Api>, hints: CacheHints): void {
  const name = routingHeader(model);
  const given = Object.keys({ ...model.headers, ...headers });
  if (name !== undefined && !given.some((other) => other.toLowerCase() === name)) headers[name] = hints.key;
}

/** Returns the message with a breakpoint at its end. */
function withBreakpoint(message: Message): Message {
  const { content } = message;
  const blocks: Block[] = typeof content === "string" ? [{ type: "input_text", text: content }] : blocksOf(content);
  const last = blocks.at(-1);
  if (last?.type !== "input_text") return message;
  return { ...message, content: [...blocks.slice(0, -1), { ...last, prompt_cache_breakpoint: { mode: "explicit" } }] };
}

/** Orders and marks a request for the cache. A payload of an unknown shape comes back as it is. */
export function arrange(original: unknown, hints: CacheHints, cwd: string, mayUseBreakpoints: boolean): Arranged {
  const payload = { ...(original as Payload) };
  const list = Array.isArray(payload.messages) ? "messages" : "input";
  const messages = Array.isArray(payload[list]) ? [...(payload[list] ?? [])] : [];
  const first = messages.findIndex((message) => message?.role === "user");
  const prompt = messages[first]?.content;
  const blocks: Block[] = typeof prompt === "string" ? [{ text: prompt }] : [...blocksOf(prompt)];
  const [opening] = blocks;
  const isBedrock = payload.modelId !== undefined;
  const isKnown = isBedrock || typeof prompt === "string" || opening?.type === "text" || opening?.type === "input_text";
  if (!isKnown || opening?.text === undefined) return { payload: original, shared: [], isMarked: false, hasKey: false };

  let folder = "";
  const withoutFolder = (text: string): string => {
    folder ||= FOLDER.exec(text)?.[0] ?? "";
    const rest = text.replace(FOLDER, "");
    return hints.root ? rest.replaceAll(`${hints.root}/`, `${relative(cwd, hints.root) || "."}/`) : rest;
  };
  if (payload.system) payload.system = mapText(payload.system, withoutFolder);
  if (payload.instructions) payload.instructions = withoutFolder(payload.instructions);
  for (const [at, message] of messages.slice(0, first).entries()) {
    if (message.content) messages[at] = { ...message, content: mapText(message.content, withoutFolder) };
  }

  const tools = Array.isArray(payload.tools) ? payload.tools : [];
  const all = [...tools, ...blocksOf(payload.system), ...messages.flatMap(({ content }) => blocksOf(content))];
  const marks = all.filter((block) => block.cache_control !== undefined || block.cachePoint !== undefined);
  const [mark] = marks;
  const usesBreakpoints = mayUseBreakpoints && payload.prompt_cache_options?.mode !== "explicit";
  const text = opening.text + folder;
  const startsAt = hints.start ? text.indexOf(hints.start) : -1;
  const end = startsAt < 0 ? 0 : startsAt + (hints.start?.length ?? 0);
  // The mark on the tools is the one to spare, since that of the system prompt covers them too.
  const hasRoom = marks.length < MOST_MARKS || tools.some((tool) => tool.cache_control !== undefined);
  blocks[0] = { ...opening, text };
  if (end > 0 && text.slice(end).trim() !== "" && typeof prompt !== "string") {
    const sharedStart = { ...opening, text: text.slice(0, end) };
    const rest = { ...opening, text: text.slice(end) };
    if (usesBreakpoints) {
      blocks.splice(0, 1, { ...sharedStart, prompt_cache_breakpoint: { mode: "explicit" } }, rest);
    } else if (mark && hasRoom && isBedrock) {
      blocks.splice(0, 1, sharedStart, { cachePoint: mark.cachePoint }, rest);
    } else if (mark && hasRoom) {
      blocks.splice(0, 1, { ...sharedStart, cache_control: mark.cache_control }, rest);
      if (marks.length >= MOST_MARKS) payload.tools = tools.map((tool) => ({ ...tool, cache_control: undefined }));
    }
  }
  // Jobs whose prompts differ from the first byte still share the system prompt. pi marks that for the other providers.
  const systemAt = messages.slice(0, first).findLastIndex(({ content }) => content !== undefined);
  const system = messages[systemAt];
  if (usesBreakpoints && system) messages[systemAt] = withBreakpoint(system);
  messages[first] = { ...messages[first], content: typeof prompt === "string" ? text : blocks };
  payload[list] = messages;
  const hasKey = payload.prompt_cache_key !== undefined || payload.promptCacheKey !== undefined;
  if (payload.prompt_cache_key !== undefined) payload.prompt_cache_key = hints.key;
  if (payload.promptCacheKey !== undefined) payload.promptCacheKey = hints.key;
  const beforeThePrompt = [tools, payload.toolConfig, payload.system, payload.instructions, messages.slice(0, first)];
  const shared = [...beforeThePrompt, text.slice(0, end)];
  return { payload, shared, isMarked: marks.length > 0, hasKey };
}
