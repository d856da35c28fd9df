import { hasUnknown, known, nameOf } from '../../../../../sdk/index.ts';
import { reportingAt } from '../../../../../toolkit/checks.ts';
import type { Path } from '../../../../../util/json.ts';
import { suggest } from '../../../../../util/suggest.ts';
import { formatSize, GiB, MiB } from '../../../../../util/units.ts';
import { get } from '../../../api/collection.ts';
import { foreignHolders } from '../../cinder/check.ts';
import { isBusy, type Volume, volumes } from '../../cinder/collection.ts';
import { checkImage } from '../../glance/check.ts';
import { diskBytesFor, type ImageNeeds } from '../../glance/collection.ts';
import { checkAddressIsFree, foreignServer } from '../../neutron/blockers.ts';
import { networks, ports, securityGroups } from '../../neutron/collections.ts';
import type { Check } from '../../shared/contexts.ts';
import { refuseDelete } from '../../shared/extras.ts';
import { checkQuota } from '../../shared/quota.ts';
import { checkReference, checkReferences } from '../../shared/references.ts';
import { zonesOf } from '../../shared/zones.ts';
import { type Flavor, keypairs, type Server, serverGroups, servers } from '../collections.ts';
import { isBusy as isServerBusy } from './actions.ts';
import { checkKeep, checkRestore } from './check-trash.ts';
import type { ServerCheck } from './contexts.ts';
import { volumesOf } from './extras.ts';
import { awaitsConfirmation, chooseFlavor, type FlavorNeeds, hasOutgrown } from './flavor.ts';
import { checkZoneChange } from './keep-data/zone.ts';
import type { Spec } from './schema.ts';

/** Stands for an image that the plan has yet to make or change. */
const ANY_IMAGE: ImageNeeds = { min_disk: 0, min_ram: 0 };

async function plannedFlavor(context: Check<Spec>, needs: FlavorNeeds): Promise<Flavor | undefined> {
  const { flavor, vcpus, memory } = context.spec;
  if (!context.changed('flavor', 'vcpus', 'memory') || hasUnknown([flavor, vcpus, memory])) return undefined;
  return reportingAt(context, flavor ? ['flavor'] : [], () =>
    chooseFlavor(context, { flavor, vcpus, memory } as Spec, needs),
  );
}

/** An administrator may add a host, as in "zone:host", or give the host alone. */
async function checkZone(context: Check<Spec>, written: string): Promise<void> {
  const [zone] = written.split(':');
  const names = await zonesOf(context, 'Nova');
  if (zone && names && !names.includes(zone))
    context.refuse({
      path: ['availability_zone'],
      message: `there is no availability zone "${zone}"`,
      remedy: suggest(zone, names),
    });
}

async function checkDelete(context: ServerCheck, server: Server): Promise<void> {
  const { object, leaving, inTrash } = context;
  if (server.locked) refuseDelete(context, 'server', 'it is', ['locked'], 'Run "openstack server unlock"');
  if (context.keeps) return checkKeep(context, server);
  const lost: string[] = [];
  for (const { volume, isAtRisk } of await volumesOf(context, server, object?.formerSpecs ?? [])) {
    const goesAnyway = leaving.has(volume.$to) && !inTrash.has(volume.$to);
    if (isAtRisk && !goesAnyway) lost.push(nameOf(volume));
  }
  const remedy = 'Run "openstack server volume update --preserve-on-termination"';
  refuseDelete(context, 'server', 'Nova is set to delete with it the volume', lost, remedy);
}

async function checkVolume(context: Check<Spec>, reference: unknown, path: Path): Promise<Volume | undefined> {
  const volume = await checkReference(context, volumes, reference, path);
  const [holder] = volume && !volume.multiattach ? await foreignHolders(context, volume) : [];
  if (holder)
    context.refuse({ path, message: `the volume is attached to ${holder}`, remedy: 'Detach it there first.' });
  return volume;
}

async function checkDevices(context: Check<Spec>): Promise<void> {
  const { spec, object } = context;
  // A kept server has given up its devices, and others may have taken them since.
  const changed = (field: keyof Spec) => context.changed(field) || !!object?.kept;
  for (const [at, volume] of (changed('volumes') && known(spec.volumes)?.entries()) || [])
    await checkVolume(context, volume, ['volumes', at]);
  const root = known(known(spec.boot_volume)?.volume);
  const volume = context.changed('boot_volume')
    ? await checkVolume(context, root, ['boot_volume', 'volume'])
    : undefined;
  if (volume?.bootable === 'false' && !isBusy(volume))
    context.refuse({
      path: ['boot_volume', 'volume'],
      message: 'the volume is not bootable',
      remedy: 'Fill it from an image, or run "openstack volume set --bootable".',
    });
  for (const [at, nic] of (changed('interfaces') && known(spec.interfaces)?.entries()) || []) {
    const { port, network, address } = known(nic) ?? {};
    const path = ['interfaces', at, 'port'];
    const holder = await foreignServer(context, (await checkReference(context, ports, port, path))?.device_id ?? '');
    if (holder) context.refuse({ path, message: `the port is in use by ${holder}`, remedy: 'Detach it there first.' });
    await checkReference(context, networks, network, ['interfaces', at, 'network']);
    await checkAddressIsFree(context, network, address, ['interfaces', at, 'address']);
  }
}

/** A flavor with no disk gives the root disk the size of its image. */
function checkFlavor({ spec, refuse, warn }: Check<Spec>, flavor: Flavor, { image, current }: FlavorNeeds): void {
  const tooSmall = (why: string) =>
    refuse({
      path: spec.flavor ? ['flavor'] : [],
      message: `the flavor ${flavor.name} is too small: ${why}`,
      remedy: 'Choose a larger one.',
    });
  const disk = image ? diskBytesFor(image) : 0;
  if (image && flavor.disk === 0)
    warn({
      path: ['flavor'],
      message: `the flavor ${flavor.name} has no disk, and most clouds let only administrators boot an image on it`,
      remedy: 'Use boot_volume, or a flavor with a disk.',
    });
  if (image && flavor.ram < image.min_ram) tooSmall(`the image needs ${formatSize(image.min_ram * MiB)} of memory`);
  if (flavor.disk > 0 && flavor.disk * GiB < disk) tooSmall(`the image needs a disk of ${formatSize(disk)}`);
  if (current && !isServerBusy(current) && !awaitsConfirmation(current) && hasOutgrown(current, flavor))
    tooSmall('a root disk cannot shrink');
}

export async function checkServer(context: ServerCheck): Promise<void> {
  const { spec, object, action, changed } = context;
  const current =
    object?.id && (action === 'update' || action === 'delete') ? await get(context, servers, object.id) : undefined;
  if (action === 'delete') return current && checkDelete(context, current);
  await checkReferences(context, { security_groups: securityGroups, keypair: keypairs, server_group: serverGroups });
  const image = changed('image') ? await checkImage(context, spec.image, ['image']) : undefined;
  await checkDevices(context);
  if (object?.kept && current) await checkRestore(context, current);
  if (changed('availability_zone') && typeof spec.availability_zone === 'string') {
    await checkZone(context, spec.availability_zone);
    if (current) await checkZoneChange(context, current, spec.availability_zone);
  }

  await checkQuota(context, servers, 'instances');
  const needs = { image: image ?? (spec.image && !current ? ANY_IMAGE : undefined), current };
  const flavor = await plannedFlavor(context, needs);
  if (!flavor) return;
  checkFlavor(context, flavor, needs);
  for (const [quota, measure] of [
    ['cores', 'vcpus'],
    ['ram', 'ram'],
  ] as const) {
    const share = (server: Server | undefined) => server?.flavor?.[measure] ?? 0;
    await checkQuota(context, servers, quota, flavor[measure] - share(current), share);
  }
}
