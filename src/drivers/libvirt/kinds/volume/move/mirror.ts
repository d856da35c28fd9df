/** Copies the disk of a running domain with a block job. QEMU sends each write of the guest to both files until it ends. */
import type { LockRequest } from '../../../../../sdk/index.ts';
import { progressMeter } from '../../../../../toolkit/images/extents.ts';
import { HostError } from '../../../../../util/errors.ts';
import { poll } from '../../../../../util/wait.ts';
import { type Element, element, find, findAll, serialise } from '../../../../../util/xml.ts';
import { ensure, unlessMissing, unlessRefused } from '../../../api/rpc/errors.ts';
import { blockJobs, type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import { thawIfFrozen } from '../../domain/snapshots/freeze.ts';
import { readLive } from '../../domain/xml/definition.ts';
import { sourceOf, targetOf } from '../../domain/xml/identity.ts';
import type { Host } from '../../shared/lookup.ts';
import type { DomainUser } from '../../shared/usage.ts';
import type { VolumeStepContext } from '../contexts.ts';
import type { VolumeFacts } from '../find.ts';
import type { Link } from './source.ts';

const COPY = { shallow: 1, reuseFile: 2, transientJob: 4 } as const;
const PIVOT = 2;

export interface RunningDisk {
  readonly domain: DomainHandle;
  readonly target: string;
  readonly device: Element;
}

/** A pivot rewrites the stored definition, as vmctl does for the domain's other disks at the same time. */
export const domainLock = ({ uuid }: DomainHandle): LockRequest[] => [
  { name: `libvirt domain ${uuid}`, mode: 'exclusive' },
];

/** The disks and drives of running domains that have one of these sources. */
export function runningDisks(users: readonly DomainUser[], sources: readonly string[]): RunningDisk[] {
  return users.flatMap(({ domain, live }) =>
    findAll(live, 'devices/disk')
      .filter((device) => sources.includes(sourceOf(device) ?? ''))
      .map((device) => ({ domain, device, target: targetOf(device) ?? '' })),
  );
}

async function readDisk(host: Host, { domain, target }: Omit<RunningDisk, 'device'>): Promise<Element | undefined> {
  return findAll(await unlessMissing(readLive(host, domain)), 'devices/disk').find((one) => targetOf(one) === target);
}

async function jobInto(host: Host, disk: Omit<RunningDisk, 'device'>, path: string | undefined) {
  const job = find(await readDisk(host, disk), 'mirror');
  return job && sourceOf(job) === path ? job : undefined;
}

const jobEnded = ({ domain, target }: RunningDisk) =>
  new HostError(
    `the block copy of disk ${target} of the domain "${domain.name}" has ended early`,
    'refused',
    'Check the free space of the pool, and that the domain still runs. Then apply again.',
  );

/** Returns once `copy` has all that the guest sees. With `shallow`, it is an overlay on a base equal to the disk's. */
export async function mirror(context: VolumeStepContext, disk: RunningDisk, copy: Link, shallow: boolean) {
  const { client, signal } = context;
  const { domain, target } = disk;
  const { path, block } = copy.file;
  const source = element('source', block ? { dev: path } : { file: path });
  const xml = element('disk', { type: block ? 'block' : 'file' }, element('driver', { type: copy.format }), source);
  const flags = COPY.reuseFile | COPY.transientJob | (shallow ? COPY.shallow : 0);
  let meter: ((doneBytes: number) => void) | undefined;
  const isReady = async () => {
    const job = await jobInto(context, disk, path);
    if (!job) throw jobEnded(disk);
    if (job.attributes.ready === 'yes') return true;
    const { done = 0, total = 0 } =
      (await unlessRefused(client.call(blockJobs.info, { domain, target, flags: 0 }))) ?? {};
    if (total > 0) meter ??= progressMeter(total, (text) => context.progress(`copying disk ${target}: ${text}`));
    meter?.(done);
    return false;
  };
  await context.note({ mirror: { domain: domain.uuid, target } });
  await context.step('mirror', async () => {
    await client.call(blockJobs.copy, { domain, target, xml: serialise(xml), parameters: 0, flags });
    await poll(isReady, { signal }).catch(async (error: unknown) => {
      // Or else the job would go on, and double the guest's writes, until the next apply.
      if (signal.aborted) await unlessRefused(client.call(blockJobs.end, { domain, target, flags: 0 }));
      throw error;
    });
  });
}

/** The guest goes on with the copy. */
export async function pivot(context: VolumeStepContext, disk: RunningDisk, copy: VolumeFacts): Promise<void> {
  const { domain, target } = disk;
  const work = async () => {
    await context.client.call(blockJobs.end, { domain, target, flags: PIVOT });
    const device = await readDisk(context, disk);
    if (!device || sourceOf(device) !== copy.path) throw jobEnded(disk);
  };
  await context.step('pivot', work, domainLock(domain));
  await context.note({ mirror: undefined });
}

async function notedDisk(host: Host, { mirror: noted }: VolumeStepContext['object']['notes']) {
  const domain = noted && (await unlessMissing(host.client.call(domains.byUuid, noted.domain)));
  return noted && domain && { domain, target: noted.target };
}

/** A pivot goes on after its caller is killed. */
export async function awaitPivot(host: Host, { id, notes }: VolumeStepContext['object']): Promise<void> {
  const disk = await notedDisk(host, notes);
  if (disk) await poll(async () => (await jobInto(host, disk, id))?.attributes.ready !== 'pivot', host);
}

/** Takes back what an interrupted copy has left in a running domain. The guest stays on its own disk. */
export async function endMirror(context: VolumeStepContext): Promise<void> {
  const { id, notes } = context.object;
  const disk = await notedDisk(context, notes);
  if (disk) await thawIfFrozen(context, disk.domain);
  if (disk && (await jobInto(context, disk, id))) {
    const end = () => context.client.call(blockJobs.end, { ...disk, flags: 0 });
    await context.step('end mirror', () => ensure(end(), async () => !(await jobInto(context, disk, id))));
  }
  if (notes.mirror) await context.note({ mirror: undefined, frozen: undefined });
}
