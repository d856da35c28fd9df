/** Checks a planned domain against the host. */

import { hasUnknown, known, nameOf, type Reference } from '../../../../sdk/index.ts';
import { inSubnet } from '../../../../util/cidr.ts';
import type { Path } from '../../../../util/json.ts';
import { formatSize, KiB, roughSize } from '../../../../util/units.ts';
import { attributeAt, findAll } from '../../../../util/xml.ts';
import { networks } from '../../api/rpc/procedures.ts';
import { reservationsIn } from '../network/entries.ts';
import { subnetOf } from '../network/subnets.ts';
import { findUndeclared, isUndeclared } from '../shared/checks.ts';
import { resolveObject } from '../shared/lookup.ts';
import { domainsWithMac } from '../shared/usage.ts';
import { resolveVolume } from '../volume/find.ts';
import type { DomainCheckContext } from './contexts.ts';
import { networkNamed, reservationsOf } from './reservations.ts';
import type { DomainSpec } from './schema.ts';
import { checkStorage } from './storage/check.ts';
import { macForReservation } from './xml/interfaces.ts';
import { LOOPBACK } from './xml/peripherals.ts';
import { choices, choosePlatform, domainCapsOf, hasCpuMode, type Platform, Unavailable } from './xml/platform.ts';

async function checkDomainCaps(context: DomainCheckContext, platform: Platform): Promise<void> {
  const { spec, changed } = context;
  const domainCaps = await domainCapsOf(context, platform);
  const refuse = (path: Path, message: string, remedy: string) => context.refuse({ path, message, remedy });
  const lacks = (path: string, name: string, value: unknown) =>
    typeof value === 'string' && choices(domainCaps, path, name)?.includes(value) === false;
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
  if (changed('cpu') && domainCaps && mode && !hasCpuMode(domainCaps, mode)) {
    const remedy = 'Remove mode: the default is the best that the host has.';
    refuse(['cpu', 'mode'], `the host has no ${mode} CPU under ${platform.accelerator}`, remedy);
  }
  const most = Number(attributeAt(domainCaps, 'vcpu', 'max'));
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
        `Choose from: ${choices(domainCaps, where, name)?.join(', ')}.`,
      );
  }
}

async function checkHost(context: DomainCheckContext): Promise<void> {
  const { spec } = context;
  if (hasUnknown([spec.arch, spec.machine, spec.accelerator])) return;
  try {
    await checkDomainCaps(context, await choosePlatform(context, spec as DomainSpec));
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
      if (pool !== undefined && !isUndeclared(pool)) continue;
      await findUndeclared(context, [field, at, 'volume'], volume, (given) =>
        resolveVolume(context, given, pool as Reference | undefined),
      );
    }
  }
}

async function checkInterfaces(context: DomainCheckContext): Promise<void> {
  const { spec, object, leaving } = context;
  const otherDomainWith = async (mac: string) =>
    (await domainsWithMac(context, mac)).find(({ domain }) => domain.name !== spec.name && !leaving.has(domain.uuid))
      ?.domain.name;
  for (const [at, item] of known(spec.interfaces)?.entries() ?? []) {
    const nic = known(item) ?? {};
    const refuse = (field: string, message: string) =>
      context.refuse({ path: ['interfaces', at, field], message, remedy: `Choose another ${field}.` });
    const { network: given, ip, mac } = nic as Partial<Record<'network' | 'ip' | 'mac', unknown>>;
    await findUndeclared(context, ['interfaces', at, 'network'], given, (reference) =>
      resolveObject(context, networks, 'network', reference),
    );
    const macOwner = typeof mac === 'string' && (await otherDomainWith(mac));
    if (macOwner) refuse('mac', `the domain "${macOwner}" has the MAC ${mac}`);

    const name: unknown = given && nameOf(given as Reference);
    const network = typeof ip === 'string' && typeof name === 'string' && (await networkNamed(context, name));
    if (!network || leaving.has(network.handle.uuid)) continue;
    const subnets = findAll(network.xml, 'ip').flatMap((one) => subnetOf(one) ?? []);
    if (isUndeclared(given) && subnets.length > 0 && !subnets.some((subnet) => inSubnet(subnet, ip)))
      refuse('ip', `${ip} is outside the network "${name}"`);
    if (findAll(network.xml, 'ip').some(({ attributes }) => attributes.address === ip))
      refuse('ip', `${ip} is the host's own address on "${name}"`);
    const holder = reservationsIn(network.xml).find(({ xml }) => xml.attributes.ip === ip)?.xml.attributes;
    if (!holder || (object && reservationsOf(object).some((own) => own.mac === holder.mac))) continue;
    const users = holder.mac ? await domainsWithMac(context, holder.mac) : [];
    const conflict = holder.mac && (await otherDomainWith(holder.mac));
    const isFree = users.length > 0 ? !conflict : holder.mac === (mac ?? macForReservation(name, ip));
    if (!isFree)
      refuse(
        'ip',
        `"${name}" has reserved ${ip} for ${conflict ? `the domain "${conflict}"` : (holder.mac ?? holder.name)}`,
      );
  }
}

export async function check(context: DomainCheckContext): Promise<void> {
  await checkStorage(context);
  if (context.action === 'delete') return;
  await checkHost(context);
  await checkVolumes(context);
  if (context.changed('interfaces')) await checkInterfaces(context);
}
