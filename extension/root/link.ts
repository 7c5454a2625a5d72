// One connection to `pi-actors serve`. docs/internals/serve-socket.md has the protocol.

import { connect, type Socket } from "node:net";

/** Mirrors `Call` in actors/adapters/serve.rs. */
export type Call =
  | ({ type: "hello" } & Record<string, unknown>)
  | { type: "tool"; name: string; arguments: unknown }
  | { type: "interrupt"; call: number; why: string }
  | { type: "overview" | "wakes" }
  | { type: "delivered"; wakeId: string };

interface Line {
  id?: number;
  result?: unknown;
  error?: { message: string };
}

export class Link {
  /** Whoever holds the link sets these. They change hands at a reload. */
  onChange: () => void = () => {};
  onClose: () => void = () => {};
  private readonly socket: Socket;
  private readonly waiting = new Map<number, (line: Line) => void>();
  private lastCall = 0;

  constructor(readonly path: string) {
    let [unread, cause] = ["", "it closed the connection"];
    this.socket = connect(path)
      .setEncoding("utf8")
      .on("data", (chunk: string) => {
        const lines = (unread + chunk).split("\n");
        unread = lines.pop() ?? "";
        for (const line of lines) this.hear(JSON.parse(line) as Line);
      })
      .on("error", ({ message }) => {
        cause = message;
      })
      .on("close", () => {
        for (const id of this.waiting.keys())
          this.hear({ id, error: { message: `pi-actors serve is gone: ${cause}` } });
        this.onClose();
      });
  }

  get isOpen(): boolean {
    return !this.socket.destroyed;
  }

  /** When `cutShort` is aborted, `serve` ends the call's wait, and gives its reason as the cause. */
  call<Result>(call: Call, cutShort?: AbortSignal): Promise<Result> {
    if (!this.isOpen) return Promise.reject(new Error("pi-actors serve is gone"));
    const id = ++this.lastCall;
    const interrupt = (): void => {
      this.call({ type: "interrupt", call: id, why: String(cutShort?.reason) }).catch(() => {});
    };
    return new Promise((resolve, reject) => {
      this.waiting.set(id, ({ result, error }) =>
        error ? reject(new Error(error.message)) : resolve(result as Result),
      );
      this.socket.write(`${JSON.stringify({ id, call })}\n`);
      if (cutShort?.aborted) interrupt();
      else cutShort?.addEventListener("abort", interrupt);
    });
  }

  /** `serve` ends the session's shell jobs, and then the connection. */
  close(): Promise<void> {
    this.onChange = this.onClose = () => {};
    return new Promise((resolve) => (this.isOpen ? this.socket.end().once("close", () => resolve()) : resolve()));
  }

  private hear(line: Line): void {
    if (line.id === undefined) this.onChange();
    else {
      this.waiting.get(line.id)?.(line);
      this.waiting.delete(line.id);
    }
  }
}
