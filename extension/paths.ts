// Finds the file that a path in a tool call names.
//
// Versions of pi differ in this: one drops a leading `@`, and another tries several spellings of a name. So no rule is
// repeated here. pi's own tool is run on file operations that change nothing, and they note which file it asks for.

import { lstatSync, readlinkSync, realpathSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { createEditTool, createReadTool, createWriteTool } from "@earendil-works/pi-coding-agent";

const MOST_LINKS = 40;
const CALL_ID = "pi-actors-path";

/** Returns the path with its links followed, including a link to a file that is not there yet. */
function followLinks(path: string, followed = 0): string {
  try {
    return realpathSync(path);
  } catch {
    const inFolder = join(followLinks(dirname(path), followed), basename(path));
    if (followed > MOST_LINKS) return inFolder;
    try {
      return followLinks(resolve(dirname(inFolder), readlinkSync(inFolder)), followed + 1);
    } catch {
      return inFolder;
    }
  }
}

/** Returns the file that pi's `write` tool would create or replace. */
async function fileToWrite(path: string, cwd: string): Promise<string> {
  let file: string | undefined;
  const operations = {
    mkdir: async (): Promise<void> => {},
    writeFile: async (absolutePath: string): Promise<void> => {
      file = absolutePath;
    },
  };
  await createWriteTool(cwd, { operations }).execute(CALL_ID, { path, content: "" });
  if (file === undefined) throw new Error(`pi's write tool named no file for ${path}`);
  return file;
}

/** Returns the file that pi's `read` or `edit` tool would open. If there is none, it is the first that the tool tries. */
async function fileToOpen(tool: "read" | "edit", path: string, cwd: string): Promise<string> {
  let firstTried: string | undefined;
  let found: string | undefined;
  const stop = async (): Promise<never> => {
    throw new Error("Only the file's name was wanted.");
  };
  // pi goes on to its next spelling only after ENOENT. Any other error ends the tool.
  const access = async (absolutePath: string): Promise<never> => {
    firstTried ??= absolutePath;
    try {
      lstatSync(absolutePath);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "ENOENT") throw error;
    }
    found = absolutePath;
    return stop();
  };
  const operations = { access, readFile: stop, writeFile: stop };
  try {
    if (tool === "read") {
      await createReadTool(cwd, { operations }).execute(CALL_ID, { path });
    } else {
      await createEditTool(cwd, { operations }).execute(CALL_ID, { path, edits: [{ oldText: "a", newText: "b" }] });
    }
  } catch (error) {
    if (firstTried === undefined) throw error;
  }
  const file = found ?? firstTried;
  if (file === undefined) throw new Error(`pi's ${tool} tool named no file for ${path}`);
  return file;
}

/** Returns the absolute path, with no link in it, that this tool of pi's takes its `path` argument to mean. */
export async function resolveToolPath(tool: string, path: string, cwd: string): Promise<string> {
  if (tool === "write") return followLinks(await fileToWrite(path, cwd));
  // `grep` finds its path as `edit` does. It is not run itself, since it may begin by downloading ripgrep.
  return followLinks(await fileToOpen(tool === "read" ? "read" : "edit", path, cwd));
}
