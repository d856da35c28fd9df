import { normaliseAddress } from '../manifest/address.ts';
import { ManifestError } from '../manifest/diagnostic.ts';
import type { Resource } from '../manifest/evaluation.ts';
import { isList } from '../manifest/value.ts';
import type { StoredObject } from '../state/records.ts';
import type { Ledger } from './ledger.ts';

/** Where a resource may have been recorded before: what `moved_from` says, and with `count` added or removed. */
export function formerAddresses(resource: Resource): string[] {
  const { address, declaration, scope } = resource;
  const stated = resource.lineage().flatMap((instance) => {
    const node = instance.declaration.keys.moved_from;
    const value = node ? instance.evaluate(node) : null;
    const base = instance.scope.prefix + instance.declaration.name;
    return (isList(value) ? value : value === null ? [] : [value]).flatMap((item) => {
      if (typeof item !== 'string') {
        if (scope.evaluation.inputs.lenient) return [];
        throw new ManifestError('moved_from must be an address', node?.place, 'Write it as text, as in web or web[0].');
      }
      // An address may be that of the whole declaration or of this instance, and local or from the top.
      const old = normaliseAddress(item);
      const tails = [address.slice(base.length), address.slice(instance.address.length)];
      return [instance.scope.prefix, ''].flatMap((prefix) => tails.map((tail) => prefix + old + tail));
    });
  });
  const base = scope.prefix + declaration.name;
  return [...stated, ...(address === base ? [`${base}[0]`] : address === `${base}[0]` ? [base] : [])];
}

/** The records at `from`, and those of their parts, as they are at `to`. */
export function moved(ledger: Ledger, from: string, to: string): StoredObject[] {
  return [...ledger.at(from), ...ledger.partsOf(from)].map((object) => ({
    ...object,
    address: to + object.address.slice(from.length),
    owner: object.owner === from ? to : object.owner,
  }));
}
