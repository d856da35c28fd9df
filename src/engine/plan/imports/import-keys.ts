/** What `import` keys add to a plan, once it is known which operations it has. */
import type { Diagnostics } from '../../../model/diagnostic.ts';
import type { RecordIndex } from '../../records/record-index.ts';
import type { Decision } from '../decide.ts';
import type { Operation } from '../order/operations.ts';
import type { Adopter } from './adopter.ts';
import type { Found } from './find.ts';

/** What the user should know of an object that is taken on their word. */
export function caveatsOf({ verdict, observation: { mark } }: Found, lineage: string): string[] {
  return [
    ...(verdict?.is === 'different' ? [`it is taken as it is, although ${verdict.why}`] : []),
    ...(verdict?.is === 'broken' ? [`it is taken as tainted, to be replaced, because ${verdict.why}`] : []),
    ...(mark && mark.state !== lineage
      ? [`another vmctl state made it, as ${mark.address}, and may still track it`]
      : []),
  ];
}

/** An import must never cost the object that it names. */
export function checkImports(
  { adopted }: Adopter,
  decisions: ReadonlyMap<string, Decision>,
  lineage: string,
  diagnostics: Diagnostics,
): void {
  for (const [address, found] of adopted) {
    for (const message of caveatsOf(found, lineage)) diagnostics.add({ severity: 'warning', address, message });
    const doomed = found.newRecords
      .map((record) => decisions.get(record.address))
      .find((it) => it?.action === 'replace');
    if (!doomed || found.verdict?.is === 'broken') continue;
    diagnostics.error(
      `it would be replaced as soon as it is imported: ${doomed.reason}`,
      doomed.desired.placeOf(doomed.changes.find(({ effect }) => effect === 'replace')?.path ?? []),
      'Make the manifest match the object, or list the field in lifecycle.ignore_changes. "vmctl import --generate" shows its values.',
      doomed.desired.address,
    );
  }
}

/** Takes back the imports that the plan leaves out, and remembers the keys that have served. */
export function finishImports(adopter: Adopter, operations: readonly Operation[], records: RecordIndex): void {
  const planned = new Map(operations.flatMap((item) => (item.type === 'put' ? [[item.address, item.decision]] : [])));
  for (const [address, { newRecords }] of adopter.adopted) {
    if (planned.has(address)) continue;
    records.apply({ remove: newRecords.map(({ key }) => key) });
    adopter.spent.delete(address);
  }
  for (const [address, tombstone] of adopter.spent) {
    const current = records.current(address);
    if (!current || current.phase === 'creating' || planned.get(address)?.action === 'replace') records.put(tombstone);
  }
}
