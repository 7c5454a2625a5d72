// What every part of the extension needs of pi: its tools, commands and session entries.

import type {
  AgentToolResult,
  ExtensionAPI,
  ExtensionCommandContext,
  ExtensionContext,
  ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import { ask } from "./program.ts";

/** The type of our messages and session entries. */
export const OURS = "pi-actors";
const WIDGET_LINES = 4;

type Text = "start" | "manage" | "declined" | "handedOver" | "interrupted" | "shellsLost";

/** From prompts/root-tools.toml and prompts/root-texts.toml. */
export interface Manifest {
  tools: Record<string, Omit<ToolDefinition, "name" | "execute">>;
  texts: Record<Text, string>;
}

/** What we keep in a pi session, to go on when it returns. The latest entry about a thing holds. */
interface Note {
  batch?: string;
  following?: boolean;
  served?: boolean;
  managing?: boolean;
}

export function said(text: string, details?: unknown): AgentToolResult<unknown> {
  return { content: [{ type: "text", text }], details };
}

export function messageOf(cause: unknown): string {
  return cause instanceof Error ? cause.message : String(cause);
}

export class Chat {
  private readonly tools = new Map<string, ToolDefinition["execute"]>();
  private readonly life = new AbortController();
  /** Aborted when this pi session, or this load of the extension, is over. pi's objects throw from then on. */
  readonly over: AbortSignal = this.life.signal;

  constructor(
    readonly pi: ExtensionAPI,
    private manifest: Manifest,
  ) {}

  get texts(): Manifest["texts"] {
    return this.manifest.texts;
  }

  end(): void {
    this.life.abort();
  }

  tool(name: string, execute: ToolDefinition["execute"]): void {
    const definition = this.manifest.tools[name];
    this.tools.set(name, execute);
    if (definition) this.pi.registerTool({ ...definition, name, execute });
  }

  /** Takes up changed guidance. */
  async reread(cwd: string): Promise<void> {
    const active = this.pi.getActiveTools();
    this.manifest = await ask<Manifest>(cwd, { type: "manifest" });
    for (const [name, execute] of this.tools) this.tool(name, execute);
    this.pi.setActiveTools(active);
  }

  command(
    name: string,
    description: string,
    handle: (words: string[], ctx: ExtensionCommandContext, line: string) => Promise<void> | void,
    firstWords: string[] = [],
  ): void {
    this.pi.registerCommand(name, {
      description,
      getArgumentCompletions: (typed) =>
        firstWords.filter((word) => word.startsWith(typed) && word !== typed).map((value) => ({ value, label: value })),
      handler: async (line, ctx) => {
        try {
          await handle(line.split(/\s+/).filter(Boolean), ctx, line.trim());
        } catch (cause) {
          if (!this.over.aborted) ctx.ui.notify(messageOf(cause), "error");
        }
      },
    });
  }

  warn(ctx: ExtensionContext, cause: unknown): void {
    if (!this.over.aborted) ctx.ui.notify(messageOf(cause), "warning");
  }

  note(ctx: ExtensionContext, note: Note): void {
    this.pi.appendEntry(OURS, { ...note, session: ctx.sessionManager.getSessionId() });
  }

  /** A fork copies its parent's entries, which are not its own. */
  notes(ctx: ExtensionContext): Note[] {
    const session = ctx.sessionManager.getSessionId();
    return ctx.sessionManager
      .getEntries()
      .flatMap((entry) => (entry.type === "custom" && entry.customType === OURS ? [entry.data] : []))
      .map((data) => data as Note & { session: string })
      .filter((note) => note.session === session);
  }
}

/** Has the user pick one of these, each a label and its meaning. */
export async function pick<Meaning>(
  ctx: ExtensionContext,
  title: string,
  choices: [string, Meaning][],
  lines: string[] = [],
): Promise<Meaning | undefined> {
  const labels = choices.map(([label]) => label);
  const picked = await ctx.ui.select([title, ...lines].join("\n"), labels);
  return choices.find(([label]) => label === picked)?.[1];
}

/** A few lines above the editor, or nothing if there are none. */
export function drawWidget(ctx: ExtensionContext, name: string, lines: string[]): void {
  const more = lines.length > WIDGET_LINES ? [`and ${lines.length - WIDGET_LINES} more`] : [];
  const shown = [...lines.slice(0, WIDGET_LINES), ...more];
  ctx.ui.setWidget(`${OURS}-${name}`, shown.length > 0 ? shown : undefined);
}
