import { UserError } from '../util/errors.ts';
import { equal } from '../util/json.ts';
import type { BackedStore } from './backed-store.ts';
import { RUNS_KEPT } from './backend.ts';
import { Codec } from './secrets/codec.ts';
import type { LockOptions } from './store.ts';
import { emptyDump } from './writer.ts';

/**
 * Moves a stack and its history to another store, and returns the number of records moved. The source keeps the
 * target's label, so that nobody mistakes it for the current state or an empty one. If this is interrupted, running it
 * again completes it.
 */
export async function migrate(source: BackedStore, target: BackedStore, options: LockOptions): Promise<number> {
  if (source.label === target.label)
    throw new UserError(`the state is already ${source.label}`, 'Name the place that it should move to.');
  if (!(await source.backend.read())) throw source.notFound();
  return source.withLock(options, (lockedSource) =>
    target.withLock(options, async (lockedTarget) => {
      const dump = await source.backend.dump(RUNS_KEPT);
      if (!dump) throw source.notFound();
      const { codec, snapshot } = source.decode(dump);
      const existing = await target.backend.read();
      const isCopy =
        existing?.lineage === dump.lineage && !existing.movedTo && equal(target.decode(existing).snapshot, snapshot);
      if (existing && !existing.movedTo && existing.objects.length > 0 && !isCopy) {
        throw new UserError(
          `the state ${target.label} already tracks other objects`,
          'Nothing was changed. Choose another target, or another stack with --to-stack.',
        );
      }
      const imported = target.importDump(dump, codec);
      // The target may have backups of this stack from before its secrets were sealed. Seal those too.
      if (imported.keyring !== null) {
        const sealing = target.keys.open(imported.keyring);
        await lockedTarget.rewriteBackups((old) =>
          old.keyring === null ? sealing.reencode(old, new Codec()) : undefined,
        );
      }
      await lockedTarget.replace(imported);
      await source.backend.keepBackup();
      await lockedSource.replace({
        ...emptyDump(dump.lineage, new Codec()),
        serial: dump.serial,
        movedTo: target.label,
      });
      return snapshot.objects.length;
    }),
  );
}
