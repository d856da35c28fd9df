/** Reads and stores the XML of a domain. */

import { type Element, parseXml, serialise } from '../../../../../util/xml.ts';
import { type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import type { Host } from '../../shared/lookup.ts';
import type { DomainSpec } from '../schema.ts';
import { loadLabels, storeLabels } from './identity.ts';

const XML_FLAG = { secure: 1, inactive: 2 } as const;

export function definitionText({ client }: Host, domain: DomainHandle): Promise<string> {
  return client.call(domains.xml, { domain, flags: XML_FLAG.inactive | XML_FLAG.secure });
}

/** The stored definition, which the domain uses at its next start. */
export async function readDefinition(host: Host, domain: DomainHandle): Promise<Element> {
  return loadLabels(parseXml(await definitionText(host, domain)));
}

/** The XML of the domain as it is running now. */
export function readLive({ client }: Host, domain: DomainHandle): Promise<Element> {
  return client.xml(domains.xml, { domain, flags: 0 }).then(loadLabels);
}

export function define({ client }: Host, xml: Element): Promise<DomainHandle> {
  storeLabels(xml);
  return client.call(domains.define, { xml: serialise(xml), flags: 0 });
}

export function handleOf({ spec, id }: { spec: DomainSpec; id: string }): DomainHandle {
  return { name: spec.name, uuid: id, id: -1 };
}
