// The detached batches of one pi session: starts them, follows them, and sees that each result arrives.

import { setTimeout as sleep } from "node:timers/promises";
import type { AgentToolResult, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { type Chat, drawWidget, said } from "./chat.ts";
import { ask, type Invocation, run } from "./program.ts";
import type { Wake, Wakes } from "./wakes.ts";

/** pi aborts a tool on Esc, but also just before it ends a session. This long tells the two apart. */
const ESC_MS = 1000;
/** How long a closing pi waits to learn the id of a batch that is starting. */
const LAST_START_MS = 15_000;

/** These mirror actors/api/root/follow.rs. */
type Ending = Wake & { quiet: boolean; details: unknown; usage: Spent };
type Spent = Record<"tokens" | "cost" | "input" | "output" | "cacheRead" | "cacheWrite", number>;
type News = { progress?: string; question?: Wake };

export class Batches {
  private readonly starting = new Set<Promise<unknown>>();
  /** Each batch that is followed, and its headline if that is in the background. */
  private readonly followed = new Map<string, string | undefined>();
  /** Followed batches that were set going again: the ending that comes may be of their earlier run. */
  private readonly renewed = new Set<string>();
  private isClosing = false;

  constructor(
    private readonly chat: Chat,
    private readonly wakes: Wakes,
  ) {
    chat.pi.on("session_start", (_event, ctx) => {
      const latest = new Map(chat.notes(ctx).map(({ batch, following }) => [batch, following]));
      for (const [batch, following] of latest) if (batch && following) this.inBackground(ctx, batch);
    });
    chat.pi.on("session_shutdown", async () => {
      this.isClosing = true;
      await Promise.race([Promise.allSettled(this.starting), sleep(LAST_START_MS, undefined, { ref: false })]);
    });
  }

  /** What to run for a tool call, or the refusal. */
  prepare(ctx: ExtensionContext, tool: string, parameters: unknown): Promise<Invocation> {
    const model = ctx.model && `${ctx.model.provider}/${ctx.model.id}`;
    return ask(ctx.cwd, { type: "command", tool, arguments: parameters, model });
  }

  start(ctx: ExtensionContext, invocation: Invocation): Promise<string> {
    const started = run<{ batchId: string }>(ctx.cwd, invocation).then(({ batchId }) => {
      if (!this.chat.over.aborted) this.chat.note(ctx, { batch: batchId, following: true });
      return batchId;
    });
    const forget = (): boolean => this.starting.delete(started);
    this.starting.add(started);
    started.then(forget, forget);
    return started;
  }

  /** Starts a batch and waits for its result, for a tool. */
  async await(
    ctx: ExtensionContext,
    invocation: Invocation,
    signal: AbortSignal | undefined,
    show: (progress: string) => void,
  ): Promise<AgentToolResult<unknown>> {
    signal?.throwIfAborted();
    const [cwd, started] = [ctx.cwd, this.start(ctx, invocation)];
    const ended = started.then((batch) => {
      const hear = ({ progress, question }: News): void => {
        if (progress) show(progress);
        if (question) ctx.ui.notify(question.text, "warning");
      };
      return this.follow(cwd, batch, hear, signal);
    });
    const ending = await unlessAborted(ended, signal);
    if (ending) {
      this.chat.note(ctx, { batch: await started, following: false });
      return { ...said(ending.text, ending.details), usage: usageForPi(ending.usage) };
    }
    this.cancelUnlessClosing(ctx, cwd, started).catch((cause: unknown) => this.chat.warn(ctx, cause));
    return { ...said(this.chat.texts.interrupted), isError: true };
  }

  /** Wakes the chat when the batch ends or needs a person. */
  inBackground(ctx: ExtensionContext, batch: string): void {
    if (this.followed.has(batch)) this.renewed.add(batch);
    if (this.followed.has(batch) || this.chat.over.aborted) return;
    const hear = ({ progress, question }: News): void => {
      if (progress) this.followed.set(batch, progress.split("\n")[0]);
      if (question) this.wakes.offer(question, undefined, () => this.followed.has(batch));
      this.draw(ctx);
    };
    const done = (): void => {
      if (!this.followed.has(batch)) this.chat.note(ctx, { batch, following: false });
    };
    const tell = (ending: Ending): void => {
      if (this.renewed.delete(batch)) this.inBackground(ctx, batch);
      else if (!ending.quiet) this.wakes.offer(ending, done, () => !this.followed.has(batch));
      else {
        ctx.ui.notify(ending.text.split("\n")[0] ?? "");
        done();
      }
    };
    this.follow(ctx.cwd, batch, hear)
      .then(tell)
      .catch((cause: unknown) => {
        this.chat.warn(ctx, cause);
        if (!this.chat.over.aborted) done();
      })
      .finally(() => this.draw(ctx));
  }

  private async follow(cwd: string, batch: string, hear: (news: News) => void, until?: AbortSignal): Promise<Ending> {
    const signal = AbortSignal.any([this.chat.over, ...(until ? [until] : [])]);
    const onLine = (news: News): void => {
      if (!signal.aborted) hear(news);
    };
    this.followed.set(batch, undefined);
    try {
      return await ask<Ending, News>(cwd, { type: "follow", batch }, { signal, onLine });
    } finally {
      this.followed.delete(batch);
    }
  }

  private async cancelUnlessClosing(ctx: ExtensionContext, cwd: string, started: Promise<string>): Promise<void> {
    await sleep(ESC_MS);
    if (this.isClosing) return;
    const batch = await started;
    await ask(cwd, { type: "cancel", batch });
    if (this.chat.over.aborted) return;
    this.chat.note(ctx, { batch, following: false });
    ctx.ui.notify(`Batch ${batch} was cancelled.`);
  }

  private draw(ctx: ExtensionContext): void {
    const lines = [...this.followed.values()].filter((line) => line !== undefined);
    if (!this.chat.over.aborted) drawWidget(ctx, "batches", lines);
  }
}

/** pi adds a tool's usage to the totals that it shows for the chat. Only the whole cost is known here. */
function usageForPi({ tokens, cost, input, output, cacheRead, cacheWrite }: Spent): AgentToolResult<unknown>["usage"] {
  const parts = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  return { input, output, cacheRead, cacheWrite, totalTokens: tokens, cost: { ...parts, total: cost } };
}

export function unlessAborted<Result>(work: Promise<Result>, signal?: AbortSignal): Promise<Result | undefined> {
  return new Promise((resolve, reject) => {
    const giveUp = (): void => resolve(undefined);
    signal?.addEventListener("abort", giveUp);
    work.then(resolve, reject).finally(() => signal?.removeEventListener("abort", giveUp));
  });
}
