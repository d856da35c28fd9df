import { asNumber, isList, isMap, Lazy, typeName, type Value } from '../../model/value.ts';
import { UserError } from '../../util/errors.ts';
import { own } from '../../util/json.ts';
import { suggest } from '../../util/suggest.ts';
import { toText } from './functions/definition.ts';

export function member(holder: Value, key: Value): Value | undefined {
  if (isList(holder)) return holder[asNumber(key) ?? -1];
  if (holder instanceof Lazy) return holder.get(toText(key));
  return isMap(holder) ? own(holder, toText(key)) : undefined;
}

/** If `secret` is set, the error shows neither the missing key nor the keys that exist. */
export function missingMember(holder: Value, key: string, secret: boolean): UserError {
  if (secret)
    return new UserError(`${typeName(holder)} has no such item`, 'It is sensitive. Use .? or [?] to get null.');
  if (isList(holder)) {
    const remedy = /^-?\d+$/.test(key) ? 'Items count from 0.' : `Pick an item with [0], or write .map(x, x.${key}).`;
    return new UserError(`this list of ${holder.length} has no "${key}"`, remedy);
  }
  const keys = holder instanceof Lazy ? holder.keys() : isMap(holder) ? Object.keys(holder) : undefined;
  return new UserError(
    `${typeName(holder)} has no "${key}"`,
    keys ? suggest(key, keys) : `Write .?${key} to get null.`,
  );
}
