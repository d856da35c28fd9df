import * as z from 'zod';
import { claim, defineKind, type LockRequest, type Observation, type StepContext } from '../../engine/contract.ts';
import { textLike } from '../../manifest/fields.ts';
import { element, serialise, textAt } from '../../support/xml.ts';
import { retry } from '../../transport/wait.ts';
import type { LibvirtClient } from './client.ts';
import { findByUuid, type Host, objectName, searchFamily } from './objects.ts';
import { ensure, LibvirtError, unlessMissing } from './rpc/errors.ts';
import { type PoolHandle, pools } from './rpc/procedures.ts';

const schema = z.strictObject({
  name: objectName.describe('Its name on the host.'),
  type: z.enum(['dir']).default('dir').describe('How it stores volumes.'),
  path: textLike(/^\//, 'Write an absolute path on the host.')
    .transform((path) => path.replace(/\/+/g, '/').replace(/(.)\/$/, '$1'))
    .optional()
    .describe('Its folder on the host. Defaults to /var/lib/libvirt/images/NAME.'),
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

export async function isLogical(host: Host, pool: PoolHandle): Promise<boolean> {
  const xml = await host.once(`pool ${pool.uuid}`, () => host.client.xml(pools.xml, { pool, flags: 0 }));
  return xml.attributes.type === 'logical';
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
    host.client.xml(pools.xml, { pool: handle, flags: 0 }),
    isActive(host, handle),
    host.client.call(pools.autostart, handle),
  ]);
  const path = textAt(xml, 'target/path') ?? null;
  const values = {
    name: handle.name,
    type: xml.attributes.type as Spec['type'],
    path,
    running,
    autostart: autostart === 1,
  };
  return { id: handle.uuid, values, attributes: { path } };
}

async function start(context: StepContext<LibvirtClient, Spec>, handle: PoolHandle): Promise<void> {
  const build = () =>
    ensure(context.client.call(pools.build, { pool: handle, flags: 0 }), () => isActive(context, handle));
  await context.step('build', build);
  await context.step('start', () => startPool(context, handle), poolLock(handle, 'exclusive'));
}

export const pool = defineKind<LibvirtClient, Spec>({
  name: 'libvirt.pool',
  description: 'A storage pool.',
  schema,
  attributes: { path: 'Its folder on the host.' },
  rules: { name: 'replace', type: 'replace', path: 'replace', running: 'live', autostart: 'none' },
  removal: 'none',
  expand: (spec) => ({
    ...spec,
    path: spec.path ?? (typeof spec.name === 'string' ? `/var/lib/libvirt/images/${spec.name}` : spec.name),
  }),
  claims: ({ name, path }) => [claim('pool name', 'name', name), claim('pool path', 'path', path)],

  async observe(host, { id, mark }) {
    const handle = await findByUuid(host, pools, id ?? mark.token);
    return handle && unlessMissing(read(host, handle));
  },

  search: (host, text) => searchFamily(host, pools, text, (handle) => unlessMissing(read(host, handle))),

  async check(context) {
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

  async create(context) {
    const { client, spec, object } = context;
    const xml = element(
      'pool',
      { type: spec.type },
      element('name', {}, spec.name),
      element('uuid', {}, object.mark.token),
      element('target', {}, element('path', {}, spec.path)),
    );
    const uuid = await context.make(
      'define',
      async () => (await client.call(pools.define, { xml: serialise(xml), flags: 0 })).uuid,
    );
    const handle = { name: spec.name, uuid };
    if (spec.running) await start(context, handle);
    if (spec.autostart) await context.step('autostart', () => client.call(pools.setAutostart, { pool: handle, on: 1 }));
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
          context.notice(`${object.spec.path} holds other files, and was left on the host.`);
      });
    await context.step('remove folder', erase, locks);
    await context.step('undefine', () => unlessMissing(client.call(pools.undefine, handle)), locks);
  },
});
