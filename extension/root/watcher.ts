// The `watcher` tool, its widget and `/watcher`.

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { type Chat, drawWidget, pick, said } from "./chat.ts";
import { print } from "./program.ts";
import type { Served, Watch } from "./served.ts";

const USAGE =
  "use /watcher, /watcher ack EPISODE [RESPONSE [UNTIL]], /watcher cancel [ID] [REASON] or /watcher jev [consent on|off]";

function line({ watchId, state, health, control, episodes, lastLine, target, judgements = [] }: Watch): string {
  const flags = [health, control].filter((flag) => flag !== "ok" && flag !== "active");
  const open = episodes.filter(({ kind }) => kind !== state).map(({ kind }) => kind);
  const hints = judgements.map((judgement) => `shadow: ${judgement}`);
  return `watch ${watchId} ${[state, ...flags, ...open, ...hints].join(", ")}: ${lastLine ?? target}`;
}

export function offerWatcher(chat: Chat, served: Served): void {
  const act = (ctx: ExtensionContext, parameters: object): Promise<{ watchId: string }> =>
    served.use(ctx, "watcher", parameters);

  async function panel(ctx: ExtensionContext): Promise<void> {
    for (;;) {
      const { watches } = await served.overview(ctx);
      if (watches.length === 0) return ctx.ui.notify("This session has no open watch.");
      const watch = await pick(
        ctx,
        "Watches",
        watches.map((one): [string, Watch] => [line(one), one]),
      );
      if (!watch) return;
      const which = { id: watch.key, expectedControlRevision: watch.controlRevision };
      const choices: [string, object][] = [
        ...watch.episodes.map(({ episodeId, kind }): [string, object] => [
          `Resolve ${kind} (${episodeId})`,
          { action: "ack", episodeId, response: "resolved" },
        ]),
        ["Look now", { action: "check", id: watch.key }],
        watch.control === "paused"
          ? ["Resume", { action: "resume", ...which }]
          : ["Pause", { action: "pause", ...which }],
        ["Cancel the watch", { action: "close", ...which }],
      ];
      const wanted = await pick(ctx, line(watch), choices, [watch.target]);
      if (wanted) await act(ctx, wanted);
    }
  }

  /** Closes the watch that the first word names, or else every watch. The other words are the reason. */
  async function cancel(ctx: ExtensionContext, words: string[]): Promise<void> {
    const [first = "all", ...rest] = words;
    const open = (await served.overview(ctx)).watches;
    const list = { action: "list", includeClosed: true };
    const all = open.length > 0 ? (await served.use<{ watches: Watch[] }>(ctx, "watcher", list)).watches : [];
    // The start of an id names a watch too, unless it could be a short word that begins a reason.
    const mayBeAStart = first.length > 2 || rest.length === 0;
    const isNamed = (name: string): boolean => name === first || (mayBeAStart && name.startsWith(first));
    const namesOne = first !== "all" && all.some(({ watchId, key }) => isNamed(watchId) || key === first);
    const ids = namesOne ? [first] : open.map(({ key }) => key);
    const reason = (namesOne || first === "all" ? rest : words).join(" ");
    const closed = await Promise.all(ids.map(async (id) => (await act(ctx, { action: "close", id, reason })).watchId));
    ctx.ui.notify(`Cancelled: ${closed.join(", ") || "none"}.`);
  }

  /** Each judgement in shadow mode is one toast for as long as it holds, and never a message. */
  const toasted = new Map<string, string[]>();
  served.viewers.push((ctx, { watches }) => {
    for (const { watchId, key, judgements = [] } of watches) {
      for (const judgement of judgements.filter((one) => !toasted.get(key)?.includes(one))) {
        ctx.ui.notify(`Watch ${watchId}, in shadow mode: ${judgement}.`, "warning");
      }
      toasted.set(key, judgements);
    }
  });

  chat.tool("watcher", async (_call, parameters, _signal, _update, ctx) => {
    const result = await act(ctx, parameters as object);
    return said(JSON.stringify(result), result);
  });

  served.viewers.push((ctx, { watches }) => drawWidget(ctx, "watches", watches.map(line)));

  chat.command(
    "watcher",
    "This session's watches: the panel, ack, cancel, jev",
    async ([action, first, ...rest], ctx) => {
      if (action === undefined) return panel(ctx);
      if (action === "ack" && first) {
        const [response = "resolved", until] = rest;
        const { watchId } = await act(ctx, { action, episodeId: first, response, until });
        return ctx.ui.notify(`Watch ${watchId}: ${response}.`);
      }
      if (action === "cancel") return cancel(ctx, first === undefined ? [] : [first, ...rest]);
      if (action !== "jev" || (first ?? "consent") !== "consent") throw new Error(USAGE);
      return ctx.ui.notify(await print(ctx.cwd, { words: ["watch", "consent", "--", ...rest] }));
    },
    ["ack", "cancel", "jev"],
  );
}
