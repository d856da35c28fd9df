/** A snapshot has a definition of its own, which a revert puts back. So it must follow when a file gets another path. */
import { type Element, serialise } from '../../../../../util/xml.ts';
import { type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import type { Host } from '../../shared/lookup.ts';

const SECURE = 1;
const REDEFINE = 1;

/** That of the running domain, and the stored one. A checkpoint has the first too. */
export const definitionsIn = (snapshot: Element) =>
  snapshot.children.filter(({ name }) => name === 'domain' || name === 'inactiveDomain');

/** Redefines each snapshot whose XML `edit` changes. */
export async function rewriteSnapshots({ client }: Host, domain: DomainHandle, edit: (snapshot: Element) => unknown) {
  for (const snapshot of await client.call(domains.snapshots, { domain, wanted: 1, flags: 0 })) {
    const xml = await client.xml(domains.snapshotXml, { snapshot, flags: SECURE });
    const before = serialise(xml);
    edit(xml);
    if (serialise(xml) !== before)
      await client.call(domains.createSnapshot, { domain, xml: serialise(xml), flags: REDEFINE });
  }
}
