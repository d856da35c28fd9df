/** Moves an object to the trash. */
import type { Kept, StoredObject } from '../../../state/records.ts';
import { isDefinite } from '../../../util/errors.ts';
import { extrasOf } from '../../plan/extras.ts';
import type { Keep } from '../../plan/removals.ts';
import { withObservation } from '../../records/reconcile-records.ts';
import { observationOf } from '../../records/refresh.ts';
import { retire } from '../../records/transitions.ts';
import type { StepRunner } from '../step-runner.ts';

/** The record of an object whose keep has begun. It leaves its address at once. */
function intoTrash(record: StoredObject, { ms, needs, bytes, vacate }: Keep): StoredObject & { kept: Kept } {
  const { id, seen, attributes } = record;
  const since = Date.now();
  const kept = record.kept ?? { since, until: since + ms, needs, bytes, was: { id, seen, attributes } };
  return {
    ...record,
    ...{ deposed: undefined, withdrawn: undefined, formerOwner: undefined },
    kept: { ...kept, unfinished: true, vacated: kept.vacated || vacate || undefined },
  };
}

/** From here on it depends only on what it needs, and on nothing that it has let go of. */
async function finish(runner: StepRunner, kept: Kept): Promise<void> {
  const { run, kind } = runner;
  const { hosts, snapshot } = run.session;
  const seen = observationOf(await runner.observe());
  if (seen) runner.stage(withObservation(runner.record, seen));
  const host = await hosts.context(runner.record.connection, false);
  const extras = seen ? await extrasOf(host, kind, runner.record, seen, snapshot.lineage) : [];
  const { unfinished } = runner.record;
  await runner.save({
    kept: { ...kept, unfinished: undefined, extras: extras.map(({ what }) => what) },
    edges: run.records.edgesTo(kept.needs),
    // It is off, so it owes no restart.
    unfinished: unfinished && { ...unfinished, restart: undefined },
    ...{ taint: undefined, intent: undefined, startedWith: undefined },
  });
}

export async function keepInTrash(runner: StepRunner, keep: Keep): Promise<void> {
  const { run, record } = runner;
  const presence = await runner.observeIfStillOurs();
  if (presence.state === 'absent') {
    run.session.hosts.environment.notice(`${record.address} has gone from its host, so it is not in the trash.`);
    return run.commit(retire(record, run.records, Date.now()));
  }

  // Its parts go in the same commit, so that no kill leaves them for another machine to take.
  const parts = [...(keep.parts?.keys() ?? [])]
    .flatMap((key) => run.records.get(key) ?? [])
    .filter(({ kept }) => !kept);
  const keptParts = parts.map((part) => intoTrash(part, keep.parts?.get(part.key) as Keep));
  const begun = intoTrash(record, keep);
  await runner.save(begun, { put: keptParts });
  const { until, vacated: vacate = false } = begun.kept;
  try {
    await runner.perform(
      'delete',
      () => ({ id: observationOf(presence)?.id ?? record.id ?? '', spec: record.spec, until, vacate }),
      (context) => runner.kind.trash?.keep?.(context),
    );
  } catch (error) {
    // The host refused the first step, so nothing has begun.
    const didNothing = !runner.hasFinishedStep && isDefinite(error) && !run.broken && !run.signal.aborted;
    if (didNothing) await run.commit({ put: [{ ...record, notes: runner.record.notes }, ...parts] });
    throw error;
  }
  await finish(runner, begun.kept);
}
