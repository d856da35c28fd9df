import { UserError } from '../util/errors.ts';
import { equal } from '../util/json.ts';
import type { BackedStore } from './backed-store.ts';
import { RUNS_KEPT } from './backend.ts';
import { encodeRunner, withProject } from './history.ts';
import { Codec } from './secrets/codec.ts';
import { holderFor, type LockOptions } from './store.ts';
import { emptyDump } from './writer.ts';

/**
 * Moves a stack and its history to another store, and returns the number of records moved. The source keeps the
 * target's label, so that nobody mistakes it for the current state or an empty one. If this is interrupted, running it
 * again completes it. `renamed` gives the stack to another project.
 */
export async function migrate(
  source: BackedStore,
  target: BackedStore,
  options: LockOptions,
  renamed?: { readonly project?: string },
): Promise<number> {
  if (source.label === target.label)
    throw new UserError(`the state is already ${source.label}`, 'Name the place that it should move to.');
  if (!(await source.backend.read())) throw source.notFound();
  return source.withLock(options, (lockedSource) =>
    target.withLock(options, async (lockedTarget) => {
      const dump = await source.backend.dump(RUNS_KEPT);
      if (!dump) throw source.notFound();
      const { codec, snapshot } = source.decode(dump);
      await options.admit?.(snapshot);
      const existing = await target.backend.read();
      const isCopy =
        existing?.lineage === dump.lineage &&
        !existing.movedTo &&
        equal({ ...target.decode(existing).snapshot, home: null }, { ...snapshot, home: null });
      if (existing && !existing.movedTo && existing.objects.length > 0 && !isCopy) {
        throw new UserError(
          `the state ${target.label} already tracks other objects`,
          'Nothing was changed. Choose another target, or another stack with --to-stack.',
        );
      }
      const runs = dump.runs.map((run) => (renamed ? { ...run, by: withProject(run.by, renamed.project) } : run));
      const imported = target.importDump({ ...dump, runs }, codec);
      // The target may have backups of this stack from before its secrets were sealed. Seal those too.
      if (imported.keyring !== null) {
        const sealing = target.keys.open(imported.keyring);
        await lockedTarget.rewriteBackups((old) =>
          old.keyring === null ? sealing.reencode(old, new Codec()) : undefined,
        );
      }
      await lockedTarget.replace(imported);
      await source.backend.keepBackup();
      // Its home is what leads a project to a stack that is older than its name.
      const by = encodeRunner(holderFor(options.command).by, undefined, options.home);
      const now = new Date().toISOString();
      const run = {
        id: 1,
        command: options.command,
        by,
        started: now,
        ended: now,
        result: 'succeeded',
        steps: [],
      } as const;
      await lockedSource.replace({
        ...emptyDump(dump.lineage, new Codec()),
        serial: dump.serial,
        movedTo: target.label,
        runs: [run],
      });
      return snapshot.objects.length;
    }),
  );
}
