// Brings news into the chat: once each, and only while pi is idle.

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { type Chat, OURS } from "./chat.ts";

const RECHECK_MS = 200;

export interface Wake {
  wakeId: string;
  text: string;
}

/** A place that wakes come from. It offers each one until that is confirmed. */
export interface Source {
  take(): Promise<Wake[]>;
  confirm(wakeId: string): void;
}

function idsOf({ customType, details }: { customType: string; details?: unknown }): string[] {
  return customType === OURS ? ((details as { wakeIds?: string[] } | undefined)?.wakeIds ?? []) : [];
}

export class Wakes {
  private ctx?: ExtensionContext;
  private timer?: NodeJS.Timeout;
  private readonly due = new Set<Source>();
  private readonly delivered = new Set<string>();
  private readonly onTheirWay = new Map<string, Source>();

  constructor(private readonly chat: Chat) {
    chat.pi.on("session_start", (_event, ctx) => {
      this.ctx = ctx;
      for (const entry of ctx.sessionManager.getEntries()) {
        for (const id of entry.type === "custom_message" ? idsOf(entry) : []) this.delivered.add(id);
      }
    });
    // The message's arrival in the transcript is the evidence of its delivery.
    chat.pi.on("message_end", ({ message }) => {
      for (const id of message.role === "custom" ? idsOf(message) : []) {
        this.delivered.add(id);
        this.onTheirWay.get(id)?.confirm(id);
        this.onTheirWay.delete(id);
      }
    });
    // What did not arrive in a whole run was dropped from pi's queue, as Esc does.
    chat.pi.on("agent_settled", () => {
      for (const source of this.onTheirWay.values()) this.poke(source);
      this.onTheirWay.clear();
    });
  }

  /** Says that a source may have something. */
  poke(source: Source): void {
    this.due.add(source);
    this.timer ??= setTimeout(() => void this.deliver(), RECHECK_MS).unref();
  }

  /** One wake, which is dropped if it has lost its point by the time that pi is idle. */
  offer(wake: Wake, confirm: () => void = () => {}, stillHolds: () => boolean = () => true): void {
    this.poke({ take: async () => (stillHolds() ? [wake] : []), confirm });
  }

  private isIdle(): boolean {
    return !this.chat.over.aborted && this.ctx?.isIdle() === true;
  }

  private async deliver(): Promise<void> {
    const sources = this.isIdle() ? [...this.due] : [];
    for (const source of sources) this.due.delete(source);
    const taken = await Promise.all(sources.map(async (source) => ({ source, wakes: await source.take() })));
    const fresh: Wake[] = [];
    for (const { source, wakes } of taken) {
      for (const wake of wakes.filter(({ wakeId }) => !this.onTheirWay.has(wakeId))) {
        if (!this.isIdle()) this.due.add(source);
        else if (this.delivered.has(wake.wakeId)) source.confirm(wake.wakeId);
        else {
          this.onTheirWay.set(wake.wakeId, source);
          fresh.push(wake);
        }
      }
    }
    if (fresh.length > 0) {
      const [content, wakeIds] = [fresh.map(({ text }) => text).join("\n\n"), fresh.map(({ wakeId }) => wakeId)];
      this.chat.pi.sendMessage(
        { customType: OURS, content, display: true, details: { wakeIds } },
        { triggerTurn: true, deliverAs: "followUp" },
      );
    }
    this.timer = undefined;
    for (const source of this.chat.over.aborted ? [] : this.due) this.poke(source);
  }
}
