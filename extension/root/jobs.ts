// The tools that run a batch and wait for it, and the commands around them.

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Batches } from "./batches.ts";
import { type Chat, pick, said } from "./chat.ts";
import { ask } from "./program.ts";

/** Mirrors `Page` in actors/api/root/page.rs. */
type Page =
  | { kind: "menu"; title: string; lines: string[]; choices: [string, string[]][] }
  | { kind: "form"; title: string; text: string; words: string[] }
  | { kind: "draft" | "notice"; text: string };

/** The words of the page that the user asks for next, if any. */
async function show(ctx: ExtensionContext, page: Page): Promise<string[] | undefined> {
  if (page.kind === "menu") {
    return pick(ctx, page.title, page.choices.length > 0 ? page.choices : [["Back", undefined]], page.lines);
  }
  if (page.kind === "form") {
    const text = await ctx.ui.editor(page.title, page.text);
    return text === undefined ? [] : [...page.words, text];
  }
  if (page.kind === "notice") ctx.ui.notify(page.text);
  else ctx.ui.setEditorText(page.text);
  return undefined;
}

export function offerJobs(chat: Chat, batches: Batches): void {
  for (const name of ["job", "jobs", "jobs_plan"]) {
    chat.tool(name, async (_call, parameters, signal, update, ctx) => {
      const invocation = await batches.prepare(ctx, name, parameters);
      return batches.await(ctx, invocation, signal, (progress) => update?.(said(progress)));
    });
  }

  chat.command("jobs-start", "Put guidance for a fan-out in the editor", (_words, ctx, task) =>
    ctx.ui.setEditorText(chat.texts.start + task),
  );

  chat.command("jobs-ui", "Browse batches, jobs and attempts, and prepare reruns", async (first, ctx) => {
    const trail = [first];
    for (let words = trail.at(-1); words; words = trail.at(-1)) {
      const page = await ask<Page>(ctx.cwd, { type: "browse", words });
      const next = await show(ctx, page);
      if (page.kind === "draft") return;
      if (next) trail.push(next);
      else trail.pop();
    }
  });

  chat.command("jobs-settings", "Edit the guidance on jobs, and what workers load", async (first, ctx) => {
    for (let words: string[] | undefined = first; words; ) {
      const page: Page = await ask(ctx.cwd, { type: "preferences", words });
      await chat.reread(ctx.cwd);
      words = await show(ctx, page);
    }
  });
}
