// Orders a request from what jobs share to what is one job's own, so that a provider caches the first part once.
import { relative } from "node:path";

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
  cache_control?: unknown;
}
interface Message {
  role?: string;
  content?: string | Block[];
}
/** Anthropic's Messages, and OpenAI's Chat Completions and Responses. */
interface Payload {
  system?: string | Block[];
  instructions?: string;
  messages?: Message[];
  input?: Message[];
  tools?: Block[];
  prompt_cache_key?: string;
}

export interface Arranged {
  payload: unknown;
  /** The parts of it that other jobs send too. */
  shared: unknown[];
  /** It says where to cache. Such a provider leaves what it has cached out of its limit on tokens. */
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

/** A payload of any other shape comes back as it is. */
export function arrange(original: unknown, hints: CacheHints, cwd: string): Arranged {
  const payload = { ...(original as Payload) };
  const list = Array.isArray(payload.messages) ? "messages" : "input";
  const messages = Array.isArray(payload[list]) ? [...(payload[list] ?? [])] : [];
  const first = messages.findIndex((message) => message?.role === "user");
  const prompt = messages[first]?.content;
  const blocks = typeof prompt === "string" ? [{ text: prompt }] : [...blocksOf(prompt)];
  const [opening] = blocks;
  const isKnown = typeof prompt === "string" || opening?.type === "text" || opening?.type === "input_text";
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
  const marks = all.filter((block) => block.cache_control !== undefined);
  const text = opening.text + folder;
  const startsAt = hints.start ? text.indexOf(hints.start) : -1;
  const end = startsAt < 0 ? 0 : startsAt + (hints.start?.length ?? 0);
  // The mark on the tools is the one to spare, since that of the system prompt covers them too.
  const hasRoom = marks.length < MOST_MARKS || tools.some((tool) => tool.cache_control !== undefined);
  blocks[0] = { ...opening, text };
  if (marks[0] && hasRoom && end > 0 && text.slice(end).trim() !== "" && typeof prompt !== "string") {
    const shared = { ...opening, text: text.slice(0, end), cache_control: marks[0].cache_control };
    blocks.splice(0, 1, shared, { ...opening, text: text.slice(end) });
    if (marks.length >= MOST_MARKS) payload.tools = tools.map((tool) => ({ ...tool, cache_control: undefined }));
  }
  messages[first] = { ...messages[first], content: typeof prompt === "string" ? text : blocks };
  payload[list] = messages;
  const hasKey = payload.prompt_cache_key !== undefined;
  if (hasKey) payload.prompt_cache_key = hints.key;
  const shared = [tools, payload.system, payload.instructions, messages.slice(0, first), text.slice(0, end)];
  return { payload, shared, isMarked: marks.length > 0, hasKey };
}
