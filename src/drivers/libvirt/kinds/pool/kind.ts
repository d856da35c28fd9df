import { claim, defineKind, type Observation, type StepContext } from '../../../../sdk/index.ts';
import { UserError } from '../../../../util/errors.ts';
import { attributeAt, type Element, element, serialise, textAt } from '../../../../util/xml.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { ensure, LibvirtError, unlessMissing } from '../../api/rpc/errors.ts';
import { type PoolHandle, pools } from '../../api/rpc/procedures.ts';
import { findByUuid, type Host, searchObjects } from '../shared/lookup.ts';
import { deleteFile } from '../volume/bytes.ts';
import { findSidecar, type SidecarNotes } from '../volume/trash/sidecar.ts';
import { check } from './check.ts';
import { folderOf, isDefaultFolder, SYSTEM_IMAGES } from './folder.ts';
import { foreignVolumesIn } from './foreign.ts';
import { isActive, poolLock, readPool, startPool, stop } from './operations.ts';
import { expand, type PoolSpec, schema, under } from './schema.ts';
import { trash } from './trash.ts';

async function read(host: Host, handle: PoolHandle): Promise<Observation<PoolSpec>> {
  const [xml, running, autostart] = await Promise.all([
    readPool(host, handle),
    isActive(host, handle),
    host.client.call(pools.autostart, handle),
  ]);
  const path = textAt(xml, 'target/path') ?? null;
  const values = {
    name: handle.name,
    type: xml.attributes.type as PoolSpec['type'],
    path,
    volume_group: textAt(xml, 'source/name') ?? null,
    server: attributeAt(xml, 'source/host', 'name') ?? null,
    export: attributeAt(xml, 'source/dir', 'path') ?? null,
    protocol:
      xml.attributes.type === 'netfs' ? (attributeAt(xml, 'source/format', 'type') as PoolSpec['protocol']) : null,
    running,
    autostart: autostart === 1,
  };
  return { id: handle.uuid, values, attributes: { path } };
}

async function start(
  context: StepContext<LibvirtClient, PoolSpec> & { spec: PoolSpec },
  handle: PoolHandle,
): Promise<void> {
  const build = () =>
    ensure(context.client.call(pools.build, { pool: handle, flags: 0 }), () => isActive(context, handle));
  // Building a logical pool would format disks.
  if (context.spec.type !== 'logical') await context.step('build', build);
  await context.step('start', () => startPool(context, handle), poolLock(handle, 'exclusive'));
}

function sourceOf({ type, volume_group, server, export: path, protocol }: PoolSpec): Element | false {
  if (type === 'logical')
    return element('source', {}, element('name', {}, volume_group), element('format', { type: 'lvm2' }));
  const share = [element('host', { name: server }), element('dir', { path }), element('format', { type: protocol })];
  return type === 'netfs' && element('source', {}, share);
}

export const pool = defineKind<LibvirtClient, PoolSpec, SidecarNotes>({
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
          after === undefined && isDefaultFolder(String(before), String(seen?.values.name)) ? 'ignore' : 'replace',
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
    check,

    async observe(host, { id, mark }) {
      const handle = await findByUuid(host, pools, id ?? mark.token);
      return handle && unlessMissing(read(host, handle));
    },

    search: (host, text) => searchObjects(host, pools, text, (handle) => unlessMissing(read(host, handle))),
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
      const stopIfOurs = async () => {
        const problem = (await isActive(context, handle)) && (await foreignVolumesIn(context, handle));
        if (problem) throw new UserError(problem.message, problem.remedy);
        await deleteFile(context, await findSidecar(context, object, handle));
        await stop(context, handle);
      };
      await context.step('stop', () => unlessMissing(stopIfOurs()), locks);
      // libvirt removes only an empty folder, so files that vmctl does not manage are safe.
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

  trash,
  adoption: {
    async declare(_, { values }) {
      if (!schema.shape.type.safeParse(values.type).success) return undefined;
      const protocol = schema.shape.protocol.safeParse(values.protocol).data;
      return { fields: { ...values, protocol, path: values.type === 'logical' ? undefined : values.path } };
    },
  },
});
