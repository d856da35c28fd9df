/** What plan asks the host about a domain. */

import { hasUnknown, known, nameOf, type Reference } from '../../../../sdk/index.ts';
import type { Path } from '../../../../util/json.ts';
import { formatSize, KiB, roughSize } from '../../../../util/units.ts';
import { attributeAt, findAll } from '../../../../util/xml.ts';
import { follow } from '../../api/objects.ts';
import { networks } from '../../api/rpc/procedures.ts';
import { subnetOf } from '../network/entries.ts';
import { holds } from '../shared/addresses.ts';
import { existing, isForeign } from '../shared/checks.ts';
import { domainsWithMac } from '../shared/usage.ts';
import { followVolume } from '../volume/find.ts';
import type { DomainCheckContext } from './contexts.ts';
import { networkNamed, reservationsIn, reservationsOf } from './reservations.ts';
import type { DomainSpec } from './schema.ts';
import { macForReservation } from './xml/interfaces.ts';
import { LOOPBACK } from './xml/peripherals.ts';
import { abilitiesOf, choices, choosePlatform, hasCpuMode, type Platform, Unavailable } from './xml/platform.ts';

async function checkAbilities(context: DomainCheckContext, platform: Platform): Promise<void> {
  const { spec, changed } = context;
  const abilities = await abilitiesOf(context, platform);
  const refuse = (path: Path, message: string, remedy: string) => context.refuse({ path, message, remedy });
  const lacks = (path: string, name: string, value: unknown) =>
    typeof value === 'string' && choices(abilities, path, name)?.includes(value) === false;
  if (changed('firmware') && spec.firmware === 'uefi' && spec.loader === undefined) {
    if (lacks('os', 'firmware', 'efi'))
      refuse(
        ['firmware'],
        'the host has no UEFI firmware for this machine',
        'Install ovmf or edk2-ovmf there, or give loader.',
      );
    else if (spec.secure_boot === true && platform.arch === 'x86_64' && lacks('os/loader', 'secure', 'yes'))
      refuse(['secure_boot'], 'the host has no Secure Boot firmware', 'Install a current ovmf or edk2-ovmf there.');
  }
  if (changed('tpm') && spec.tpm && lacks('devices/tpm', 'backendModel', 'emulator'))
    refuse(['tpm'], 'the host cannot emulate a TPM', 'Install swtpm and swtpm-tools there.');
  const mode = known(known(spec.cpu)?.mode);
  if (changed('cpu') && abilities && mode && !hasCpuMode(abilities, mode)) {
    const remedy = 'Remove mode: the default is the best that the host has.';
    refuse(['cpu', 'mode'], `the host has no ${mode} CPU under ${platform.accelerator}`, remedy);
  }
  const most = Number(attributeAt(abilities, 'vcpu', 'max'));
  if (Number(known(spec.max_vcpus ?? spec.vcpus)) > most)
    refuse(['vcpus'], `the host allows ${most} vCPUs at most`, 'Lower it.');
  const offered = [
    [['graphics', 'type'], 'devices/graphics', 'type', known(spec.graphics)?.type],
    [['video'], 'devices/video', 'modelType', spec.video],
    ...(known(spec.disks) ?? []).map(
      (disk, at) => [['disks', at, 'bus'], 'devices/disk', 'bus', known(disk)?.bus] as const,
    ),
    ...(known(spec.cdroms) ?? []).map(
      (drive, at) => [['cdroms', at, 'bus'], 'devices/disk', 'bus', known(drive)?.bus] as const,
    ),
  ] as const;
  for (const [path, where, name, value] of offered) {
    if (value !== 'none' && changed(path[0]) && lacks(where, name, value))
      refuse(
        path,
        `the host has no ${value} for this machine`,
        `Choose from: ${choices(abilities, where, name)?.join(', ')}.`,
      );
  }
}

async function checkHost(context: DomainCheckContext): Promise<void> {
  const { spec } = context;
  if (hasUnknown([spec.arch, spec.machine, spec.accelerator])) return;
  try {
    await checkAbilities(context, await choosePlatform(context, spec as DomainSpec));
  } catch (error) {
    if (!(error instanceof Unavailable)) throw error;
    context.refuse({ path: [error.field], message: error.message, remedy: error.remedy });
  }
  const cells = findAll(await context.client.capabilities(), 'host/topology/cells/cell/memory');
  const total = cells.reduce((sum, { text }) => sum + Number(text) * KiB, 0);
  const memory = known(spec.memory) ?? 0;
  if (context.changed('memory') && total > 0 && memory > total) {
    const message = `${formatSize(memory)} is more than the ${roughSize(total)} that the host has`;
    context.warn({ path: ['memory'], message, remedy: 'It may fail to start. Lower memory.' });
  }
  const listen = known(known(spec.graphics)?.listen) ?? LOOPBACK;
  if (context.changed('graphics') && listen !== LOOPBACK && listen !== '::1') {
    const message = `whoever can reach ${listen} on the host can use its screen`;
    context.warn({
      path: ['graphics', 'listen'],
      message,
      remedy: 'Remove listen, and let the viewer tunnel over SSH.',
    });
  }
}

async function checkVolumes(context: DomainCheckContext): Promise<void> {
  for (const field of ['disks', 'cdroms'] as const) {
    for (const [at, item] of (context.changed(field) && known(context.spec[field])?.entries()) || []) {
      const { volume, pool } = known(item) ?? {};
      if (pool !== undefined && !isForeign(pool)) continue;
      await existing(context, [field, at, 'volume'], volume, (given) =>
        followVolume(context, given, pool as Reference | undefined),
      );
    }
  }
}

async function checkInterfaces(context: DomainCheckContext): Promise<void> {
  const { spec, object, leaving } = context;
  const rivalWith = async (mac: string) =>
    (await domainsWithMac(context, mac)).find(({ domain }) => domain.name !== spec.name && !leaving.has(domain.uuid))
      ?.domain.name;
  for (const [at, item] of known(spec.interfaces)?.entries() ?? []) {
    const nic = known(item) ?? {};
    const refuse = (field: string, message: string) =>
      context.refuse({ path: ['interfaces', at, field], message, remedy: `Choose another ${field}.` });
    const { network: given, ip, mac } = nic as Partial<Record<'network' | 'ip' | 'mac', unknown>>;
    await existing(context, ['interfaces', at, 'network'], given, (reference) =>
      follow(context, networks, 'network', reference),
    );
    const twin = typeof mac === 'string' && (await rivalWith(mac));
    if (twin) refuse('mac', `the domain "${twin}" has the MAC ${mac}`);

    const name: unknown = given && nameOf(given as Reference);
    const network = typeof ip === 'string' && typeof name === 'string' && (await networkNamed(context, name));
    if (!network || leaving.has(network.handle.uuid)) continue;
    const subnets = findAll(network.xml, 'ip').flatMap((one) => subnetOf(one) ?? []);
    if (isForeign(given) && subnets.length > 0 && !subnets.some((subnet) => holds(subnet, ip)))
      refuse('ip', `${ip} is outside the network "${name}"`);
    if (findAll(network.xml, 'ip').some(({ attributes }) => attributes.address === ip))
      refuse('ip', `${ip} is the host's own address on "${name}"`);
    const holder = reservationsIn(network.xml).find(({ xml }) => xml.attributes.ip === ip)?.xml.attributes;
    if (!holder || (object && reservationsOf(object).some((own) => own.mac === holder.mac))) continue;
    const users = holder.mac ? await domainsWithMac(context, holder.mac) : [];
    const rival = holder.mac && (await rivalWith(holder.mac));
    const isFree = users.length > 0 ? !rival : holder.mac === (mac ?? macForReservation(name, ip));
    if (!isFree)
      refuse('ip', `"${name}" has reserved ${ip} for ${rival ? `the domain "${rival}"` : (holder.mac ?? holder.name)}`);
  }
}

export async function check(context: DomainCheckContext): Promise<void> {
  if (context.action === 'delete') return;
  await checkHost(context);
  await checkVolumes(context);
  if (context.changed('interfaces')) await checkInterfaces(context);
}
