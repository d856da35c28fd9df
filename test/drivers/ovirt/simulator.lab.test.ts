/** A lenient simulator would let every other oVirt test pass, so these tests check what it refuses. */
import { expect, test } from 'vitest';
import { text } from '../../../fixtures/labs/ovirt/simulator/xml.ts';
import { ask, call, idOf, list, remove, turn, until } from '../../../fixtures/labs/ovirt/witness.ts';
import { describeOnSimulator, GiB } from './support.ts';

const disk = (fields = {}, domain = 'data') => ({
  disk: {
    alias: 'd',
    format: 'cow',
    provisioned_size: GiB,
    storage_domains: { storage_domain: { name: domain } },
    ...fields,
  },
});
const vm = (fields = {}) => ({
  vm: { name: 'v', cluster: { name: 'Default' }, template: { name: 'Blank' }, ...fields },
});

await describeOnSimulator('the oVirt simulator', (lab) => {
  const newDisk = async () => {
    const id = idOf(await call(lab, 'POST', '/disks', disk()));
    await until(lab, `/disks/${id}`, 'ok');
    return id;
  };

  test.each([
    ['an empty disk', '4.5', '/disks', disk({ provisioned_size: 0 }), 400, 'has to be greater than 0'],
    [
      'sparse raw on block storage',
      '4.5',
      '/disks',
      disk({ format: 'raw' }, 'block'),
      409,
      'incompatible with the storage',
    ],
    ['an element that the model lacks', '4.5', '/disks', disk({ size: 1 }), 400, 'usage_message'],
    ['a VM with no template', '4.5', '/vms', vm({ template: undefined }), 400, 'Incomplete parameters'],
    [
      'memory above its maximum',
      '4.5',
      '/vms',
      vm({ memory_policy: { max: GiB / 2 } }),
      409,
      'cannot exceed maximum memory',
    ],
    ['memory below the inherited guarantee', '4.3', '/vms', vm({ memory: GiB / 2 }), 400, 'Guaranteed cannot exceed'],
    [
      'a timeout policy',
      '4.3',
      '/imagetransfers',
      { image_transfer: { timeout_policy: 'cancel' } },
      400,
      'usage_message',
    ],
  ])('refuses %s on %s', async (_, version, path, body, status, words) => {
    await turn(lab, { version });
    expect(await ask(lab, 'POST', path, body)).toMatchObject({ status, raw: expect.stringContaining(words) });
  });

  test.each([
    ['4.5', 'finished_failure'],
    ['4.3', 'gone'],
  ])('on %s, an open transfer locks its disk, and a failed one ends %s and deletes it', async (version, end) => {
    await turn(lab, { version });
    const id = await newDisk();
    const path = `/imagetransfers/${idOf(await call(lab, 'POST', '/imagetransfers', { image_transfer: { disk: { '@id': id } } }))}`;
    expect(text(await until(lab, path, 'transferring'), 'image.@id')).toBe(id);
    expect(await ask(lab, 'DELETE', `/disks/${id}`)).toMatchObject({
      status: 409,
      raw: expect.stringContaining('is being transferred'),
    });
    await call(lab, 'POST', `${path}/finalize`, { action: {} });
    await until(lab, path, end);
    await until(lab, `/disks/${id}`, 'gone');
  });

  test('a disk attaches inactive, a refused action nests its fault, and a VM takes any disk with it', async () => {
    const id = await newDisk();
    const path = `/vms/${idOf(await call(lab, 'POST', '/vms', vm()))}`;
    await call(lab, 'POST', `${path}/diskattachments`, {
      disk_attachment: { interface: 'virtio', disk: { '@id': id } },
    });
    expect(await ask(lab, 'POST', `${path}/start`, { action: {} })).toMatchObject({
      status: 409,
      doc: { status: 'failed', fault: { detail: expect.stringContaining('at least one active disk') } },
    });
    expect(await list(lab, '/vms?search=name%3DV')).toHaveLength(1);
    expect(await list(lab, "/vms?search=name%3Dv'")).toEqual([]);
    await remove(lab, path);
    expect(await ask(lab, 'GET', `/disks/${id}`)).toMatchObject({ status: 404, raw: '' });
  });
});
