import { hasUnknown } from '../../model/value.ts';
import type { Desired } from '../desired/desired.ts';
import { findOne, placed, valuesOf } from '../desired/lookup.ts';
import type { ResourceValues } from '../desired/resource-values.ts';
import type { Hosts } from '../providers/hosts.ts';
import type { RecordIndex } from '../records/record-index.ts';
export interface Finishing {
  readonly valuesByAddress: Map<string, ResourceValues>;
  readonly hosts: Hosts;
  readonly records: RecordIndex;
  /** The addresses whose planned work has not succeeded. */
  readonly unfinished: ReadonlySet<string>;
  describeAgain(address: string): Desired;
}

/** At apply: replaces the outcomes of the deferred lookups among `addresses` that need wait no longer. */
export async function finishLookups(addresses: Iterable<string>, context: Finishing): Promise<void> {
  const { valuesByAddress, hosts, records, unfinished, describeAgain } = context;
  for (const address of addresses) {
    const awaited = valuesByAddress.get(address)?.awaits;
    if (!awaited || awaited.some((other) => unfinished.has(other))) continue;
    await finishLookups(awaited, context);
    const desired = describeAgain(address);
    if (hasUnknown(desired.spec)) continue;
    const found = await findOne(desired, hosts, false).catch((error: unknown) =>
      Promise.reject(placed(error, desired)),
    );
    valuesByAddress.set(address, valuesOf(desired, found, records));
  }
}
