import { setImmediate as nextTurn } from 'node:timers/promises';
import { type Backend, type Batch, type Held, RUNS_KEPT, type StateDump } from './backend.ts';
import type { StoredObject } from './records.ts';
import { type Codec, holdsSecret } from './secrets/codec.ts';
import type { Keys } from './secrets/keys.ts';
import type { Commit } from './store.ts';

export function emptyDump(lineage: string, codec: Codec): StateDump {
  const { keyring } = codec;
  return { lineage, serial: 0, keyring, movedTo: null, outputs: codec.outputs({}), objects: [], runs: [] };
}

/** Moves a state and its backups to another key. The state goes last, so that after a crash all is done again. */
export async function reseal(backend: Backend, held: Held, from: Codec, to: Codec): Promise<void> {
  await held.rewriteBackups((dump) => (dump.keyring === from.keyring ? to.adopt(dump, from) : undefined));
  const dump = await backend.dump(RUNS_KEPT);
  if (dump) await held.replace(to.adopt(dump, from));
}

function merge(commits: readonly Commit[], codec: Codec): Batch {
  const written = new Map<string, StoredObject | undefined>();
  for (const { put = [], remove = [] } of commits) {
    for (const key of remove) written.set(key, undefined);
    for (const object of put) {
      written.delete(object.key);
      written.set(object.key, object);
    }
  }
  const outputs = commits.findLast((commit) => commit.outputs)?.outputs;
  return {
    put: [...written.values()].flatMap((object) => (object ? [codec.row(object)] : [])),
    remove: [...written].flatMap(([key, object]) => (object ? [] : [key])),
    outputs: outputs && codec.outputs(outputs),
    steps: commits.flatMap(({ journal }) => (journal ? [codec.step(journal)] : [])),
    result: commits.findLast((commit) => commit.result)?.result,
  };
}

export interface Writing {
  readonly backend: Backend;
  readonly held: Held;
  readonly keys: Keys;
  readonly command: string;
  /** Set if there is no state yet. */
  readonly newLineage?: string;
}

/** Writes one run. Commits that arrive together share one transaction, and so one flush to disk. */
export class Writer {
  private started = false;
  private waiting: Commit[] = [];
  /** Once a batch has failed, so do all after it: they build on it. */
  private last: Promise<void> = Promise.resolve();

  constructor(
    private readonly writing: Writing,
    private codec: Codec,
  ) {}

  commit(commit: Commit): Promise<void> {
    if (this.waiting.push(commit) === 1) this.last = this.last.then(() => this.flush());
    return this.last;
  }

  private async flush(): Promise<void> {
    await nextTurn();
    const { backend, held, keys, command, newLineage } = this.writing;
    const commits = this.waiting.splice(0);
    if (this.codec.keyring === null && commits.some(holdsSecret)) {
      const sealing = keys.create();
      // The value may have been written before it was called sensitive.
      await reseal(backend, held, this.codec, sealing);
      this.codec = sealing;
    }
    if (!this.started) {
      if (newLineage) await held.replace(emptyDump(newLineage, this.codec));
      else await backend.keepBackup();
      await held.startRun(this.codec.command(command));
      this.started = true;
    }
    await held.write(merge(commits, this.codec));
  }

  /** Failures went to those who committed. */
  async settled(): Promise<void> {
    await this.last.catch(() => undefined);
  }
}
