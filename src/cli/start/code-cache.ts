import { lstatSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import type { Script } from 'node:vm';
import { crc32 } from 'node:zlib';

const CHECKSUM_BYTES = 4;

interface Loaded {
  readonly path: string;
  readonly sourceChecksum: number;
  readonly script: Script;
}

/** V8 checks neither that the code is whole nor that it is this source's, and crashes if it is not. */
function readCode(path: string, sourceChecksum: number): Buffer | undefined {
  try {
    const file = readFileSync(path);
    const code = file.subarray(CHECKSUM_BYTES);
    return file.readUInt32BE() === crc32(code, sourceChecksum) ? code : undefined;
  } catch {
    return undefined;
  }
}

function writeCode({ path, sourceChecksum, script }: Loaded): void {
  const code = script.createCachedData();
  const checksum = Buffer.alloc(CHECKSUM_BYTES);
  checksum.writeUInt32BE(crc32(code, sourceChecksum));
  const draft = `${path}.${process.pid}`;
  try {
    writeFileSync(draft, Buffer.concat([checksum, code]), { mode: 0o600 });
    renameSync(draft, path);
  } finally {
    rmSync(draft, { force: true });
  }
}

/** Compiled code, and no data. Whatever goes wrong with it costs only time. */
export class CodeCache {
  private readonly loaded: Loaded[] = [];
  private incomplete = false;

  private constructor(private readonly directory: string) {}

  /** Not beside the images, which jobs may share: whoever can write here can run code as this user. */
  static open(): CodeCache | undefined {
    const user = process.geteuid?.();
    if (user === undefined || process.env.NODE_DISABLE_COMPILE_CACHE) return undefined;
    const directory = join(tmpdir(), `vmctl-code-${user}`);
    try {
      if (!lstatSync(directory, { throwIfNoEntry: false })) mkdirSync(directory, { mode: 0o700 });
      const facts = lstatSync(directory);
      const isPrivate = facts.isDirectory() && facts.uid === user && (facts.mode & 0o077) === 0;
      return isPrivate ? new CodeCache(directory) : undefined;
    } catch {
      return undefined;
    }
  }

  script(name: string, source: Buffer, compile: (code: Buffer | undefined) => Script): Script {
    const path = join(this.directory, `${process.version}-${process.arch}-${basename(name)}`);
    const sourceChecksum = crc32(source);
    const code = readCode(path, sourceChecksum);
    const script = compile(code);
    if (!code || script.cachedDataRejected) this.incomplete = true;
    this.loaded.push({ path, sourceChecksum, script });
    return script;
  }

  /** A run that needed a new chunk has also called new functions in the others, so all are written. */
  save(): void {
    try {
      if (this.incomplete) this.loaded.forEach(writeCode);
    } catch {
      // The next run compiles again.
    }
  }
}
