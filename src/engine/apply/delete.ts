import type { Commit } from '../../state/store.ts';
import { isDefinite, UserError } from '../../util/errors.ts';
import { extrasOf, gainedSince } from '../plan/extras.ts';
import type { Removal } from '../plan/removals.ts';
import { track } from '../providers/hosts.ts';
import { orphanedBy, retire } from '../records/transitions.ts';
import type { StepRunner } from './step-runner.ts';

/** Ends a delete whose object is gone. Its name may already be another object's. */
class AlreadyGone extends Error {}

/** Throws unless the object is still ours, and would take nothing along that the plan did not list. */
async function checkStillDeletable(runner: StepRunner): Promise<void> {
  const { run, kind, record } = runner;
  const presence = await runner.observeIfStillOurs();
  if (presence.state === 'absent') throw new AlreadyGone();
  if (presence.state !== 'present' || record.copyOf) return;
  const { lineage } = run.session.snapshot;
  const host = await run.session.hosts.context(record.connection, false);
  const remedy = 'It was not deleted. Apply again to see a new plan.';
  if (run.approved.blank.has(record.key) && !(await kind.read.isBlank?.(host, track(record, lineage))))
    throw new UserError('it was blank when the plan was made, and may now hold data', remedy);
  const extras = await extrasOf(host, kind, record, presence.observation, lineage);
  const known = run.approved.extras.get(record.key)?.map(({ what }) => what);
  const added = gainedSince(known, extras);
  if (added.length === 0) return;
  throw new UserError(`since the plan was made it has gained ${added.join(', ')}, which would go with it`, remedy);
}

/** The plan has kept nothing for an expired object. If that could not be deleted, it must not lose its pool or base. */
function refuseIfStillNeeded({ run, record }: StepRunner): void {
  const left = run.approved.expiring?.flatMap((key) => run.records.get(key) ?? []);
  const user = left?.find(({ kept }) => kept?.needs.includes(record.key));
  if (!user) return;
  const message = `it is in use by ${user.address}, which has expired but is still in the trash`;
  throw new UserError(message, 'Remove what stops that delete, and apply again.');
}

async function deleteObject(runner: StepRunner): Promise<void> {
  await checkStillDeletable(runner);
  refuseIfStillNeeded(runner);
  runner.stage({ deleting: true });
  await runner.perform(
    'delete',
    () => ({}),
    (context) => runner.kind.write.delete(context),
    // A step such as a shutdown can take minutes, so the check is made again before each later one.
    () => (runner.hasFinishedStep ? checkStillDeletable(runner) : undefined),
  );
}

/** Deletes the object and drops its record. For `forget`, only drops the record. */
export async function remove(
  runner: StepRunner,
  { action, spares = [] }: Pick<Removal, 'action' | 'spares'>,
): Promise<void> {
  const { run } = runner;
  const { key, deleting } = runner.record;
  const commit = ({ put = [], remove }: Commit) =>
    run.commit({ put: put.filter((record) => !spares.includes(record.key)), remove });
  if (action === 'forget') return commit({ put: orphanedBy(runner.record, run.records), remove: [key] });
  await deleteObject(runner).catch(async (error) => {
    if (error instanceof AlreadyGone) return;
    // The host refused the first step, so the delete has not begun.
    if (!deleting && !runner.hasFinishedStep && isDefinite(error) && !run.broken && run.records.get(key)?.deleting)
      await runner.save({ deleting: undefined });
    throw error;
  });
  await commit(retire({ ...runner.record, deleting: true }, run.records, Date.now()));
}
