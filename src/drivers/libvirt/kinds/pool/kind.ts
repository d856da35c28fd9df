import * as z from 'zod';
import {
  type CheckContext,
  claim,
  defineKind,
  type ExpandTools,
  hasUnknown,
  known,
  type LockRequest,
  type Maybe,
  type Observation,
  type Planned,
  type StepContext,
  textLike,
} from '../../../../sdk/index.ts';
import { retry } from '../../../../util/wait.ts';
import { attributeAt, type Element, element, serialise, textAt } from '../../../../util/xml.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { findByUuid, type Host, listing, objectName, searchFamily } from '../../api/objects.ts';
import { ensure, LibvirtError, unlessMissing } from '../../api/rpc/errors.ts';
import { type PoolHandle, pools } from '../../api/rpc/procedures.ts';
import { folderOf, isUsualFolder, NoUsualFolder, SYSTEM_IMAGES } from './folder.ts';
import { checkPoolUnused } from './use.ts';

const schema = z.strictObject({
  name: objectName.describe('Its name on the host.'),
  type: z
    .enum(['dir', 'logical', 'netfs'])
    .default('dir')
    .describe('A folder, an LVM volume group, or a network share.'),
  path: textLike(/^\//, 'Write an absolute path on the host.')
    .transform((path) => path.replace(/\/+/g, '/').replace(/(.)\/$/, '$1'))
    .optional()
    .describe(
      'Its folder, or where its share is mounted. Defaults to /var/lib/libvirt/images/NAME, or in a session to ~/.local/share/libvirt/images/NAME.',
    ),
  volume_group: textLike(/^[\w+.][\w+.-]*$/, 'Write the name that vgs shows.')
    .optional()
    .describe('For logical: a volume group that exists, and that outlives the pool. Defaults to its name.'),
  server: z.string().min(1).optional().describe('For netfs: the file server.'),
  export: z.string().min(1).optional().describe("For netfs: the share's path on the server."),
  protocol: z.enum(['nfs', 'cifs', 'glusterfs']).optional().describe('For netfs. Defaults to nfs.'),
  running: z.boolean().default(true).describe('Whether it is active.'),
  autostart: z.boolean().default(true).describe('Whether it starts with the host.'),
});

type Spec = z.output<typeof schema>;

/** Work on volumes shares a pool. A refresh, which fails beside such work, has it alone. */
export function poolLock({ uuid }: PoolHandle, mode: LockRequest['mode']): LockRequest[] {
  return [{ name: `libvirt pool ${uuid}`, mode }];
}

/** Other users and machines hold none of our locks. */
export function whenNotBusy<T>({ signal }: Host, call: () => Promise<T>): Promise<T> {
  return retry(
    call,
    (error) => error instanceof LibvirtError && /asynchronous jobs|still (in use|being allocated)/.test(error.message),
    { signal },
  );
}

function readPool(host: Host, pool: PoolHandle): Promise<Element> {
  return host.once(`pool ${pool.uuid}`, () => host.client.xml(pools.xml, { pool, flags: 0 }));
}

export async function isLogical(host: Host, pool: PoolHandle): Promise<boolean> {
  return (await readPool(host, pool)).attributes.type === 'logical';
}

async function isActive({ client }: Host, handle: PoolHandle): Promise<boolean> {
  return (await client.call(pools.isActive, handle)) === 1;
}

export function startPool(host: Host, handle: PoolHandle): Promise<void> {
  return ensure(host.client.call(pools.start, { pool: handle, flags: 0 }), () => isActive(host, handle));
}

function stop(host: Host, handle: PoolHandle): Promise<void> {
  const stopping = whenNotBusy(host, () => host.client.call(pools.stop, handle));
  return ensure(stopping, async () => !(await isActive(host, handle)));
}

async function read(host: Host, handle: PoolHandle): Promise<Observation<Spec>> {
  const [xml, running, autostart] = await Promise.all([
    readPool(host, handle),
    isActive(host, handle),
    host.client.call(pools.autostart, handle),
  ]);
  const path = textAt(xml, 'target/path') ?? null;
  const values = {
    name: handle.name,
    type: xml.attributes.type as Spec['type'],
    path,
    volume_group: textAt(xml, 'source/name') ?? null,
    server: attributeAt(xml, 'source/host', 'name') ?? null,
    export: attributeAt(xml, 'source/dir', 'path') ?? null,
    protocol: xml.attributes.type === 'netfs' ? (attributeAt(xml, 'source/format', 'type') as Spec['protocol']) : null,
    running,
    autostart: autostart === 1,
  };
  return { id: handle.uuid, values, attributes: { path } };
}

async function start(context: StepContext<LibvirtClient, Spec> & { spec: Spec }, handle: PoolHandle): Promise<void> {
  const build = () =>
    ensure(context.client.call(pools.build, { pool: handle, flags: 0 }), () => isActive(context, handle));
  // Building a logical pool would format disks.
  if (context.spec.type !== 'logical') await context.step('build', build);
  await context.step('start', () => startPool(context, handle), poolLock(handle, 'exclusive'));
}

const under = (folder: string, name: Maybe<string>) => (typeof name === 'string' ? `${folder}/${name}` : name);

const ONLY_FOR = { volume_group: 'logical', server: 'netfs', export: 'netfs', protocol: 'netfs' } as const;

function expand(spec: Planned<Spec>, { refuse }: ExpandTools): Planned<Spec> {
  const type = known(spec.type);
  for (const field of Object.keys(ONLY_FOR) as (keyof typeof ONLY_FOR)[]) {
    const remedy = `Add "type: ${ONLY_FOR[field]}", or remove it.`;
    if (type && spec[field] !== undefined && type !== ONLY_FOR[field])
      refuse({ path: [field], message: `a ${type} pool has no ${field}`, remedy });
  }
  if (type === 'netfs' && (spec.server === undefined || spec.export === undefined))
    refuse({ path: [], message: 'a netfs pool needs server and export', remedy: 'Say which share to mount.' });
  if (type === 'logical' && spec.path !== undefined)
    refuse({ path: ['path'], message: 'a logical pool has no folder', remedy: 'Give volume_group instead.' });
  const volume_group = spec.volume_group ?? spec.name;
  if (type === 'logical') return { ...spec, volume_group, path: under('/dev', volume_group) };
  return type === 'netfs' ? { ...spec, protocol: spec.protocol ?? 'nfs' } : spec;
}

function sourceOf({ type, volume_group, server, export: path, protocol }: Spec): Element | false {
  if (type === 'logical')
    return element('source', {}, element('name', {}, volume_group), element('format', { type: 'lvm2' }));
  const share = [element('host', { name: server }), element('dir', { path }), element('format', { type: protocol })];
  return type === 'netfs' && element('source', {}, share);
}

async function checkPathIsFree(context: CheckContext<LibvirtClient, Spec>): Promise<void> {
  const { spec, leaving } = context;
  if (hasUnknown([spec.name, spec.path])) return;
  const path = await folderOf(context, spec as Spec).catch((error: unknown) => {
    if (!(error instanceof NoUsualFolder)) throw error;
    context.refuse({ path: [], message: error.message, remedy: error.remedy });
  });
  if (!path) return;
  for (const other of (await listing(context, pools)).all) {
    if (other.name === spec.name || leaving.has(other.uuid)) continue;
    if (textAt(await unlessMissing(readPool(context, other)), 'target/path') !== path) continue;
    const remedy = `Choose another path, or use that pool by writing "pool: ${other.name}".`;
    context.refuse({ path: ['path'], message: `the pool "${other.name}" is already at ${path}`, remedy });
  }
}

export const pool = defineKind<LibvirtClient, Spec>({
  meta: {
    name: 'libvirt.pool',
    description: 'A storage pool.',
    schema,
    attributes: { path: 'Its folder on the host.' },
    rules: {
      name: 'replace',
      type: 'replace',
      path: {
        effect: ({ before, after }, seen) =>
          after === undefined && isUsualFolder(String(before), String(seen?.values.name)) ? 'ignore' : 'replace',
      },
      volume_group: 'replace',
      server: 'replace',
      export: 'replace',
      protocol: 'replace',
      running: 'live',
      autostart: 'none',
    },
    removal: 'none',
  },

  plan: {
    expand,

    claims: ({ name, path }) => [
      claim('pool name', 'name', name),
      claim('pool path', 'path', path ?? under(SYSTEM_IMAGES, name)),
    ],
  },

  read: {
    async observe(host, { id, mark }) {
      const handle = await findByUuid(host, pools, id ?? mark.token);
      return handle && unlessMissing(read(host, handle));
    },

    search: (host, text) => searchFamily(host, pools, text, (handle) => unlessMissing(read(host, handle))),

    async check(context) {
      if (context.action === 'delete') return checkPoolUnused(context);
      if (context.action !== 'update') await checkPathIsFree(context);
      const handle =
        context.action === 'replace' && context.object?.id && (await findByUuid(context, pools, context.object.id));
      if (!handle || !(await isActive(context, handle))) return;
      const held = await context.client.call(pools.volumes, { pool: handle, wanted: 1, flags: 0 });
      if (held.length === 0 || !context.object?.done.includes('start')) return;
      context.refuse({
        path: [],
        message: `the pool would be replaced, but it holds volumes: ${held
          .slice(0, 5)
          .map(({ name }) => name)
          .join(', ')}`,
        remedy: 'Declare a second pool and move the volumes to it, or run "vmctl untaint" if it was tainted.',
      });
    },
  },

  write: {
    async create(context) {
      const { client, spec, object } = context;
      const xml = element(
        'pool',
        { type: spec.type },
        element('name', {}, spec.name),
        element('uuid', {}, object.mark.token),
        sourceOf(spec),
        element('target', {}, element('path', {}, await folderOf(context, spec))),
      );
      const uuid = await context.make(
        'define',
        async () => (await client.call(pools.define, { xml: serialise(xml), flags: 0 })).uuid,
      );
      const handle = { name: spec.name, uuid };
      if (spec.running) await start(context, handle);
      if (spec.autostart)
        await context.step('autostart', () => client.call(pools.setAutostart, { pool: handle, on: 1 }));
    },

    async update(context) {
      const { client, spec, seen } = context;
      const handle = { name: spec.name, uuid: context.id };
      if (spec.running && !seen.values.running) await start(context, handle);
      if (!spec.running && seen.values.running)
        await context.step('stop', () => stop(context, handle), poolLock(handle, 'exclusive'));
      if (spec.autostart === seen.values.autostart) return;
      await context.step('autostart', () =>
        client.call(pools.setAutostart, { pool: handle, on: Number(spec.autostart) }),
      );
    },

    async delete(context) {
      const { client, object } = context;
      const handle = await findByUuid(context, pools, object.id ?? object.mark.token);
      if (!handle) return;
      const locks = poolLock(handle, 'exclusive');
      await context.step('stop', () => unlessMissing(stop(context, handle)), locks);
      // libvirt removes only an empty folder, so files that are not ours stay.
      const erase = () =>
        client.call(pools.erase, { pool: handle, flags: 0 }).catch((error: unknown) => {
          if (!(error instanceof LibvirtError)) throw error;
          if (/not empty/i.test(error.message))
            context.notice(`The folder of the pool "${handle.name}" holds other files, and was left on the host.`);
        });
      if (object.spec.type !== 'logical') await context.step('remove folder', erase, locks);
      await context.step('undefine', () => unlessMissing(client.call(pools.undefine, handle)), locks);
    },
  },

  adoption: {
    async declare(_, { values }) {
      if (!schema.shape.type.safeParse(values.type).success) return undefined;
      const protocol = schema.shape.protocol.safeParse(values.protocol).data;
      return { fields: { ...values, protocol, path: values.type === 'logical' ? undefined : values.path } };
    },
  },
});
