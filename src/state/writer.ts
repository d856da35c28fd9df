import { setImmediate as nextTurn } from 'node:timers/promises';
import {
  type Backend,
  type Batch,
  isUndoLog,
  type LockedBackend,
  RUNS_KEPT,
  type StateDump,
  UNDO_ROW,
} from './backend.ts';
import { EdgeLists } from './edge-lists.ts';
import { changeAsStep } from './history.ts';
import type { StoredObject } from './records.ts';
import { type Codec, holdsSecret } from './secrets/codec.ts';
import type { Keys } from './secrets/keys.ts';
import type { Commit } from './store.ts';

export function emptyDump(lineage: string, codec: Codec): StateDump {
  const { keyring } = codec;
  return { lineage, serial: 0, keyring, movedTo: null, outputs: codec.outputs({}), objects: [], runs: [] };
}

/**
 * Seals a state and its backups with another key. The state is rewritten last, so that after a crash it still has the
 * old key and the whole operation is repeated.
 */
export async function reseal(backend: Backend, locked: LockedBackend, from: Codec, to: Codec): Promise<void> {
  await locked.rewriteBackups((dump) => (dump.keyring === from.keyring ? to.reencode(dump, from) : undefined));
  const dump = await backend.dump(RUNS_KEPT);
  if (dump) await locked.replace(to.reencode(dump, from));
}

function merge(commits: readonly Commit[], codec: Codec, lists: EdgeLists): Batch {
  const written = new Map<string, StoredObject | undefined>();
  for (const { put = [], remove = [] } of commits) {
    for (const key of remove) written.set(key, undefined);
    for (const object of put) {
      written.delete(object.key);
      written.set(object.key, object);
    }
  }
  const outputs = commits.findLast((commit) => commit.outputs)?.outputs;
  const put = [...written.values()].flatMap((object) => object ?? []);
  const remove = [...written].flatMap(([key, object]) => (object ? [] : [key]));
  const rows = codec.rows(put, remove, lists);
  const log = commits.findLast((commit) => commit.undoLog !== undefined)?.undoLog;
  return {
    put: log ? [...rows.put, codec.undoLogRow(log.text)] : rows.put,
    remove: log === null ? [...rows.remove, UNDO_ROW] : rows.remove,
    outputs: outputs && codec.outputs(outputs),
    steps: commits
      .flatMap(({ journal, changes = [] }) => [...changes.map(changeAsStep), ...(journal ? [journal] : [])])
      .map((entry) => codec.step(entry)),
    result: commits.findLast((commit) => commit.result)?.result,
  };
}

export interface WriterOptions {
  readonly backend: Backend;
  readonly locked: LockedBackend;
  readonly keys: Keys;
  readonly command: string;
  /** Gives the `by` of the run. */
  runner(): Promise<string>;
  /** Set if there is no state yet. */
  readonly newLineage?: string;
}

/** Writes the commits of one run. Commits that arrive together share one transaction, and so one flush to disk. */
export class Writer {
  started = false;
  private waiting: Commit[] = [];
  /** The last batch queued. If one fails, all later ones fail too, because they build on it. */
  private last: Promise<void> = Promise.resolve();

  constructor(
    private readonly options: WriterOptions,
    private codec: Codec,
    private lists: EdgeLists,
  ) {}

  commit(commit: Commit): Promise<void> {
    if (this.waiting.push(commit) === 1) this.last = this.last.then(() => this.flush());
    return this.last;
  }

  private async flush(): Promise<void> {
    await nextTurn();
    const { backend, locked, keys, command, newLineage } = this.options;
    const commits = this.waiting.splice(0);
    if (this.codec.keyring === null && commits.some(holdsSecret)) {
      const sealing = keys.create();
      // Seal the existing records and backups too: they may hold the value from before it was marked sensitive.
      await reseal(backend, locked, this.codec, sealing);
      this.codec = sealing;
    }
    if (!this.started) {
      if (newLineage) await locked.replace(emptyDump(newLineage, this.codec));
      else await backend.keepBackup();
      if (this.lists.needsRepacking) await this.repack();
      await locked.startRun(this.codec.command(command), await this.options.runner());
      this.started = true;
    }
    await locked.write(merge(commits, this.codec, this.lists));
  }

  /** Moves the edges of every record into lists. */
  private async repack(): Promise<void> {
    const dump = await this.options.backend.dump(RUNS_KEPT);
    if (!dump) return;
    this.lists = new EdgeLists();
    const { put } = this.codec.rows(this.codec.decode(dump).snapshot.objects, [], this.lists);
    await this.options.locked.replace({ ...dump, objects: [...put, ...dump.objects.filter(isUndoLog)] });
  }

  /** Waits for the queued commits. It never throws, because `commit` has already reported any failure to its caller. */
  async settled(): Promise<void> {
    await this.last.catch(() => undefined);
  }
}
