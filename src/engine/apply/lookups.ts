import { hasUnknown } from '../../model/value.ts';
import { isCurrent } from '../../state/records.ts';
import type { Desired } from '../desired/desired.ts';
import { atDeclaration, incarnationOf, lookUp } from '../desired/lookup.ts';
import type { ResourceValues } from '../desired/resource-values.ts';
import type { Plan } from '../plan/plan.ts';
import { choicesOf, isInUse, isPin } from '../records/lookup-pins.ts';
import type { Run } from './run.ts';

export interface FinishContext {
  readonly run: Run;
  readonly values: Map<string, ResourceValues>;
  /** The addresses whose planned work has not succeeded. */
  readonly unfinished: ReadonlySet<string>;
  describeAgain(address: string): Desired;
}

/**
 * Makes the deferred lookups among `addresses` whose dependencies have finished, and puts their results in `values`.
 */
export async function finishLookups(addresses: Iterable<string>, context: FinishContext): Promise<void> {
  const { run, values, unfinished, describeAgain } = context;
  for (const address of addresses) {
    const deferred = values.get(address);
    // One that awaits itself is on a host that the run leaves out.
    if (!deferred?.awaits || deferred.awaits.some((other) => other === address || unfinished.has(other))) continue;
    await finishLookups(deferred.awaits, context);
    const desired = describeAgain(address);
    if (hasUnknown(desired.spec)) continue;
    const host = await run.session.hosts.context(desired.connection, false);
    const found = await lookUp(desired, host, run.records, deferred).catch((error: unknown) =>
      Promise.reject(atDeclaration(error, desired)),
    );
    // Its users run side by side, and must all get the first result.
    if (values.get(address) !== deferred) continue;
    values.set(address, { ...found, incarnation: incarnationOf(desired, found, run.records) });
    if (found.pin) await run.commit({ put: [found.pin] });
  }
}

/** The keys of the pins whose lookups have left the manifest. One stays while its object is in use, for a revert. */
export function unusedPins({ records }: Run, { values: declared, destroy }: Plan): string[] {
  const all = records.all();
  // A destroy does not read the manifest. If it leaves anything, the lookups are still wanted.
  if (destroy && all.some((record) => isCurrent(record) || record.kept)) return [];
  return all
    .filter((pin) => isPin(pin) && !declared.has(pin.address) && !choicesOf(pin).some((one) => isInUse(one, all)))
    .map(({ key }) => key);
}
