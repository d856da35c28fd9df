/** Finds at plan what would stop a domain from starting, so that it is not shut down or deleted in vain. */
import { dirname } from 'node:path';
import { isReference, known, nameOf } from '../../../../../sdk/index.ts';
import type { Path } from '../../../../../util/json.ts';
import { attributeAt, type Element, find, findAll } from '../../../../../util/xml.ts';
import { howToStart } from '../../../api/remedies.ts';
import { connection } from '../../../api/rpc/procedures.ts';
import { isNetworkActive } from '../../network/entries.ts';
import { isUndeclared } from '../../shared/checks.ts';
import {
  type Lack,
  lacksFile,
  lacksFolder,
  lacksNetworkDevice,
  lacksPciDevice,
  lacksUsbDevice,
} from '../../shared/host-lacks.ts';
import type { Host } from '../../shared/lookup.ts';
import type { DomainCheckContext } from '../contexts.ts';
import { networkNamed } from '../reservations.ts';
import type { DomainSpec } from '../schema.ts';
import { describeDevice, hostDeviceOf, identityOf } from '../xml/identity.ts';
import type { Present } from './present.ts';

type Probe = (host: Host, value: string) => Promise<Lack | undefined>;

/** Something that the host must have. It is not looked for while `value` is unset or unknown. */
type Need = [path: Path, probe: Probe, value: unknown];

const READ_ONLY_VIRTIOFS = 11_000_000;

/** libvirt stores any model, and QEMU refuses an unknown one only at the start. */
const NIC_MODELS =
  /^(virtio(-(non-)?transitional|-net-[\w-]+)?|e1000(e|-8254\w+)?|igb|rtl8139|vmxnet3|pcnet|ne2k_(pci|isa)|i82\w+|tulip|rocker|usb-net|spapr-vlan|lan9118|smc91c111|lance|sun(gem|hme))$/;

async function lacksModel(_: Host, model: string): Promise<Lack | undefined> {
  if (NIC_MODELS.test(model)) return undefined;
  return { message: `QEMU has no network card "${model}"`, remedy: 'Choose virtio, e1000e, e1000 or rtl8139.' };
}

async function lacksReadOnly(host: Host): Promise<Lack | undefined> {
  const version = await host.once('version', () => host.client.call(connection.version, undefined));
  if (version >= READ_ONLY_VIRTIOFS) return undefined;
  return { message: 'a read-only virtiofs share needs libvirt 11', remedy: 'Add "driver: 9p", or remove readonly.' };
}

async function lacksActiveNetwork(host: Host, name: string): Promise<Lack | undefined> {
  const network = await networkNamed(host, name);
  if (!network) return { message: `the host has no network "${name}"`, remedy: 'Define it, or remove the interface.' };
  if (!(await host.once(`active ${name}`, () => isNetworkActive(host, network.handle))))
    return { message: `the network "${name}" is not active`, remedy: howToStart(host.client, 'net', name) };
  const bridge = attributeAt(network.xml, 'forward', 'mode') === 'bridge' && attributeAt(network.xml, 'bridge', 'name');
  return bridge ? lacksNetworkDevice(host, bridge) : undefined;
}

async function lacksUndeclaredNetwork(host: Host, name: string): Promise<Lack | undefined> {
  // The check of interfaces reports one that does not exist.
  return (await networkNamed(host, name)) && lacksActiveNetwork(host, name);
}

function needsOfSpec({ spec }: DomainCheckContext): Need[] {
  const each = <Item>(items: readonly Item[] | undefined, needs: (item: Item, at: number) => Need[]) =>
    (items ?? []).flatMap(needs);
  const log = known(spec.serial_log);
  return [
    ...(['kernel', 'initrd'] as const).map((field): Need => {
      const file = spec[field];
      return [[field], lacksFile, isUndeclared(file) && file.$to.startsWith('/') && file.$to];
    }),
    [['loader'], lacksFile, spec.loader],
    [['nvram_template'], lacksFile, spec.nvram_template],
    [['serial_log'], lacksFolder, log && dirname(log)],
    ...each(known(spec.disks), (disk, at) => [[['disks', at, 'path'], lacksFile, known(disk)?.path]]),
    ...each(known(spec.cdroms), (drive, at) => [[['cdroms', at, 'path'], lacksFile, known(drive)?.path]]),
    ...each(known(spec.interfaces), (item, at) => {
      const { network, bridge, macvtap, model } = known(item) ?? {};
      return [
        [['interfaces', at, 'network'], lacksUndeclaredNetwork, isUndeclared(network) && nameOf(network)],
        [['interfaces', at, 'bridge'], lacksNetworkDevice, bridge],
        [['interfaces', at, 'macvtap'], lacksNetworkDevice, macvtap],
        [['interfaces', at, 'model'], lacksModel, model],
      ];
    }),
    ...each(known(spec.shares), (item, at) => {
      const { path, driver, readonly } = known(item) ?? {};
      return [
        [['shares', at, 'path'], lacksFolder, path],
        [['shares', at, 'readonly'], lacksReadOnly, readonly === true && driver === 'virtiofs' && driver],
      ];
    }),
    ...each(known(spec.usb_devices), (id, at) => [[['usb_devices', at], lacksUsbDevice, id]]),
    ...each(known(spec.pci_devices), (address, at) => [[['pci_devices', at], lacksPciDevice, address]]),
  ];
}

/** What the host lacks for a device of a definition. */
export async function lackOfDevice(host: Host, device: Element): Promise<Lack | undefined> {
  const source = find(device, 'source');
  const { file, dev, dir, network, bridge, startupPolicy = 'mandatory' } = source?.attributes ?? {};
  const { type } = device.attributes;
  if (startupPolicy !== 'mandatory') return undefined;
  if (device.name === 'disk' && (file ?? dev)) return lacksFile(host, file ?? dev ?? '');
  if (device.name === 'filesystem' && dir) return lacksFolder(host, dir);
  if (device.name === 'interface' && network) return lacksActiveNetwork(host, network);
  if (device.name === 'interface' && (type === 'bridge' || type === 'direct'))
    return lacksNetworkDevice(host, bridge ?? dev ?? '');
  if (device.name !== 'hostdev') return undefined;
  if (type === 'usb' && find(source, 'vendor') && !find(source, 'address'))
    return lacksUsbDevice(host, hostDeviceOf(device));
  return type === 'pci' ? lacksPciDevice(host, hostDeviceOf(device)) : undefined;
}

/** The networks that the manifest declares for this domain are started before it. */
function isOnDeclaredNetwork({ spec }: DomainCheckContext, device: Element): boolean {
  return (known(spec.interfaces) ?? []).some((nic) => {
    const network = known(nic)?.network;
    return isReference(network) && network.address && nameOf(network) === attributeAt(device, 'source', 'network');
  });
}

export async function checkStart(context: DomainCheckContext, present: Present | undefined): Promise<void> {
  const { spec, action, impact } = context;
  const kept = action === 'update' ? present : undefined;
  const runs = spec.running !== false;
  const starts = runs && (!kept?.isActive || impact === 'restart');
  for (const [path, probe, value] of needsOfSpec(context)) {
    const field = path[0] as keyof DomainSpec;
    const lack = typeof value === 'string' && (starts || context.changed(field)) && (await probe(context, value));
    if (!lack) continue;
    // A network of the same plan may make the bridge, and a new domain loses nothing by trying.
    const mayAppear = context.followsChange(field) || (action === 'create' && probe === lacksNetworkDevice);
    const report = runs && !mayAppear ? context.refuse : context.warn;
    report({ path, message: `${lack.message}, so the machine could not start`, remedy: lack.remedy });
  }
  for (const device of starts ? findAll(kept?.xml, 'devices').flatMap(({ children }) => children) : []) {
    const lack = !identityOf(device) && !isOnDeclaredNetwork(context, device) && (await lackOfDevice(context, device));
    if (!lack) continue;
    // A kept domain cannot be corrected before it is back.
    (context.followsChange('name') || context.object?.kept ? context.warn : context.refuse)({
      path: [],
      message: `${lack.message}, so the machine could not start`,
      remedy: `Its ${describeDevice(device)} needs that, and is not in the manifest. Correct it with "virsh edit".`,
    });
  }
}
