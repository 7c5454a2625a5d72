// Queues from the chat: handing a plan over, `/queue`, and the tools of `/task manage`.

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { type Batches, unlessAborted } from "./batches.ts";
import { type Chat, OURS, said } from "./chat.ts";
import { ask, type Invocation, print, run } from "./program.ts";

/** The tools that start a batch in the background, each with what the user is asked first. */
const STARTING_TOOLS = {
  queue_start: "Run this plan in the background?",
  goal_start: "Work towards this goal in the background?",
};
const MANAGER_TOOLS = ["queue_overview", "queue_item", "queue_control"];
const CONTROLS = [
  "pause",
  "stop",
  "start",
  "retry",
  "recheck",
  "rerun",
  "unpark",
  "next",
  "add",
  "amend",
  "parallel",
  "sync",
];
const TO_ONE_JOB = ["answer", "steer", "cancel", "undo", "revise"];
/** These set no batch going, and what they print is their result. */
const PRINTING = ["undo", "apply", "diff", "results", "publish", "export", "import"];
const LONGEST_RESULT = 30_000;
const ACTIONS = [...new Set([...CONTROLS, ...TO_ONE_JOB, ...PRINTING, "accept", "reject"])];
/** The option that an action takes after its operands. Its value is the rest of the line. */
const OPTIONS: Record<string, RegExp> = {
  steer: /^()(--all)[=\s]+(.*)$/s,
  reject: /^(.*?)\s*(--why)[=\s]+(.*)$/s,
  retry: /^()(--kind)[=\s]+(.*)$/s,
  publish: /^()(--title)[=\s]+(.*)$/s,
};
const BATCH_FLAG = /(?:^|\s)--batch[=\s]+(\S+)/;

function subject(ctx: ExtensionContext, batch?: string): Promise<string> {
  return ask(ctx.cwd, { type: "subject", batch });
}

export function offerQueue(chat: Chat, batches: Batches): void {
  /** Gives the batch a supervisor if the control needs one, and follows it again. */
  async function control(ctx: ExtensionContext, batch: string, action: string, how: Invocation): Promise<string> {
    if (PRINTING.includes(action)) {
      const text = (await print(ctx.cwd, how)) || "There is nothing to show.";
      return text.length > LONGEST_RESULT
        ? `${text.slice(0, LONGEST_RESULT)}\n… \`pi-actors ${action}\` has the rest.`
        : text;
    }
    const { delivery, warning } = await run<{ delivery: string; warning?: string }>(ctx.cwd, how);
    if (action === "pause" || action === "stop") return `Batch ${batch}: ${action} is ${delivery}.`;
    if (delivery === "stored") await batches.start(ctx, { words: ["resume", "--detach", `--batch=${batch}`] });
    else chat.note(ctx, { batch, following: true });
    batches.inBackground(ctx, batch);
    return `Batch ${batch}: ${action} is applied.${warning ? ` But ${warning}` : ""}`;
  }

  /** Shows the user what a tool call would run. A file that changes meanwhile is not what they agreed to. */
  async function confirmed(
    ctx: ExtensionContext,
    title: string,
    prepare: () => Promise<Invocation>,
    signal?: AbortSignal,
  ): Promise<Invocation | undefined> {
    const invocation = await prepare();
    if (!invocation.confirm) return invocation;
    if (!(await ctx.ui.confirm(title, invocation.confirm, { signal }))) return undefined;
    if ((await prepare()).confirm !== invocation.confirm) {
      throw new Error("The plan changed while the user was asked, so nothing was started.");
    }
    return invocation;
  }

  function manage(on: boolean): void {
    const others = chat.pi.getActiveTools().filter((name) => !MANAGER_TOOLS.includes(name));
    chat.pi.setActiveTools(on ? [...others, ...MANAGER_TOOLS] : others);
  }

  for (const [tool, question] of Object.entries(STARTING_TOOLS)) {
    chat.tool(tool, async (_call, parameters, signal, _update, ctx) => {
      const prepare = (): Promise<Invocation> => batches.prepare(ctx, tool, parameters);
      const invocation = await confirmed(ctx, question, prepare, signal);
      if (!invocation) return said(chat.texts.declined);
      // A baseline can take minutes, and Esc should not have to wait for it.
      const started = batches.start(ctx, invocation).then((batchId) => {
        batches.inBackground(ctx, batchId);
        return said(`Batch ${batchId} has started. ${chat.texts.handedOver}`, { batchId });
      });
      return (await unlessAborted(started, signal)) ?? said(chat.texts.handedOver);
    });
  }

  chat.tool("queue_overview", async (_call, parameters, _signal, _update, ctx) =>
    said(await ask(ctx.cwd, { type: "overview", batch: (parameters as { batch?: string }).batch })),
  );

  chat.tool("queue_item", async (_call, parameters, _signal, _update, ctx) => {
    const { id, attempt, batch } = parameters as { id: string; attempt?: number; batch?: string };
    const flags = [`--batch=${await subject(ctx, batch)}`, ...(attempt ? [`--attempt=${attempt}`] : [])];
    return said(await print(ctx.cwd, { words: ["show", ...flags, "--", id] }));
  });

  chat.tool("queue_control", async (_call, parameters, signal, _update, ctx) => {
    const asked = parameters as { action: string; batch?: string };
    const batch = asked.action === "import" ? "" : await subject(ctx, asked.batch);
    const prepare = (): Promise<Invocation> => batches.prepare(ctx, "queue_control", { ...asked, batch });
    const invocation = await confirmed(ctx, `Go ahead with ${asked.action}?`, prepare, signal);
    return said(invocation ? await control(ctx, batch, asked.action, invocation) : chat.texts.declined);
  });

  chat.command(
    "queue",
    "Show or control a batch: /queue [CONTROL …] [--batch ID]",
    async (_words, ctx, line) => {
      const [, action = "", rest = ""] = /^(\S*)\s*(.*)$/s.exec(line.replace(BATCH_FLAG, "").trim()) ?? [];
      const batch = action === "import" ? "" : await subject(ctx, BATCH_FLAG.exec(line)?.[1]);
      if (action === "" || action === "status") return ctx.ui.notify(await ask(ctx.cwd, { type: "overview", batch }));
      if (!ACTIONS.includes(action)) {
        throw new Error(`/queue takes ${["status", ...ACTIONS].join(", ")}`);
      }
      // A file's name and what is said to a job may hold spaces.
      const toOneJob = TO_ONE_JOB.includes(action);
      const [, before = rest, name, value] = (OPTIONS[action] ?? /^(.*)$/s).exec(rest) ?? [];
      const operands = ["add", "amend", "export", "import"].includes(action)
        ? [before]
        : before.split(toOneJob ? /\s+(.*)/s : /\s+/);
      const words = [
        ...(CONTROLS.includes(action) ? ["queue"] : []),
        action,
        ...(action === "import" ? [] : [`--batch=${batch}`]),
        ...(name ? [`${name}=${value}`] : []),
        "--",
        ...operands.filter(Boolean),
      ];
      ctx.ui.notify(await control(ctx, batch, action, { words }));
    },
    ["status", ...ACTIONS],
  );

  chat.command(
    "task",
    "manage: make this chat the queue's manager; off: end that",
    ([word], ctx) => {
      if (word !== "manage" && word !== "off") throw new Error("use /task manage, or /task off");
      manage(word === "manage");
      chat.note(ctx, { managing: word === "manage" });
      if (word === "off") ctx.ui.notify("This chat no longer manages the queue.");
      else chat.pi.sendMessage({ customType: OURS, content: chat.texts.manage, display: true }, { triggerTurn: false });
    },
    ["manage", "off"],
  );

  chat.pi.on("session_start", (_event, ctx) => {
    if (chat.notes(ctx).findLast(({ managing }) => managing !== undefined)?.managing) manage(true);
  });
}
