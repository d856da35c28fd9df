/**
 * Networks and NICs list their ACLs in a text value. The derived field `acls` shows these dependencies to the engine.
 */

import type { Reference } from '../../../../sdk/index.ts';
import { type ExpandTools, type FieldRule, known, type Maybe } from '../../../../sdk/index.ts';
import { isRecord } from '../../../../util/json.ts';
import { type Config, compact } from './config.ts';
import { leavingNames } from './devices.ts';

const KEY = 'security.acls';

function namesIn(map: unknown): string[] {
  const text = isRecord(map) ? map[KEY] : undefined;
  return typeof text === 'string' ? text.split(',').map((name) => name.trim()) : [];
}

/** Returns references to the ACLs that `maps` name and that the manifest declares. */
export function declaredAcls(maps: readonly unknown[], { named }: ExpandTools): Maybe<Reference>[] | undefined {
  const acls = [...new Set(maps.flatMap(namesIn))].map((name) => named('lxd.network_acl', name));
  const declared = acls.filter((acl) => known(acl)?.address);
  return declared.length > 0 ? declared : undefined;
}

export const aclsRule: FieldRule = { effect: 'live', unordered: true };

export function withoutAcls(map: Config, leaving: readonly string[]): Config {
  const names = namesIn(map);
  const kept = names.filter((name) => !leaving.includes(name));
  return kept.length === names.length ? map : compact({ ...map, [KEY]: kept.join(',') || undefined });
}

/** The names of the ACLs among `targets`. */
export function leavingAcls(formerSpecs: readonly { acls?: Reference[] }[], targets: readonly Reference[]): string[] {
  return formerSpecs.flatMap(({ acls = [] }) => leavingNames(acls, targets));
}
