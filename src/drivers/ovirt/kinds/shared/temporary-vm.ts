/** A stopped, temporary VM, for disk operations that the engine offers only through a VM. */

import { createHash } from 'node:crypto';
import type { Mark } from '../../../../sdk/index.ts';
import { shortToken } from '../../../../sdk/index.ts';
import { add, change, type Host, remove, removeWithDisks, unlocked } from '../../api/calls.ts';
import { type Fields, NIL } from '../../api/entity.ts';

/** The id is derived from the token, so that whatever a crash leaves behind can be found without a note. */
export function temporaryId({ token }: Mark, purpose: 'vm' | 'disk'): string {
  const digits = createHash('sha256').update(`${token} ${purpose}`).digest('hex');
  return digits.replace(/^(.{8})(.{4}).(.{3}).(.{3})(.{12}).*/, '$1-$2-4$3-8$4-$5');
}

export const temporaryVmPath = (mark: Mark) => `/vms/${temporaryId(mark, 'vm')}`;

/** Safe to repeat. */
export async function createTemporaryVm(
  host: Host,
  mark: Mark,
  cluster: string,
  attachment: Fields,
  settings: Fields = {},
) {
  const path = temporaryVmPath(mark);
  const vm = {
    ...settings,
    id: temporaryId(mark, 'vm'),
    name: `vmctl-temporary-${shortToken(mark.token)}`,
    comment: 'The next vmctl apply removes this VM.',
    cluster: { id: cluster },
    template: { id: NIL },
  };
  if (!(await host.client.get(path))) await add(host, '/vms', { vm });
  await unlocked(host, path);
  if ((await host.client.list(`${path}/diskattachments`)).length > 0) return;
  const disk_attachment = { active: true, interface: 'virtio_scsi', ...attachment };
  await change(host, 'POST', `${path}/diskattachments`, { disk_attachment });
}

/** Detaches its disk first, which the engine would otherwise delete with it. */
export async function removeTemporaryVm(host: Host, mark: Mark): Promise<void> {
  const path = temporaryVmPath(mark);
  if (!(await unlocked(host, path))) return;
  for (const { id } of await host.client.list(`${path}/diskattachments`))
    await remove(host, `${path}/diskattachments/${id}?detach_only=true`);
  await removeWithDisks(host, path);
}
