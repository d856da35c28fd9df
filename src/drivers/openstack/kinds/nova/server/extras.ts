/** What others have added to a server. */

import type { Reference } from '../../../../../sdk/index.ts';
import { get, type Host } from '../../../api/collection.ts';
import { volumes } from '../../cinder/collection.ts';
import { isMadeByNova, portsOf } from '../../neutron/devices.ts';
import { addedToPort } from '../../neutron/port/extras.ts';
import { keysAdded, tagsAdded } from '../../shared/extras.ts';
import { withoutMark } from '../../shared/metadata.ts';
import { referenceFor, refersToSame } from '../../shared/references.ts';
import type { Server } from '../collections.ts';
import { interfacesOf, pairInterfaces } from './interfaces.ts';
import type { Spec } from './schema.ts';
import { snapshotsGoingWith } from './snapshots/snapshots.ts';

export async function volumesOf(host: Host, server: Server, specs: readonly Spec[]) {
  const written = specs.flatMap((spec): Reference[] => [
    ...spec.volumes,
    ...(spec.boot_volume?.volume ? [spec.boot_volume.volume] : []),
  ]);
  return Promise.all(
    server['os-extended-volumes:volumes_attached'].map(async ({ id, delete_on_termination }) => {
      const volume = await referenceFor(host, volumes, id);
      const shown = delete_on_termination && (await get(host, volumes, id));
      const isDeclared = written.some((one) => refersToSame(one, volume));
      return {
        volume,
        isDeclared,
        goesWithServer: !!delete_on_termination,
        /** Nova would delete it with the server, although a manifest names it or a vmctl state manages it. */
        isAtRisk: !!shown && (isDeclared || !!volumes.markOf?.(shown)),
      };
    }),
  );
}

async function addedInterfaces(host: Host, server: Server, specs: readonly Spec[]): Promise<string[]> {
  const held = await portsOf(host, server.id);
  const pairs = await pairInterfaces(host, interfacesOf(specs), held);
  const declared = [...pairs.values()];
  const labels = held
    .filter((port) => !declared.includes(port))
    .map((port) =>
      isMadeByNova(port) ? `interface ${port.mac_address}` : `attachment of port "${port.name}" (${port.id})`,
    );
  const settings = specs.map(({ security_groups }) => ({ security_groups }));
  for (const [nic, port] of pairs) if (nic.network) labels.push(...(await addedToPort(host, port, settings)));
  return labels;
}

export async function addedToServer(
  host: Host,
  server: Server,
  { formerSpecs }: { formerSpecs: readonly Spec[] },
): Promise<string[]> {
  const attached = (await volumesOf(host, server, formerSpecs)).filter(({ isDeclared }) => !isDeclared);
  return [
    ...(server.status === 'SUSPENDED' ? ['saved memory'] : []),
    ...(await snapshotsGoingWith(host, server)).all.map(({ name }) => `snapshot "${name}"`),
    ...attached.map(
      ({ volume, goesWithServer }) =>
        `${goesWithServer ? '' : 'attachment of '}volume "${volume.name ?? ''}" (${volume.$to})`,
    ),
    ...(await addedInterfaces(host, server, formerSpecs)),
    ...keysAdded(
      'metadata',
      withoutMark(server.metadata),
      formerSpecs.map((spec) => spec.metadata),
    ),
    ...tagsAdded(server, formerSpecs),
  ];
}
