/** Checks a planned domain against the host. */

import { hasUnknown, known, type Reference } from '../../../../sdk/index.ts';
import type { Path } from '../../../../util/json.ts';
import { suggest } from '../../../../util/suggest.ts';
import { formatSize, KiB, roughSize } from '../../../../util/units.ts';
import { attributeAt, findAll } from '../../../../util/xml.ts';
import { findUndeclared, isUndeclared } from '../shared/checks.ts';
import { resolveVolume } from '../volume/find.ts';
import { refuseIfKept } from '../volume/trash/check.ts';
import { checkInterfaces } from './checks/interfaces.ts';
import { checkHandMade, readPresent } from './checks/present.ts';
import { checkStart } from './checks/start.ts';
import type { DomainCheckContext } from './contexts.ts';
import { checkRename } from './move/rename.ts';
import { checkSpare } from './move/spare.ts';
import type { DomainSpec } from './schema.ts';
import { checkStorage } from './storage/check.ts';
import { LOOPBACK } from './xml/peripherals.ts';
import {
  choices,
  choosePlatform,
  domainCapsOf,
  hasCpuMode,
  isX86,
  type Platform,
  Unavailable,
} from './xml/platform.ts';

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
  const model = known(known(spec.cpu)?.model);
  const models = findAll(domainCaps, 'cpu/mode/model').map(({ text }) => text);
  if (changed('cpu') && model && models.length > 0 && isX86(platform) && !models.includes(model)) {
    const report = spec.running === false ? context.warn : context.refuse;
    report({ path: ['cpu', 'model'], message: `the host has no CPU model "${model}"`, remedy: suggest(model, models) });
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
    for (const [at, item] of ((context.changed(field) || context.object?.kept) &&
      known(context.spec[field])?.entries()) ||
      []) {
      const { volume, pool } = known(item) ?? {};
      if (pool !== undefined && !isUndeclared(pool)) continue;
      const found = await findUndeclared(context, [field, at, 'volume'], volume, (given) =>
        resolveVolume(context, given, pool as Reference | undefined),
      );
      if (found) refuseIfKept(context, [field, at, 'volume'], found);
      if (found && !found.path.startsWith('/'))
        context.refuse({
          path: [field, at, 'volume'],
          message: `${found.path} is a network volume, and vmctl attaches only files and devices`,
          remedy: 'Attach it with xml_patch.',
        });
    }
  }
}

export async function check(context: DomainCheckContext): Promise<void> {
  await checkStorage(context);
  if (context.action === 'delete') return checkSpare(context);
  await checkHost(context);
  await checkVolumes(context);
  const present = await readPresent(context);
  if (context.changed('interfaces') || context.object?.kept) await checkInterfaces(context, present);
  if (present && context.action === 'update') await checkHandMade(context, present);
  if (present) await checkRename(context);
  await checkStart(context, present);
}
