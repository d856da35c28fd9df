/** The checks of `vmctl doctor`. */
import type { HealthNote } from '../../../sdk/index.ts';
import { findAll, textAt } from '../../../util/xml.ts';
import type { LibvirtClient } from './client.ts';
import { pools } from './rpc/procedures.ts';

const INACTIVE = 1;

export async function diagnose(client: LibvirtClient): Promise<HealthNote[]> {
  const capabilities = await client.capabilities();
  const arch = textAt(capabilities, 'host/cpu/arch');
  const native = findAll(capabilities, 'guest/arch').find(({ attributes }) => attributes.name === arch);
  const notes: HealthNote[] = [];
  if (!native)
    notes.push({
      message: `it cannot run ${arch} guests`,
      remedy: 'Install QEMU there, and restart libvirtd.',
      fatal: true,
    });
  else if (!findAll(native, 'domain').some(({ attributes }) => attributes.type === 'kvm')) {
    notes.push({
      message: 'it has no KVM, so guests are emulated',
      remedy: 'Turn on virtualisation in its firmware, and load the kvm module.',
    });
  }
  const [all, inactive] = await Promise.all(
    [0, INACTIVE].map((flags) => client.call(pools.list, { wanted: 1, flags })),
  );
  if (!all?.some(({ name }) => name === 'default')) {
    notes.push({
      message: 'it has no pool "default"',
      remedy: 'Declare a libvirt.pool of that name, or give each disk a pool.',
    });
  }
  for (const { name } of inactive ?? [])
    notes.push({ message: `its pool "${name}" is not active`, remedy: 'Start it with virsh pool-start.' });
  return notes;
}
