/** A lab cannot mount a share, so the source's pool is a mock. */
import { expect, test } from 'vitest';
import { refuseCopyOntoItself } from '../../../src/drivers/libvirt/kinds/volume/move/shared-storage.ts';
import { parseXml } from '../../../src/util/xml.ts';

const POOL = '<pool type="netfs"><source><host name="nas"/><dir path="/vms"/></source></pool>';

function assess(name, planned) {
  const client = { call: async () => ({}), xml: async () => parseXml(POOL) };
  const source = { client, once: (_, read) => read(), object: { mark: { address: 'data' } } };
  const plannedAt = (address) => ({ share: { type: 'netfs', server: 'nas', export: '/vms', ...planned } })[address];
  const context = { source, sameHost: false, spec: { name, pool: { address: 'share' } }, plannedAt };
  return refuseCopyOntoItself(context, { path: '/mnt/data', handle: { pool: 'share', name: 'data' } }, undefined);
}

test('a volume cannot move under its name into a new pool that mounts the same export', async () => {
  await expect(assess('data', {})).rejects.toThrow('its copy would be that very file');
  await expect(assess('other', {})).resolves.toBeUndefined();
  await expect(assess('data', { export: '/other' })).resolves.toBeUndefined();
  await expect(assess('data', { server: 'other' })).resolves.toBeUndefined();
});
