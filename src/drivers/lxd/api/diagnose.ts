import * as z from 'zod';
import type { HealthNote } from '../../../sdk/index.ts';
import type { LxdClient } from './client.ts';

const named = z.object({ name: z.string().optional() });

export async function diagnose(client: LxdClient): Promise<HealthNote[]> {
  const [project, pools] = await Promise.all([
    client.find({ path: ['projects', client.project] }, named),
    client.list({ path: ['storage-pools'] }, named),
  ]);
  return [
    !project && {
      message: `it has no project "${client.project}"`,
      remedy: 'Create it, or change project.',
      fatal: true,
    },
    pools.length === 0 && { message: 'it has no storage pool', remedy: 'Run "lxd init", or declare an lxd.pool.' },
    !client.server.driver.includes('qemu') && {
      message: 'it can run containers, but no virtual machines',
      remedy: 'VMs need QEMU, KVM and the vhost_vsock module.',
    },
  ].filter((note) => note !== false);
}
