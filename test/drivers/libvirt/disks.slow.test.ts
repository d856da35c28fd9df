/** The rarer things that people do to disks. */
import { expect, onTestFinished, test } from 'vitest';
import { startLab } from '../../../fixtures/labs/labs.ts';
import { inLab } from '../../../fixtures/labs/libvirt/guests.ts';
import { inventory, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';
import { disksIn, FOLDER, machine, volume } from './disks.ts';

await describeWithLab('libvirt', 'disks on a shared host', (lab) => {
  const { create, fileOf, info, mebibytes, read, write } = disksIn(lab);
  const withData = (fields = {}, data = {}) => ({
    data: volume('data.qcow2', data),
    vm: machine({ disks: [{ size: '16MiB' }, { volume: '${{ data }}' }], ...fields }),
  });
  const SNAPSHOT = 'snapshot-create-as vm s --disk-only';
  const DATA = `${FOLDER}/data.qcow2`;

  test('a volume keeps its overlay after its machine is gone, for the next machine and for a clone', async () => {
    const project = await create(withData({}, { format: 'raw' }));
    await virsh(lab, SNAPSHOT);
    await write(await fileOf('vdb'), 7);
    const { data } = withData({}, { format: 'raw' });
    await project.edit({ data, copy: volume('copy', { clone: '${{ data }}' }) }).apply();
    expect(await read(`${FOLDER}/copy`)).toBe(7);
    await project.edit(withData({ running: true }, { format: 'raw' })).apply();
    expect(await read(await fileOf('vdb'))).toBe(7);
    expect(await project.plan()).toEqual([]);
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });

  test('a disk with an overlay is unplugged and deleted with it', async () => {
    const disks = [{ size: '16MiB' }, { name: 'more', size: '16MiB', bus: 'usb' }];
    const project = await create({ vm: machine({ disks }) });
    await virsh(lab, `${SNAPSHOT} --no-metadata; start vm`);
    await project.edit({ vm: machine({ running: true, disks: disks.slice(0, 1) }) }).apply();
    expect((await inventory(lab)).filter((line) => line.includes('more'))).toEqual([]);
    expect(await fileOf('vda')).toMatch(/\.s$/);
  });

  test('an undeclared volume is not attached at its older contents', async () => {
    const project = await create({});
    await virsh(lab, 'vol-create-as default theirs.qcow2 16M --format qcow2');
    const edit = (disk, fields = {}) => project.edit({ vm: machine({ disks: [disk], ...fields }) });
    await edit({ volume: 'theirs.qcow2' }).apply();
    await virsh(lab, SNAPSHOT);
    await write(await fileOf('vda'), 7);
    await edit({ volume: 'theirs.qcow2', cache: 'none' }).apply('--deny', 'data-loss');
    const remedy = `{ path: ${FOLDER}/theirs.s, format: qcow2 }`;
    expect(await project.refusal('plan', '--replace', 'vm')).toContain(remedy);
    edit({ name: 'renamed', volume: 'theirs.qcow2' });
    expect(await project.refusal('plan')).toContain(remedy);
    await edit({ path: `${FOLDER}/theirs.s`, format: 'qcow2' }).apply('--replace', 'vm');
    expect(await read(await fileOf('vda'))).toBe(7);
  });

  test('a machine that was snapshotted and undefined is not defined again under its overlays', async () => {
    const project = await create(withData());
    await virsh(lab, `${SNAPSHOT} --no-metadata; undefine vm`);
    expect(await project.refusal('plan')).toContain(`${FOLDER}/data.s is an overlay on ${DATA}`);
  });

  test('a commit is followed, also into the base image, which a delete of the disk then leaves', async () => {
    const project = await create({});
    await virsh(lab, 'vol-create-as default base 16M --format qcow2');
    const resources = (size) => withData({ running: true, disks: [{ base: 'base', size }, { volume: '${{ data }}' }] });
    await project.edit(resources('16MiB')).apply();
    await virsh(lab, SNAPSHOT);
    await project.apply();
    await virsh(lab, 'blockcommit vm vda --active --pivot; blockcommit vm vdb --active --pivot');
    await project.edit(resources('32MiB')).apply('--deny', 'restart');
    expect([await fileOf('vda'), await fileOf('vdb')]).toEqual([`${FOLDER}/base`, DATA]);
    expect(await mebibytes(`${FOLDER}/base`)).toBe(32);
    await project.edit({}).apply();
    expect(await inventory(lab)).toEqual(['file default/base', 'folder default', 'pool default']);
  });

  test('a commit into a declared base image is followed', async () => {
    const project = await create({
      base: volume('base'),
      vm: machine({ running: true, disks: [{ base: '${{ base }}' }] }),
    });
    await virsh(lab, 'blockcommit vm vda --active --pivot');
    expect(await project.plan()).toEqual([]);
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });

  test('a copy outside the pools is followed, and said to stay', async () => {
    const outside = '/var/lib/libvirt/elsewhere.qcow2';
    const project = await create(withData({ running: true }));
    await virsh(lab, `blockcopy vm vdb ${outside} --pivot --transient-job; vol-delete ${DATA}`);
    await project.edit(withData({ running: true }, { size: '32MiB' })).apply('--deny', 'restart');
    await project.apply('--replace', 'vm');
    expect([await fileOf('vdb'), await mebibytes(outside)]).toEqual([outside, 32]);
    await virsh(lab, 'destroy vm');
    project.edit(withData({}, { size: '64MiB' }));
    expect(await project.refusal('plan')).toContain('Grow it while its machine is running.');
    expect((await project.run('destroy', '--auto-approve')).stderr).toContain('so that file stays on the host');
    expect([await inventory(lab), await mebibytes(outside)]).toEqual([[], 32]);
  });

  const OTHER = '/var/lib/libvirt/images/other';
  const other = { kind: 'libvirt.pool', name: 'other' };
  const inPool = (pool, size = '16MiB') =>
    withData({ disks: [{ pool, size }, { volume: '${{ data }}' }] }, { pool, size });

  test('the manifest may follow disks that were moved to another pool, and then drop the old pool', async () => {
    const project = await create({ other, ...inPool('${{ store }}') });
    for (const target of ['vda', 'vdb']) await write(await fileOf(target), 7);
    await inLab(lab, 'sh', '-c', `mv ${FOLDER}/vm-* ${OTHER} && cp ${DATA} ${OTHER}`);
    project.write((await virsh(lab, 'dumpxml vm')).replaceAll(FOLDER, OTHER), 'vm.xml');
    await virsh(lab, 'define', project.path('vm.xml'));
    await project.edit({ other, ...inPool('${{ other }}') }).apply('--deny', 'live');
    expect(await project.plan()).toEqual([]);

    await virsh(lab, 'vol-delete', DATA);
    await project.write({ resources: { other, ...inPool('${{ other }}', '32MiB') } }).apply('--deny', 'data-loss');
    expect(await project.plan()).toEqual([]);
    for (const file of [await fileOf('vda'), await fileOf('vdb')])
      expect([file.startsWith(OTHER), await mebibytes(file), await read(file)]).toEqual([true, 32, 7]);
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });

  test('no blank takes the place of a file that was moved from under its machine', async () => {
    const project = await create({ other, ...withData() });
    const root = await fileOf('vda');
    await write(DATA, 7);
    await inLab(lab, 'sh', '-c', `mv ${root} ${OTHER} && qemu-img convert -Oqcow2 ${DATA} ${OTHER}/data.qcow2`);
    await virsh(lab, 'vol-delete', DATA);
    const said = await project.refusal('plan');
    for (const file of [root, DATA]) expect(said).toContain(`may have been moved to ${file.replace(FOLDER, OTHER)}`);
    await inLab(lab, 'sh', '-c', `mv ${OTHER}/vm-* ${FOLDER}`);
    await virsh(lab, 'pool-refresh default');
    project.edit({ other, ...withData({}, { pool: '${{ other }}', import: `${OTHER}/data.qcow2` }) });
    await project.apply('--deny', 'data-loss');
    expect([await fileOf('vda'), await read(await fileOf('vdb'))]).toEqual([root, 7]);
    await project.destroy();
  });

  test('an inline disk that is imported as a volume keeps its overlay', async () => {
    const withDisk = (disk) => machine({ disks: [{ size: '16MiB' }, { name: 'more', ...disk }] });
    const project = await create({ vm: withDisk({ size: '16MiB' }) });
    const own = await fileOf('vdb');
    await virsh(lab, SNAPSHOT);
    await write(await fileOf('vdb'), 7);
    const kept = volume(own.slice(FOLDER.length + 1), { import: own });
    await project.edit({ kept, vm: withDisk({ volume: '${{ kept }}' }) }).apply('--deny', 'data-loss');
    expect([await read(await fileOf('vdb')), await project.plan()]).toEqual([7, []]);
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });

  test('a machine that is imported after a snapshot owns its whole chain', async () => {
    const project = await create({ vm: machine({ disks: [{ size: '16MiB' }] }) });
    await virsh(lab, SNAPSHOT);
    const top = await fileOf('vda');
    await project.ok('state', 'rm', 'vm');
    await project.edit({ vm: machine({ disks: [{ size: '16MiB' }], import: 'vm' }) }).apply('--deny', 'data-loss');
    expect([await fileOf('vda'), await project.plan()]).toEqual([top, []]);
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });

  test('a file that a running overlay or a block job has locked is not grown', async () => {
    const resources = (size, baseSize) => ({
      base: volume('base', { size: baseSize }),
      vm: machine({ running: true, disks: [{ base: '${{ base }}', size }] }),
    });
    const project = await create(resources('32MiB', '16MiB'));
    await virsh(lab, `blockcopy vm vda ${FOLDER}/copy --transient-job --wait`);
    project.edit(resources('64MiB', '32MiB'));
    const said = await project.refusal('plan');
    expect(said).toContain(`"vm" is running on an overlay of ${FOLDER}/base`);
    expect(said).toContain('a block job is working on');
    await virsh(lab, 'blockjob vm vda --abort; destroy vm');
    await project.apply('--deny', 'data-loss');
    expect([await mebibytes(`${FOLDER}/base`), await mebibytes(await fileOf('vda'))]).toEqual([32, 64]);
  });

  test('running machines swap their volumes, but cannot both write to one', async () => {
    const holding = (name, held) =>
      machine({ name, running: true, disks: [{ size: '1MiB' }, { volume: `\${{ ${held} }}`, bus: 'scsi' }] });
    const resources = (first, second) => ({
      a: volume('a'),
      b: volume('b'),
      vm: holding('vm', first),
      peer: holding('peer', second),
    });
    const project = await create(resources('a', 'b'));
    await virsh(lab, `${SNAPSHOT} --diskspec vda,snapshot=no`);
    await project.edit(resources('b', 'a')).apply('--deny', 'restart');
    expect([await fileOf('sda'), await fileOf('sda', 'peer')]).toEqual([`${FOLDER}/b`, `${FOLDER}/a.s`]);
    expect(await project.plan()).toEqual([]);
    project.edit(resources('b', 'b'));
    expect(await project.refusal('plan')).toContain(`"vm" is running, and has a lock on ${FOLDER}/b`);
    await project.destroy();
  });

  test("a delete spares somebody's overlay on a snapshot, a disk that was swapped in, and a backup", async () => {
    const project = await create(withData());
    const root = await fileOf('vda');
    await virsh(lab, `${SNAPSHOT} --diskspec vda,snapshot=no`);
    await inLab(lab, 'qemu-img', 'create', '-fqcow2', '-Fqcow2', '-b', `${FOLDER}/data.s`, `${FOLDER}/theirs`);
    expect(await project.refusal('destroy', '--auto-approve')).toContain(`used by overlay ${FOLDER}/theirs`);
    await virsh(lab, 'vol-delete theirs default; vol-create-as default rescue 8M --format qcow2');
    await inLab(lab, 'cp', root, `${root}.bak`);
    project.write((await virsh(lab, 'dumpxml vm')).replace(root, `${FOLDER}/rescue`), 'vm.xml');
    await virsh(lab, 'define', project.path('vm.xml'));
    const { status, stderr } = await project.edit({}).run('apply', '--auto-approve');
    expect([status, stderr]).toEqual([0, expect.stringContaining(`${root}.bak is named after it`)]);
    const files = (await inventory(lab)).filter((line) => line.startsWith('file'));
    expect(files).toEqual(['file default/rescue', 'file default/vm-root-TOKEN.qcow2.bak']);
  });

  test.each([
    ['a volume of another state', volume('theirs'), false],
    ['an inline disk of another state', machine({ name: 'theirs', disks: [{ size: '16MiB' }] }), false],
    ['a file of another size, after the old file is deleted', volume('theirs', { size: '8MiB' }), true],
  ])('a delete spares what was swapped in: %s', async (_, theirs, deletesOld) => {
    const project = await create({ vm: machine({ disks: [{ size: '16MiB' }] }) });
    const other = newProject(lab.env).write({ resources: { theirs } });
    await other.apply();
    const root = await fileOf('vda');
    const file = theirs.disks ? await fileOf('vda', 'theirs') : `${FOLDER}/theirs`;
    project.write((await virsh(lab, 'dumpxml vm')).replace(root, file), 'vm.xml');
    await virsh(lab, 'define', project.path('vm.xml'));
    await write(file, 7);
    if (deletesOld) await virsh(lab, `vol-delete ${root}`);
    else await project.apply('--deny', 'restart');
    await project.edit({}).apply();
    expect(await read(file)).toBe(7);
    await other.destroy();
  });

  test('a copy with the date in its name is followed', async () => {
    const project = await create(withData({ running: true }));
    const copy = `${FOLDER}/data-202603011200.qcow2`;
    await virsh(lab, `blockcopy vm vdb ${copy} --transient-job --pivot`);
    await project.edit(withData({ running: true }, { size: '32MiB' })).apply('--deny', 'restart');
    expect(await mebibytes(copy)).toBe(32);
  });

  test('an overlay that was merged back before its disk was detached is not attached again', async () => {
    const project = await create(withData());
    await virsh(lab, `${SNAPSHOT} --no-metadata`);
    await project.apply();
    await virsh(lab, 'start vm; blockcommit vm vdb --active --pivot; destroy vm; detach-disk vm vdb --config');
    await inLab(lab, 'touch', '-d', '1 minute ago', `${FOLDER}/data.s`);
    await write(DATA, 7);
    expect(await project.refusal('plan')).toContain(`${DATA} has been written to since then`);
    await inLab(lab, 'rm', `${FOLDER}/data.s`);
    await project.apply('--deny', 'data-loss');
    expect(await read(await fileOf('vdb'))).toBe(7);
  });

  test('a delete shuts down a guest that has a disk which was attached by hand', async () => {
    const project = await create({ vm: machine({ running: true, force_off: false, disks: [{ size: '16MiB' }] }) });
    await virsh(lab, `vol-create-as default theirs 8M; attach-disk vm ${FOLDER}/theirs vdb --live`);
    expect(await project.edit({}).refusal('apply', '--auto-approve')).toContain('did not shut down');
    expect(await virsh(lab, 'domstate vm')).toContain('running');
  });

  test('a disk is cloned in the apply that stops its machine, but not if the machine keeps running', async () => {
    const project = await create(withData({ running: true }));
    const copy = volume('copy', { clone: '${{ data }}', depends_on: ['vm'] });
    project.edit({ ...withData({ running: true, description: 'edited' }), copy });
    expect(await project.refusal('apply', '--auto-approve')).toMatch(/error.*"vm" is running, and writes/);
    expect(await inventory(lab)).not.toContain('file default/copy');
    await project.edit({ ...withData(), copy }).apply();
    expect(await inventory(lab)).toContain('file default/copy');
  });

  test('a folder does not stop the delete of its pool, and stays', async () => {
    const project = await create({ inner: { kind: 'libvirt.pool', name: 'inner', path: '${{ store.path }}/iso' } });
    await inLab(lab, 'mkdir', `${FOLDER}/lost+found`);
    await project.destroy();
    expect((await virsh(lab, 'pool-list --all --name')).trim()).toBe('');
    expect((await inLab(lab, 'ls', FOLDER)).trim()).toBe('lost+found');
  });

  test('import --generate describes inline disks that have overlays', async () => {
    await create({ vm: machine({ disks: [{ size: '16MiB' }, { name: 'more', size: '8MiB', format: 'raw' }] }) });
    await virsh(lab, `${SNAPSHOT}; snapshot-create-as vm t --disk-only`);
    const top = await fileOf('vda');
    const next = newProject(lab.env);
    await next.ok('import', '--generate', 'libvirt');
    await next.apply('--deny', 'live');
    expect([await fileOf('vda'), await next.plan()]).toEqual([top, []]);
    await next.destroy();
    expect(await inventory(lab)).toEqual([]);
  });

  test('a replace lists snapshots, checkpoints, saved memory, NVRAM and TPM state, and counts as data loss', async () => {
    const disks = [{ volume: '${{ data }}' }];
    const firm = machine({ name: 'firm', firmware: 'uefi', tpm: true });
    const project = await create({ ...withData({ running: true, disks }), firm });
    expect(await project.plan('--drift', '--strict')).toEqual([]);
    await virsh(lab, 'checkpoint-create-as vm nightly');
    expect(await project.ok('plan', '--replace', 'vm')).toContain('also deletes: checkpoint "nightly"');
    await virsh(lab, 'checkpoint-delete vm nightly; snapshot-create-as vm inner; managedsave vm');
    const shown = await project.ok('plan', '--replace', 'vm', '--replace', 'firm');
    for (const what of ['internal snapshot "inner"', 'saved memory', 'NVRAM', 'TPM state'])
      expect(shown).toContain(`also deletes: ${what}`);
    expect((await project.plan('--replace', 'firm')).find(({ address }) => address === 'firm').impact).toBe(
      'data-loss',
    );
    expect(await project.ok('plan', '--drift', '--strict')).toMatch(/changed data .*\n.*internal snapshot "inner"/);
  });

  test('a machine with saved memory is resumed and shut down for a change, and only if the plan says so', async () => {
    const project = await create(withData({ running: true }));
    const isSaved = async () => /Managed save: +yes/.test(await virsh(lab, 'dominfo vm'));
    await virsh(lab, 'managedsave vm');
    await project.edit(withData({ description: 'asleep' })).apply('--deny', 'live');
    project.edit(withData({}, { size: '32MiB' }));
    expect(await project.refusal('plan')).toContain('its guest would not see the new size');
    project.edit({ vm: machine({ disks: [{ size: '16MiB' }] }) });
    expect((await project.plan()).find(({ address }) => address === 'vm').impact).toBe('restart');
    expect(await isSaved()).toBe(true);
    expect((await project.run('apply', '--auto-approve')).stderr).toContain('it is resumed and shut down');
    expect([await isSaved(), await virsh(lab, 'domstate vm'), await fileOf('vdb')]).toEqual([
      false,
      'shut off',
      undefined,
    ]);
    expect(await project.plan()).toEqual([]);
  });

  test('a qcow2 is known by the token in its header, which QEMU keeps', async () => {
    const top = volume('top', { base: '${{ data }}' });
    const project = await create({ data: volume('data.qcow2'), top, other: volume('other') });
    await write(DATA, 7);
    await inLab(lab, 'qemu-img', 'bitmap', '--add', `${FOLDER}/top`, 'rewrites-the-header');
    await inLab(lab, 'qemu-img', 'check', `${FOLDER}/top`);
    expect([await read(`${FOLDER}/top`), (await info(`${FOLDER}/top`))['backing-filename']]).toEqual([7, DATA]);
    await inLab(lab, 'sh', '-c', `rm ${FOLDER}/other && qemu-img create -f qcow2 ${FOLDER}/other 16M`);
    project.edit({});
    expect(await project.refusal('apply', '--auto-approve')).toContain('its header lacks the token');
    await project.ok('state', 'rm', 'other');
    await project.apply();
    expect(await inventory(lab)).toEqual(['file default/other', 'folder default', 'pool default']);
  });

  test('a raw volume is known by its size', async () => {
    const project = await create({ data: volume('data', { format: 'raw' }) });
    await virsh(lab, 'vol-delete data default; vol-create-as default data 64M');
    project.edit({});
    expect(await project.refusal('apply', '--auto-approve')).toContain('its size is 64MiB, not 16MiB');
  });

  test('a qcow2 of version 2 plans no change, and does not grow with an internal snapshot', async () => {
    const project = await create({});
    await virsh(lab, 'vol-create-as default old 16M --format qcow2');
    await inLab(lab, 'qemu-img', 'amend', '-o', 'compat=0.10', `${FOLDER}/old`);
    await inLab(lab, 'qemu-img', 'snapshot', '-c', 'inner', `${FOLDER}/old`);
    await project.edit({ old: volume('old', { import: 'old' }) }).apply();
    expect(await project.plan()).toEqual([]);
    project.edit({ old: volume('old', { size: '32MiB' }) });
    expect(await project.refusal('plan')).toContain('qemu-img amend -o compat=1.1');
  });

  test("a destroy with another host's URI deletes nothing there", async () => {
    const other = await startLab('libvirt');
    onTestFinished(() => other.stop());
    const resources = { data: volume('data', { format: 'raw' }) };
    const project = newProject(lab.env).write({ resources });
    await create({});
    await project.apply();
    await newProject(other.env)
      .write({ resources: { ...resources, store: { kind: 'libvirt.pool', name: 'default' } } })
      .apply();
    Object.assign(project.env, other.env);
    expect((await project.run('destroy', '--auto-approve')).stderr).toContain('now points at');
    expect(await inventory(other)).toContain('file default/data');
  });
});
