import { expect, test } from 'vitest';
import { call, get, journal, list, turn, until } from '../../../fixtures/labs/ovirt/witness.ts';
import { BARE, byHandOn } from './by-hand.ts';
import { describeOnSimulator, disk, diskSizes, failure, GiB, golden, machine, vmPath } from './support.ts';
import { undo, undoOn } from './undo-support.ts';

const data = { ...disk, size: '1GiB' };
const web = {
  ...machine,
  interfaces: [{ profile: 'ovirtmgmt' }],
  memory: '1GiB',
  root_size: '2GiB',
  disks: [{ disk: '${{ data }}' }],
};

await describeOnSimulator('snapshots on oVirt', (lab, open) => {
  const { snapshot, suspend } = byHandOn(lab);
  const { openWithUndo, approve, disksOf, writeToAll, holders } = undoOn(lab, open);
  const names = async (project) => JSON.parse(await project.ok('snapshot', 'list', '--json')).map(({ name }) => name);
  const create = async (project, name = 'first') => (await project.run('snapshot', 'create', name)).stderr;

  async function applied(resources: object = { golden, data, web }) {
    const project = await openWithUndo(resources);
    await project.apply();
    const vm = await vmPath(lab);
    await until(lab, vm, 'up');
    return { project, vm };
  }

  test('a revert drops later snapshots, spares the disks that it does not hold, and leaves the rest to apply', async () => {
    const { project, vm } = await applied();
    await writeToAll(vm, 'older');
    const said = await create(project);
    expect(said).toContain('leaves out the disk data');
    expect(said).not.toContain('No guest agent');
    expect((await list(lab, `${vm}/snapshots`))[1]).toMatchObject({ persist_memorystate: 'false' });
    const grown = { ...web, memory: '2GiB', root_size: '3GiB', disks: [...web.disks, { name: 'more', size: '1GiB' }] };
    await project.write({ undo, resources: { golden, data, web: grown } }).apply();
    await create(project, 'second');
    await create(project, 'third');
    await writeToAll(vm, 'newer');
    const disks = await disksOf(vm);

    const shown = await approve(project, 'snapshot', 'revert', 'first');
    for (const words of ['later snapshot "second"', 'later snapshot "third"', 'disk web-more is not in the snapshot'])
      expect(shown).toContain(words);
    expect([await names(project), await disksOf(vm)]).toEqual([['first'], disks]);
    expect([holders('older').length, holders('newer').length]).toEqual([1, 2]);
    expect(await project.actions()).toEqual(['update web']);
    await project.apply();
    expect([await diskSizes(lab), await project.plan()]).toEqual([[3 * GiB, GiB, GiB], []]);

    await project.apply('--replace', 'web');
    await approve(project, 'undo');
    expect([await names(project), await disksOf(vm)]).toEqual([['first'], disks]);
  });

  test('a revert leaves the marks that a move has written since', async () => {
    const own = { ...machine, disks: [{ name: 'own', size: '1GiB' }] };
    const { project, vm } = await applied({ golden, web: own });
    await create(project);
    await project.ok('state', 'mv', 'web', 'site');
    await project.write({ undo, resources: { golden, site: own } }).apply();
    const marks = async () => [(await get(lab, vm)).comment, (await list(lab, '/disks')).map((one) => one.description)];
    const before = await marks();
    await approve(project, 'snapshot', 'revert', 'first');
    expect(await marks()).toEqual(before);
  });

  test.each([['apply'], ['destroy']])('%s finishes a revert that stopped in its preview', async (command) => {
    const { project, vm } = await applied();
    const disks = await disksOf(vm);
    await create(project);
    await writeToAll(vm, 'newer');
    await turn(lab, { faults: [{ call: 'POST /vms/*/commitsnapshot', status: 400, times: 1 }] });
    await failure(project, 'snapshot', 'revert', 'first', '--auto-approve');
    await approve(project, command);
    if (command === 'destroy') await approve(project, 'undo');
    expect((await list(lab, `${vm}/snapshots`)).slice(1)).toMatchObject([{ snapshot_status: 'ok' }]);
    expect([await disksOf(vm), holders('newer').length, await project.plan()]).toEqual([disks, 1, []]);
  });

  test('a storage task that fails is reported, and loses no disk', async () => {
    const { project, vm } = await applied();
    const disks = await disksOf(vm);
    await create(project);
    await turn(lab, { snapshotsFail: true });
    expect(await failure(project, 'snapshot', 'create', 'second')).toContain('could not finish the snapshot');
    expect(await failure(project, 'snapshot', 'delete', 'first', '--auto-approve')).toContain('could not merge');
    expect(await failure(project, 'snapshot', 'revert', 'first', '--auto-approve')).toContain('could not go back');
    expect([await names(project), await disksOf(vm)]).toEqual([['first'], disks]);
  });

  test('snapshots by hand may share a name, and a revert that would delete a disk is refused', async () => {
    const { project, vm } = await applied();
    await snapshot(vm);
    await snapshot(vm);
    await create(project);
    const [one, two] = await names(project);
    expect(one).not.toBe(two);
    expect(await failure(project, 'snapshot', 'revert', 'first', '--auto-approve')).toContain(
      'would delete the disk data',
    );
    expect(await approve(project, 'snapshot', 'revert', two)).toContain('the disk data goes back too');
    await approve(project, 'snapshot', 'delete', one);
    expect(await names(project)).toEqual(['before upgrade']);
  });

  test('a VM without an agent or a disk of its own, and one that is suspended or stateless', async () => {
    await turn(lab, { guestAgent: false });
    const { project, vm } = await applied({ data, web: { ...BARE, disks: web.disks } });
    expect(await create(project)).toContain('No guest agent');
    expect(await list(lab, `${vm}/snapshots/${(await list(lab, `${vm}/snapshots`))[1]['@id']}/disks`)).toEqual([]);
    await suspend(vm);
    expect(await create(project, 'second')).toContain('while the VM is suspended');
    await approve(project, 'snapshot', 'revert', 'first');
    await until(lab, vm, 'up');
    await call(lab, 'PUT', vm, { vm: { stateless: true } });
    await project.ok('restart', 'web');
    expect(await create(project, 'second')).toContain('runs stateless');
    expect((await journal(lab)).calls.filter((line) => line.endsWith(' 409'))).toEqual([]);
  });
});
