/** The mark in the metadata of a domain or network. libvirt drops the metadata of pools and volumes. */
import type { Mark } from '../../../../sdk/index.ts';
import { type Element, element, find, setChildren } from '../../../../util/xml.ts';

const MARK_NAMESPACE = 'urn:vmctl:mark:1';

/** Returns the mark's element. Its children, which hold the undo data of `xml_patch`, are kept. */
export function writeMark(definition: Element, { state, address, token }: Mark): Element {
  const metadata = find(definition, 'metadata') ?? element('metadata');
  const attributes = { 'xmlns:vmctl': MARK_NAMESPACE, state, address, token };
  const mark = element('vmctl:mark', attributes, find(metadata, 'vmctl:mark')?.children);
  setChildren(metadata, 'vmctl:mark', [mark]);
  setChildren(definition, 'metadata', [metadata]);
  return mark;
}

export function markIn(definition: Element): Mark | undefined {
  const { state, address, token } = find(definition, 'metadata/vmctl:mark')?.attributes ?? {};
  return state && address && token ? { state, address, token } : undefined;
}
