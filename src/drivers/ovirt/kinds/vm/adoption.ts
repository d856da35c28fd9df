/** Imports or recovers a VM that this state does not track. */

import type { AdoptionCapability, Declaration } from '../../../../sdk/index.ts';
import { instanceAddress, isReference, known, type Observation, referenceTo } from '../../../../sdk/index.ts';
import { declarable } from '../../../../toolkit/checks.ts';
import { pairBy, refersTo, type Sign } from '../../../../toolkit/matching.ts';
import { isTrashName } from '../../../../toolkit/trash.ts';
import type { Host } from '../../api/calls.ts';
import type { OvirtClient } from '../../api/client.ts';
import { NIL } from '../../api/entity.ts';
import { markOn } from '../shared/marks.ts';
import { isTemporary } from '../shared/users.ts';
import type { VmNotes } from './contexts.ts';
import { type Attachment, attachmentsOf, bootDisk, inheritedIn } from './devices/disks.ts';
import { schema, type VmSpec } from './schema.ts';

/** Returns the disks that came from the template. On a VM that vmctl did not create, only the boot disk counts. */
export function fromTemplate({ id, mark, values }: Observation<VmSpec>, all: readonly Attachment[]): Attachment[] {
  if (mark?.token === id) return inheritedIn(all, { mark, notes: {} });
  const root = values.template?.$to === NIL ? undefined : bootDisk(all);
  return root && !root.disk.flag('shareable') && !markOn(root.disk, 'description') ? [root] : [];
}

/** The engine shows `initialization` only when asked for all content. */
async function firstBootOf(host: Host, { id, values }: Observation<VmSpec>): Promise<Declaration['firstBoot']> {
  const vm = await host.client.get(`/vms/${id}?all_content=true`);
  if (['root_password', 'authorized_ssh_keys', 'user_name'].some((name) => vm?.text(`initialization/${name}`)))
    host.notice(
      `The first-boot user, password and SSH keys of ${values.name} are left out. Add them to cloud_init before you apply.`,
    );
  const script = vm?.text('initialization/custom_script');
  if (!script) return undefined;
  if (script.trimStart().startsWith('{')) return { ignition: script };
  return { cloud_init: { user_data: script.startsWith('#cloud-config') ? script : `#cloud-config\n${script}` } };
}

export const adoption: AdoptionCapability<OvirtClient, VmSpec, VmNotes> = {
  async adopt(host, found, spec) {
    const entries = (known(spec.disks) ?? []).flatMap((entry) => known(entry) ?? []);
    const unnamed = (await attachmentsOf(host, found.id)).filter(
      ({ disk }) =>
        !entries.some(
          (entry) =>
            !entry.owned && isReference(entry.disk) && (refersTo(entry.disk, disk) || entry.disk.name === disk.name),
        ),
    );
    const ownsRoot = entries.some(({ name, owned }) => owned && name === 'root');
    const inherited = ownsRoot ? [] : fromTemplate(found, unnamed);
    const free = unnamed
      .filter((one) => !inherited.includes(one))
      .sort((a, b) => Number(b.wiring.bootable) - Number(a.wiring.bootable))
      .map(({ disk }) => ({ disk, mark: markOn(disk, 'description') }));
    const owned = entries.flatMap(({ name, owned }) => (owned && typeof name === 'string' ? [name] : []));
    type Hint = Sign<string, (typeof free)[number]>;
    const keyOf = (name: string) => instanceAddress('disks', name);
    const byMark: Hint = (name, { mark }) => mark?.address === `${found.mark?.address}.${keyOf(name)}`;
    const byAlias: Hint = (name, { disk, mark }) => !mark && [name, `${found.values.name}-${name}`].includes(disk.name);
    const byOrder: Hint = (_, { disk, mark }) => !mark && !disk.flag('shareable');
    const pairs = pairBy(keyOf, owned, free, found.mark ? [byMark] : [byAlias, byOrder]);
    const parts = Object.fromEntries(
      [...pairs].map(([key, { disk, mark }]) => [key, { id: disk.id, token: mark?.token }]),
    );
    return { parts, notes: { inherited: inherited.map(({ disk }) => disk.id) } };
  },

  async declare(host, found) {
    const {
      name,
      cluster,
      description,
      template,
      clone,
      memory,
      topology,
      running,
      interfaces,
      tags,
      affinity_groups,
    } = found.values;
    if (isTemporary(name) || isTrashName(name ?? '') || name === 'HostedEngine') return undefined;
    const all = await attachmentsOf(host, found.id);
    // A template that has since been deleted has no name to declare.
    const named = template?.name !== undefined && template.$to !== NIL;
    const inherited = named ? fromTemplate(found, all) : [];
    const disks = all
      .filter((one) => one.active && !inherited.includes(one))
      .map(({ disk, wiring }, at, list) => {
        const repeats = list.some((other) => other.disk !== disk && other.disk.name === disk.name);
        return { name: repeats ? `disk${at}` : undefined, disk: referenceTo(disk.id, disk.name), ...wiring };
      });
    const fields = {
      ...{ name, cluster, description, memory, topology, running, disks, tags, affinity_groups },
      ...(named && { template, clone }),
      interfaces: interfaces?.filter(({ profile }) => profile),
    };
    return {
      fields: declarable(schema, fields),
      firstBoot: await firstBootOf(host, found),
      inline: inherited.map(({ disk }) => disk.id),
    };
  },
};
