import { hasUnknown } from '../../model/value.ts';
import type { Desired } from '../desired/desired.ts';
import { atDeclaration, findMatch, lookupValues } from '../desired/lookup.ts';
import type { ResourceValues } from '../desired/resource-values.ts';
import type { Hosts } from '../providers/hosts.ts';
import type { RecordIndex } from '../records/record-index.ts';
export interface FinishContext {
  readonly values: Map<string, ResourceValues>;
  readonly hosts: Hosts;
  readonly records: RecordIndex;
  /** The addresses whose planned work has not succeeded. */
  readonly unfinished: ReadonlySet<string>;
  describeAgain(address: string): Desired;
}

/**
 * Makes the deferred lookups among `addresses` whose dependencies have finished, and puts their results in `values`.
 */
export async function finishLookups(addresses: Iterable<string>, context: FinishContext): Promise<void> {
  const { values, hosts, records, unfinished, describeAgain } = context;
  for (const address of addresses) {
    const awaited = values.get(address)?.awaits;
    if (!awaited || awaited.some((other) => unfinished.has(other))) continue;
    await finishLookups(awaited, context);
    const desired = describeAgain(address);
    if (hasUnknown(desired.spec)) continue;
    const found = await findMatch(desired, hosts, false).catch((error: unknown) =>
      Promise.reject(atDeclaration(error, desired)),
    );
    values.set(address, lookupValues(desired, found, records));
  }
}
