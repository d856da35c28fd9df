import type { Mark } from '../../../engine/mark.ts';
import { KiB } from '../../../support/units.ts';
import { type Element, element, find, findAll, serialise, setChildren, textAt } from '../../../support/xml.ts';
import { type Host, markElement } from '../objects.ts';
import { type DomainHandle, domains } from '../rpc/procedures.ts';
import { writeDevices } from './devices.ts';
import type { DomainSpec } from './schema.ts';

const XML_FLAG = { secure: 1, inactive: 2 } as const;

/** What the domain will be at its next start. */
export function readDefinition({ client }: Host, domain: DomainHandle): Promise<Element> {
  return client.xml(domains.xml, { domain, flags: XML_FLAG.inactive | XML_FLAG.secure });
}

export async function newDefinition(host: Host, spec: DomainSpec, uuid: string): Promise<Element> {
  const capabilities = await host.client.capabilities();
  const arch = textAt(capabilities, 'host/cpu/arch');
  const native = findAll(capabilities, 'guest/arch').find(({ attributes }) => attributes.name === arch);
  const kvm = findAll(native, 'domain').some(({ attributes }) => attributes.type === 'kvm');
  if (!kvm) host.notice('This libvirt host has no KVM, so its guests are emulated, and slower.');
  return element(
    'domain',
    { type: kvm ? 'kvm' : 'qemu' },
    element('name', {}, spec.name),
    element('uuid', {}, uuid),
    element('os', {}, element('type', { arch }, 'hvm'), element('boot', { dev: 'hd' })),
    element('features', {}, element('acpi'), element('apic')),
    kvm && element('cpu', { mode: 'host-passthrough' }),
    element('devices', {}, element('serial', { type: 'pty' }), element('console', { type: 'pty' })),
  );
}

export function writeMark(xml: Element, mark: Mark): void {
  const metadata = find(xml, 'metadata') ?? element('metadata');
  setChildren(metadata, 'vmctl:mark', [markElement(mark)]);
  setChildren(xml, 'metadata', [metadata]);
}

/** Edits a definition, new or read from the host, so that all else in it survives. */
export async function writeSpec(host: Host, xml: Element, spec: DomainSpec, mark: Mark): Promise<Element> {
  writeMark(xml, mark);
  for (const name of ['memory', 'currentMemory'])
    setChildren(xml, name, [element(name, { unit: 'KiB' }, spec.memory / KiB)]);
  setChildren(xml, 'vcpu', [element('vcpu', {}, spec.vcpus)]);
  const devices = find(xml, 'devices') ?? element('devices');
  await writeDevices(host, devices, spec, textAt(xml, 'uuid') ?? mark.token);
  setChildren(xml, 'devices', [devices]);
  return xml;
}

export function define({ client }: Host, xml: Element): Promise<DomainHandle> {
  return client.call(domains.define, { xml: serialise(xml), flags: 0 });
}
