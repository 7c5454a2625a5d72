// This pi session's standing with `pi-actors serve`: starts it on first need, and gets back to it when it is lost.

import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Chat } from "./chat.ts";
import { Link } from "./link.ts";
import { ask, run } from "./program.ts";
import type { Source, Wake, Wakes } from "./wakes.ts";

const RETRY_MS = 1000;
const POLL_MS = 5000;
const FAREWELL_MS = 5000;

/** Mirrors `for_the_widget` in actors/serve/watch_tool.rs. */
export interface Watch {
  watchId: string;
  key: string;
  target: string;
  state: string;
  health: string;
  control: string;
  controlRevision: number;
  episodes: { episodeId: string; kind: string; state: string }[];
  lastLine: string | null;
  /** What a review in shadow mode thinks. A `serve` that is still running from before an upgrade sends none. */
  judgements?: string[];
}

/** Mirrors `JobSnapshot` in actors/shell/messages.rs. */
export interface ShellJob {
  session_id: number;
  cmd: string;
  on_exit: string;
  exit_code?: number;
  log_path: string;
}

export interface Overview {
  watches: Watch[];
  shells: ShellJob[];
}

/** Shell jobs live as long as the connection, so it must outlive a reload of this module. */
interface Kept {
  link?: Link;
  /** The highest shell job id that this pi session has seen. */
  lastId: number;
}
const shelf = globalThis as { piActorsKept?: Kept };

export class Served {
  /** Each is told what there is to show, whenever that changes. */
  readonly viewers: ((ctx: ExtensionContext, overview: Overview) => void)[] = [];
  private kept: Kept = { lastId: 0 };
  private connecting?: Promise<Link>;
  private latest: Overview = { watches: [], shells: [] };
  private readonly source: Source = {
    take: async () => (await this.kept.link?.call<Wake[]>({ type: "wakes" }).catch(() => [])) ?? [],
    confirm: (wakeId) => void this.kept.link?.call({ type: "delivered", wakeId }).catch(() => {}),
  };

  constructor(
    private readonly chat: Chat,
    private readonly wakes: Wakes,
  ) {
    chat.pi.on("session_start", (_event, ctx) => {
      this.kept = shelf.piActorsKept ?? this.kept;
      shelf.piActorsKept = undefined;
      if (this.kept.link?.isOpen) this.hold(ctx, this.kept.link);
      else if (this.hasWatched(ctx)) this.connect(ctx).catch((cause: unknown) => this.chat.warn(ctx, cause));
    });
    chat.pi.on("session_shutdown", async ({ reason }) => {
      if (reason === "reload") shelf.piActorsKept = this.kept;
      else await Promise.race([this.kept.link?.close(), sleep(FAREWELL_MS, undefined, { ref: false })]);
    });
  }

  async use<Result>(ctx: ExtensionContext, name: string, parameters: unknown, cutShort?: AbortSignal): Promise<Result> {
    if (name === "watcher" && !this.hasWatched(ctx)) this.chat.note(ctx, { served: true });
    return (await this.connect(ctx)).call({ type: "tool", name, arguments: parameters }, cutShort);
  }

  /** It starts nothing: a session that never needed `serve` has nothing there. */
  async overview(ctx: ExtensionContext): Promise<Overview> {
    const link = this.kept.link?.isOpen || this.hasWatched(ctx) ? await this.connect(ctx) : undefined;
    return link?.call({ type: "overview" }) ?? { watches: [], shells: [] };
  }

  sawShellJob(id = 0): void {
    this.kept.lastId = Math.max(this.kept.lastId, id);
  }

  private hasWatched(ctx: ExtensionContext): boolean {
    return this.chat.notes(ctx).some(({ served }) => served);
  }

  private connect(ctx: ExtensionContext): Promise<Link> {
    if (this.kept.link?.isOpen) return Promise.resolve(this.kept.link);
    // One that was started on demand may leave just as we come.
    this.connecting ??= this.greet(ctx)
      .catch(() => this.greet(ctx))
      .finally(() => {
        this.connecting = undefined;
      });
    return this.connecting;
  }

  private async greet(ctx: ExtensionContext): Promise<Link> {
    const [project, session] = [ctx.cwd, ctx.sessionManager.getSessionId()];
    const { hello } = await ask<{ hello: object }>(project, { type: "serving" });
    const { socket } = await run<{ socket: string }>(project, { words: ["serve", "--on-demand", "--detach"] });
    const [link, environment, { lastId }] = [new Link(socket), process.env, this.kept];
    try {
      // `serve` refuses a protocol that is not its own, and says what to do.
      await link.call({ type: "hello", ...hello, project, environment, session, lastId });
      this.chat.over.throwIfAborted();
    } catch (cause) {
      void link.close();
      throw cause;
    }
    this.hold(ctx, link);
    return link;
  }

  private hold(ctx: ExtensionContext, link: Link): void {
    this.kept.link = link;
    link.onChange = () => {
      this.wakes.poke(this.source);
      link.call<Overview>({ type: "overview" }).then(
        (overview) => this.show(ctx, overview),
        () => {},
      );
    };
    link.onClose = () => void this.recover(ctx, link).catch((cause: unknown) => this.chat.warn(ctx, cause));
    link.onChange();
  }

  private show(ctx: ExtensionContext, overview: Overview): void {
    this.latest = overview;
    for (const job of overview.shells) this.sawShellJob(job.session_id);
    for (const view of this.chat.over.aborted ? [] : this.viewers) view(ctx, overview);
  }

  private async recover(ctx: ExtensionContext, lost: Link): Promise<void> {
    const { watches, shells } = this.latest;
    this.show(ctx, { watches: [], shells: [] });
    const awaited = shells.filter((job) => job.on_exit === "wake");
    if (awaited.length > 0) {
      const lines = awaited.map((job) => `- ${job.session_id}: ${job.cmd} (${job.log_path})`);
      this.wakes.offer({ wakeId: `lost-${lost.path}`, text: [this.chat.texts.shellsLost, ...lines].join("\n") });
    }
    if (watches.length + shells.length === 0) return;
    const rest = (ms: number): Promise<void> => sleep(ms, undefined, { ref: false, signal: this.chat.over });
    await rest(RETRY_MS);
    // One that was shut down took its socket along. That was somebody's wish, so we only wait for the next.
    if (!existsSync(lost.path)) {
      if (watches.length === 0) return;
      ctx.ui.notify("pi-actors serve was shut down. This session's watches rest until it is back.", "warning");
      while (!(await ask<{ found: unknown }>(ctx.cwd, { type: "serving" })).found) await rest(POLL_MS);
    }
    // A new one also ends what the lost shell jobs left running.
    await this.connect(ctx);
  }
}
