import { type Instance, ModuleCall, type Resource } from '../../manifest/eval/evaluation.ts';
import { isWithin, normaliseAddress } from '../../model/address.ts';
import { ManifestError } from '../../model/diagnostic.ts';
import { isList, isMap, Unknown, type Value } from '../../model/value.ts';
import type { StoredObject } from '../../state/records.ts';
import { suggest } from '../../util/suggest.ts';
import type { RecordIndex } from '../records/record-index.ts';

/** The old addresses of the resource at `address`, by the `moved_from` of itself or of a module around it. */
function statedBy(instance: Instance, address: string): string[] {
  const node = instance.declaration.keys.moved_from;
  const value = node ? instance.evaluate(node) : null;
  const base = instance.scope.prefix + instance.declaration.name;
  // An address may be that of the whole declaration or of this instance.
  let stated: [old: Value, tails: string[]][] = [
    [value, [address.slice(base.length), address.slice(instance.address.length)]],
  ];
  if (isMap(value) && instance instanceof ModuleCall) {
    stated = Object.entries(value).map(([inner, old]) => {
      const name = inner.replace(/[.[].*/s, '');
      const { resources } = instance.inner.module;
      if (!resources.has(name))
        throw new ManifestError(`the module has no resource "${name}"`, node?.place, suggest(name, resources.keys()));
      const target = `${instance.address}.${normaliseAddress(inner)}`;
      return [old, isWithin(address, target) ? [address.slice(target.length)] : []];
    });
  }
  return stated.flatMap(([olds, tails]) =>
    (isList(olds) ? olds : [olds]).flatMap((old) => {
      if (old === null || (old instanceof Unknown && instance.scope.evaluation.inputs.lenient)) return [];
      if (typeof old !== 'string')
        throw new ManifestError('moved_from must be an address', node?.place, 'Write it as text, as in web or web[0].');
      // It may be local, or count from the top.
      return [instance.scope.prefix, ''].flatMap((prefix) =>
        tails.map((tail) => prefix + normaliseAddress(old) + tail),
      );
    }),
  );
}

/** Where a resource may have been recorded before: what `moved_from` says, and with `count` added or removed. */
export function formerAddresses(resource: Resource): string[] {
  const { address, declaration, scope } = resource;
  const stated = resource.lineage().flatMap((instance) => statedBy(instance, address));
  const base = scope.prefix + declaration.name;
  return [...stated, ...(address === base ? [`${base}[0]`] : address === `${base}[0]` ? [base] : [])];
}

/** The records at `from`, and those of their parts, as they are at `to`. */
export function moved(records: RecordIndex, from: string, to: string): StoredObject[] {
  return [...records.at(from), ...records.partsOf(from)].map((object) => ({
    ...object,
    address: to + object.address.slice(from.length),
    owner: object.owner === from ? to : object.owner,
  }));
}
