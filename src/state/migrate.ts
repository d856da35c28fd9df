import { UserError } from '../util/errors.ts';
import { equal } from '../util/json.ts';
import type { BackedStore } from './backed-store.ts';
import { RUNS_KEPT } from './backend.ts';
import { Codec } from './secrets/codec.ts';
import type { LockOptions } from './store.ts';
import { emptyDump } from './writer.ts';

/**
 * Moves a stack with its history, and gives the number of its records. The source is left pointing at the target, so
 * that nobody takes it for current, or for empty. After a crash, doing it again finishes it.
 */
export async function migrate(source: BackedStore, target: BackedStore, options: LockOptions): Promise<number> {
  if (source.label === target.label)
    throw new UserError(`the state is already ${source.label}`, 'Name the place that it should move to.');
  if (!(await source.backend.read())) throw source.missing();
  return source.holding(options, (leaving) =>
    target.holding(options, async (arriving) => {
      const dump = await source.backend.dump(RUNS_KEPT);
      if (!dump) throw source.missing();
      const { codec, snapshot } = source.open(dump);
      const there = await target.backend.read();
      const isCopy = there?.lineage === dump.lineage && !there.movedTo && equal(target.open(there).snapshot, snapshot);
      if (there && !there.movedTo && there.objects.length > 0 && !isCopy) {
        throw new UserError(
          `the state ${target.label} already tracks other objects`,
          'Nothing was changed. Choose another target, or another stack with --to-stack.',
        );
      }
      const arrived = target.takeIn(dump, codec);
      // It may have been here before, when its secrets were not yet sealed.
      if (arrived.keyring !== null) {
        const sealing = target.keys.open(arrived.keyring);
        await arriving.rewriteBackups((old) => (old.keyring === null ? sealing.adopt(old, new Codec()) : undefined));
      }
      await arriving.replace(arrived);
      await source.backend.keepBackup();
      await leaving.replace({ ...emptyDump(dump.lineage, new Codec()), serial: dump.serial, movedTo: target.label });
      return snapshot.objects.length;
    }),
  );
}
