/** What `import` keys add to a plan, once it is known which operations it has. */

import type { Diagnostics } from '../../../model/diagnostic.ts';
import type { Project } from '../../desired/project.ts';
import type { RecordIndex } from '../../records/record-index.ts';
import type { Decision } from '../decide.ts';
import type { Operation } from '../order/operations.ts';
import type { Adopter } from './adopter.ts';
import type { Found } from './find.ts';

/** The warnings about an object that is imported only because the user asked for it. */
export function caveatsOf({ verdict, observation: { mark } }: Found, lineage: string): string[] {
  return [
    ...(verdict?.is === 'different' ? [`it is taken as it is, although ${verdict.why}`] : []),
    ...(verdict?.is === 'broken' ? [`it is taken as tainted, to be replaced, because ${verdict.why}`] : []),
    ...(mark && mark.state !== lineage
      ? [`another vmctl state made it, as ${mark.address}, and may still track it`]
      : []),
  ];
}

/** Refuses an import whose object the manifest also declares under another address, as an inline disk. */
export function checkNotDeclaredTwice(
  decisions: ReadonlyMap<string, Decision>,
  records: RecordIndex,
  { catalog, diagnostics }: Project,
): void {
  for (const { imported, prior, desired } of decisions.values()) {
    const aliases = imported && prior ? records.aliasesOf(prior, catalog) : [];
    const other = aliases.find(({ address, key }) => decisions.get(address)?.prior?.key === key);
    if (!other) continue;
    diagnostics.error(
      `${other.id} is already tracked as ${other.address}`,
      desired.placeOf([]),
      `To hand it over, take ${other.address} out of the manifest in the same edit, and refer to this instead.`,
      desired.address,
    );
  }
}

/** Refuses an import whose object the same plan would replace, unless the object is broken anyway. */
export function checkImports(
  { adopted }: Adopter,
  decisions: ReadonlyMap<string, Decision>,
  lineage: string,
  diagnostics: Diagnostics,
): void {
  for (const [address, found] of adopted) {
    for (const message of caveatsOf(found, lineage)) diagnostics.add({ severity: 'warning', address, message });
    const replaced = found.newRecords
      .map((record) => decisions.get(record.address))
      .find((it) => it?.action === 'replace');
    if (!replaced || found.verdict?.is === 'broken') continue;
    diagnostics.error(
      `it would be replaced as soon as it is imported: ${replaced.reason}`,
      replaced.desired.placeOf(replaced.changes.find(({ effect }) => effect === 'replace')?.path ?? []),
      'Make the manifest match the object, or list the field in lifecycle.ignore_changes. "vmctl import --generate" shows its values.',
      replaced.desired.address,
    );
  }
}

/**
 * Drops the records of imports that the plan leaves out. Adds a tombstone for each used key whose object is about to be
 * created or replaced.
 */
export function finishImports(adopter: Adopter, operations: readonly Operation[], records: RecordIndex): void {
  const planned = new Map(operations.flatMap((item) => (item.type === 'put' ? [[item.address, item.decision]] : [])));
  for (const [address, { newRecords }] of adopter.adopted) {
    if (planned.has(address)) continue;
    records.apply({ remove: newRecords.map(({ key }) => key) });
    adopter.tombstones.delete(address);
  }
  for (const [address, tombstone] of adopter.tombstones) {
    const current = records.current(address);
    if (!current || current.phase === 'creating' || planned.get(address)?.action === 'replace') records.put(tombstone);
  }
}
