// pi keeps all of a long output in a temporary file, and has no setting that bounds it. This does.

import type { WriteStream } from "node:fs";
import { basename } from "node:path";

const CUT = "\n[The rest of this output was not kept, since it passed a quarter of limits.logSize.]\n";
const STATE = Symbol.for("pi-actors.spill");

interface Spill {
  path: string;
  bytes: number;
}

/** It belongs to the process, since pi loads this file again for each job that it is given. */
interface State {
  limit: number;
  /** The oldest first. */
  spills: Spill[];
}

/** Each file stops at a quarter of `limit` bytes, and the oldest are removed while all together pass it. */
export function boundSpilledOutput(limit: number): void {
  const holder = globalThis as { [STATE]?: State };
  if (holder[STATE]) {
    Object.assign(holder[STATE], { limit, spills: [] });
    return;
  }
  const state: State = { limit, spills: [] };
  holder[STATE] = state;
  const fs = process.getBuiltinModule("node:fs");
  const create = fs.createWriteStream;
  fs.createWriteStream = (path, options) => {
    const stream = create(path, options);
    if (typeof path === "string" && /^pi-(bash|output)-/.test(basename(path))) {
      while (state.spills.reduce((all, { bytes }) => all + bytes, 0) > state.limit * 0.75) {
        fs.rmSync(state.spills.shift()?.path ?? "", { force: true });
      }
      const spill = { path, bytes: 0 };
      state.spills.push(spill);
      stopAt(state.limit / 4, stream, spill);
    }
    return stream;
  };
  process.getBuiltinModule("node:module").syncBuiltinESMExports();
}

function stopAt(most: number, stream: WriteStream, spill: Spill): void {
  const write = stream.write.bind(stream) as (...parts: unknown[]) => boolean;
  let isCut = false;
  stream.write = (chunk: string | Uint8Array, ...rest: unknown[]): boolean => {
    const size = Buffer.byteLength(chunk);
    if (isCut) return write("", ...rest);
    isCut = spill.bytes + size > most;
    if (!isCut) spill.bytes += size;
    return write(isCut ? CUT : chunk, ...rest);
  };
}
