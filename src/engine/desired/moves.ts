import { type Instance, ModuleCall, type Resource } from '../../manifest/eval/evaluation.ts';
import { firstName, isWithin, normaliseAddress } from '../../model/address.ts';
import { ManifestError } from '../../model/diagnostic.ts';
import { isList, isMap, Unknown, type Value } from '../../model/value.ts';
import type { StoredObject } from '../../state/records.ts';
import { suggest } from '../../util/suggest.ts';
import type { RecordIndex } from '../records/record-index.ts';

/**
 * The old addresses of the resource at `address`, according to the `moved_from` of `instance`, which is the resource or
 * a module around it.
 */
function movedFromAddresses(instance: Instance, address: string): string[] {
  const node = instance.declaration.keys.moved_from;
  const value = node ? instance.evaluate(node) : null;
  const base = instance.scope.prefix + instance.declaration.name;
  // `moved_from` may name the whole declaration or one instance, so both suffixes are tried.
  let stated: [old: Value, suffixes: string[]][] = [
    [value, [address.slice(base.length), address.slice(instance.address.length)]],
  ];
  if (isMap(value) && instance instanceof ModuleCall) {
    stated = Object.entries(value).map(([inner, old]) => {
      const name = firstName(inner);
      const { resources } = instance.inner.module;
      if (!resources.has(name))
        throw new ManifestError(`the module has no resource "${name}"`, node?.place, suggest(name, resources.keys()));
      const target = `${instance.address}.${normaliseAddress(inner)}`;
      return [old, isWithin(address, target) ? [address.slice(target.length)] : []];
    });
  }
  return stated.flatMap(([oldAddresses, suffixes]) =>
    (isList(oldAddresses) ? oldAddresses : [oldAddresses]).flatMap((old) => {
      if (old === null || (old instanceof Unknown && instance.scope.evaluation.inputs.lenient)) return [];
      if (typeof old !== 'string')
        throw new ManifestError('moved_from must be an address', node?.place, 'Write it as text, as in web or web[0].');
      // The address may be relative to the enclosing module, or absolute.
      return [instance.scope.prefix, ''].flatMap((prefix) =>
        suffixes.map((suffix) => prefix + normaliseAddress(old) + suffix),
      );
    }),
  );
}

/**
 * The addresses at which a resource may be recorded: those in `moved_from`, and its own with `count` added or removed.
 */
export function formerAddresses(resource: Resource): string[] {
  const { address, declaration, scope } = resource;
  const stated = resource.lineage().flatMap((instance) => movedFromAddresses(instance, address));
  const base = scope.prefix + declaration.name;
  return [...stated, ...(address === base ? [`${base}[0]`] : address === `${base}[0]` ? [base] : [])];
}

/** The records at `from` and those of their parts, readdressed to `to`. */
export function movedRecords(records: RecordIndex, from: string, to: string): StoredObject[] {
  return [...records.at(from), ...records.partsOf(from)].map((record) => ({
    ...record,
    address: to + record.address.slice(from.length),
    owner: record.owner === from ? to : record.owner,
  }));
}
