// Runs the pi-actors binary.

import { spawn } from "node:child_process";

const PROGRAM = "pi-actors";

/** Mirrors `Invocation` in actors/api/root/invocation.rs. */
export interface Invocation {
  words: string[];
  input?: string;
  environment?: Record<string, string>;
  confirm?: string | null;
}

interface Listening<Line> {
  signal?: AbortSignal;
  onLine?: (line: Line) => void;
}

/** What it printed. A refusal is thrown. */
export function print(
  cwd: string,
  invocation: Invocation,
  { signal, onLine }: Listening<string> = {},
): Promise<string> {
  const env = { ...process.env, ...invocation.environment };
  // In a session of its own, so that a signal from pi's terminal does not cut a start in half.
  const child = spawn(PROGRAM, invocation.words, { cwd, env, signal, detached: true });
  let [stdout, stderr] = ["", ""];
  child.stdout.setEncoding("utf8").on("data", (chunk: string) => {
    stdout += chunk;
    if (!onLine) return;
    const lines = stdout.split("\n");
    stdout = lines.pop() ?? "";
    for (const line of lines) onLine(line);
  });
  child.stderr.setEncoding("utf8").on("data", (chunk: string) => {
    stderr += chunk;
  });
  // It may refuse before it has read its input; its exit says why.
  child.stdin.on("error", () => {}).end(invocation.input ?? "");
  return new Promise((resolve, reject) => {
    child.on("error", reject).on("close", (code, killer) => {
      if (code === 0) resolve(stdout.trimEnd());
      else reject(new Error(stderr.replace(/^error: /, "").trim() || `pi-actors ended with ${code ?? killer}`));
    });
  });
}

export async function run<Result>(cwd: string, invocation: Invocation): Promise<Result> {
  return JSON.parse(await print(cwd, { ...invocation, words: ["--json", ...invocation.words] })) as Result;
}

/** Mirrors `Request` in actors/api/root/request.rs. */
type Request =
  | { type: "manifest" | "serving" }
  | { type: "command"; tool: string; arguments: unknown; model?: string }
  | { type: "follow" | "cancel" | "overview" | "subject"; batch?: string }
  | { type: "browse" | "preferences"; words: string[] };

/** `onLine` hears what comes before the answer. */
export async function ask<Answer, Line = never>(
  cwd: string,
  request: Request,
  { signal, onLine }: Listening<Line> = {},
): Promise<Answer> {
  let answer: unknown;
  const hear = (text: string): void => {
    const line = JSON.parse(text) as { answer?: unknown };
    if ("answer" in line) answer = line.answer;
    else onLine?.(line as Line);
  };
  const input = JSON.stringify(request, wellFormed);
  await print(cwd, { words: ["extension", "call"], input }, { signal, onLine: hear });
  return answer as Answer;
}

/** A model can write half of a surrogate pair, which is no text to Rust. */
function wellFormed(_key: string, value: unknown): unknown {
  return typeof value === "string" ? Buffer.from(value).toString() : value;
}
