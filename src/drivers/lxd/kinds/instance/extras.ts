/** What an instance has that its spec does not describe. */

import type { Extra } from '../../../../sdk/index.ts';
import { settled } from '../moves/marker.ts';
import { withoutBorrowed } from '../nics/borrowed.ts';
import { pluggedIn } from '../nics/unplugged.ts';
import { pick } from '../shared/config.ts';
import { addedDescription, addedDevices, addedKeys, snapshotsAndBackups } from '../shared/extras.ts';
import { type Host, idOf, isTrue, nameIn } from '../shared/scope.ts';
import { unstashed } from '../trash/stash.ts';
import type { TrackedInstance } from './contexts.ts';
import { firstBootConfig, reseededKeys } from './first-boot.ts';
import { findInstance, type Instance, movedRoot, namesOf } from './read.ts';
import { configOf } from './schema.ts';

function firmwareState({ type, expanded_config, expanded_devices }: Instance): Extra[] {
  const hasNvram = type === 'virtual-machine' && !isTrue(expanded_config['security.csm']);
  const tpms = Object.keys(expanded_devices).filter((name) => expanded_devices[name]?.type === 'tpm');
  return [...(hasNvram ? ['its UEFI variables (NVRAM)'] : []), ...tpms.map((name) => `the state of TPM "${name}"`)].map(
    (what) => ({ what, own: true }),
  );
}

export async function extras(host: Host, object: TrackedInstance): Promise<Extra[]> {
  const { spec, formerSpecs } = object;
  const found = await findInstance(host, object);
  if (!found || found.mayBeCopy) return [];
  const { route, instance } = found;
  const { config, devices, profiles, snapshots, backups } = withoutBorrowed(
    pluggedIn(unstashed(settled(instance), spec.devices)),
  );
  const declaredKeys = [
    reseededKeys(instance),
    ...formerSpecs.map((one) => ({ ...firstBootConfig(host.client, one), ...configOf(one) })),
  ];
  const declaredProfiles = formerSpecs.flatMap((one) => one.profiles?.map(nameIn) ?? ['default']);
  const id = idOf(host, route.project, instance.name);
  const moved = movedRoot(instance, object);
  return [
    ...(await snapshotsAndBackups(host, { route, id, config: instance.expanded_config, snapshots, backups })),
    ...(instance.status === 'Stopped' && instance.stateful ? [{ what: 'saved memory' }] : []),
    ...firmwareState(instance),
    // Somebody who renames a kept instance means to rescue it.
    ...(object.kept && !namesOf(object).includes(instance.name) ? [{ what: `the name "${instance.name}"` }] : []),
    ...(moved ? [{ what: `root disk in the pool "${moved.pool}"` }] : []),
    ...addedDevices(
      devices,
      formerSpecs.map((one) => one.devices),
    ),
    ...addedKeys(
      pick(config, (key) => !/^(volatile|image)\./.test(key)),
      declaredKeys,
    ),
    ...profiles
      .filter((name) => !declaredProfiles.includes(name))
      .map((name) => ({ what: `use of profile "${name}"` })),
    ...addedDescription(instance.description, formerSpecs),
  ];
}
