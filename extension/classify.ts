/** Lends pi's classifier registry to the watcher: it lists the usable models, is told what to ask, and reports. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function (pi: ExtensionAPI): void {
  pi.registerCommand("pi-actors-classify", {
    handler: async (_arguments, ctx) => {
      const say = (word: unknown) => ctx.ui.input("pi-actors", JSON.stringify({ ask: "classifier", word }));
      const models = await ctx.modelRegistry.getAvailableOfType("classifier");
      const names = models.map((model) => `${model.provider}/${model.id}`);
      const reply = await say(names);
      if (reply === undefined) return;
      const { model, state, questions } = JSON.parse(JSON.parse(reply).text);
      const chosen = models[names.indexOf(model)];
      if (chosen) await say(await ctx.modelRegistry.classify(chosen, { state, questions }));
    },
  });
}
