// The tools for background shell jobs, their widget and `/shell-jobs-sessions`.

import { type Chat, drawWidget, pick, said } from "./chat.ts";
import type { Served, ShellJob } from "./served.ts";

const TOOLS = ["exec_command", "write_stdin", "list_sessions", "kill_session", "set_on_exit"];

function line({ session_id, exit_code, on_exit, cmd }: ShellJob): string {
  const state = typeof exit_code === "number" ? `exited ${exit_code}` : "running";
  return `shell ${session_id} ${state}${on_exit === "wake" ? ", will wake" : ""}: ${cmd}`;
}

export function offerShell(chat: Chat, served: Served): void {
  const waits = new Set<AbortController>();
  let isSteered = false;
  chat.pi.on("input", ({ streamingBehavior }) => {
    isSteered ||= streamingBehavior === "steer";
    for (const wait of streamingBehavior === "steer" ? waits : []) wait.abort("steered");
  });
  chat.pi.on("message_start", ({ message }) => {
    if (message.role === "user") isSteered = false;
  });

  for (const name of TOOLS) {
    chat.tool(name, async (_call, parameters, signal, _update, ctx) => {
      const wait = new AbortController();
      const interrupt = (): void => wait.abort("interrupted");
      signal?.throwIfAborted();
      signal?.addEventListener("abort", interrupt);
      waits.add(wait);
      if (isSteered && ctx.hasPendingMessages()) wait.abort("steered");
      try {
        const result = await served.use<{ output?: string; session_id?: number }>(ctx, name, parameters, wait.signal);
        const { output, ...facts } = result;
        served.sawShellJob(facts.session_id);
        return said([JSON.stringify(facts), output].filter(Boolean).join("\n"), result);
      } finally {
        waits.delete(wait);
        signal?.removeEventListener("abort", interrupt);
      }
    });
  }

  served.viewers.push((ctx, { shells }) => drawWidget(ctx, "shells", shells.map(line)));

  chat.command("shell-jobs-sessions", "Pick a shell job to kill, or to arm or disarm its wake", async (_words, ctx) => {
    for (;;) {
      const { shells } = await served.overview(ctx);
      if (shells.length === 0) return ctx.ui.notify("This session has no shell job.");
      const job = await pick(
        ctx,
        "Shell jobs",
        shells.map((one): [string, ShellJob] => [line(one), one]),
      );
      if (!job) return;
      const { session_id } = job;
      const [label, on_exit] = job.on_exit === "wake" ? ["Do not wake pi", "none"] : ["Wake pi", "wake"];
      const choices: [string, [string, object]][] = [
        [`${label} at its exit`, ["set_on_exit", { session_id, on_exit }]],
        [typeof job.exit_code === "number" ? "Forget it" : "Kill it", ["kill_session", { session_id }]],
      ];
      const wanted = await pick(ctx, line(job), choices, [job.log_path]);
      if (wanted) await served.use(ctx, ...wanted);
    }
  });
}
