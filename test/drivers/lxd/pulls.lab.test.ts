import { expect, test } from 'vitest';
import { all, lxc, query } from '../../../fixtures/labs/lxd/witness.ts';
import { describeWithLab } from '../../support/lab.ts';
import { box, labProject } from './support.ts';

await describeWithLab('lxd', 'pulls from a remote on real LXD', (lab) => {
  const stopped = { ...box, running: false };
  const uuidOf = async (path = 'instances/box') => (await query(lab, path)).config['volatile.uuid'];
  const tryApply = (project) => project.run('apply', '--auto-approve');

  test('an instance stays if the image of its replacement cannot be pulled', async () => {
    const project = labProject(lab);
    const declare = (image) => project.write({ resources: { box: { ...stopped, image } } });
    await declare('busybox').apply();
    const uuid = await uuidOf();
    expect((await tryApply(declare('images:missing'))).stderr).toContain("image couldn't be found");
    expect(await uuidOf()).toBe(uuid);

    await declare('images:busybox/1').apply();
    expect(await uuidOf()).not.toBe(uuid);
    expect((await all(lab, 'instances')).map(({ name }) => name)).toEqual(['box']);
    await project.destroy();
    const pulled = (await all(lab, 'images')).filter(({ aliases }) => !aliases?.length);
    expect(pulled).toMatchObject([{ cached: true }]);
    await lxc(lab, 'image', 'delete', pulled[0].fingerprint);
  });

  test('an image keeps its alias and its instances until its replacement has been pulled', async () => {
    const project = labProject(lab);
    const declare = (key, remote) =>
      project.write({
        resources: { [key]: { kind: 'lxd.image', name: 'base', remote }, box: { ...stopped, image: 'base' } },
      });
    await declare('base', 'images:busybox/1').apply();
    const [uuid, alias] = [await uuidOf(), await query(lab, 'images/aliases/base')];
    for (const key of ['base', 'renamed']) {
      expect((await tryApply(declare(key, 'images:missing'))).stderr).toContain("image couldn't be found");
      expect([await uuidOf(), await query(lab, 'images/aliases/base')]).toEqual([uuid, alias]);
      await declare('base', 'images:busybox/1').apply();
      expect(await uuidOf()).toBe(uuid);
    }
    await project.apply('--replace', 'base');
    expect([await project.actions(), await query(lab, 'images/aliases/base')]).toEqual([[], alias]);
  });

  test('an alias that moves to an existing image survives the delete of its former holder', async () => {
    const project = labProject(lab);
    const image = (name) => ({ kind: 'lxd.image', name, remote: 'images:busybox/1' });
    await project.write({ resources: { old: image('base'), kept: image('spare') } }).apply();
    const { target } = await query(lab, 'images/aliases/base');
    await project.write({ resources: { kept: image('base') } }).apply();
    expect(await query(lab, 'images/aliases/base')).toMatchObject({ target });
    expect(await project.actions()).toEqual([]);
  });

  test('a project that is new, or at its limit, does not stop a replacement', async () => {
    const project = labProject(lab);
    const config = { 'features.profiles': false, 'limits.instances': 1 };
    const team = { kind: 'lxd.project', name: 'team', config };
    await project.write({ resources: { box: stopped } }).apply();
    await project
      .write({ resources: { team, box: { ...stopped, project: 'team', image: 'images:busybox/1' } } })
      .apply();
    const uuid = await uuidOf('instances/box?project=team');
    const { status, stderr } = await project.run('apply', '--auto-approve', '--replace', 'box');
    expect([status, stderr]).toEqual([0, expect.stringContaining('The limits of the project team')]);
    expect(await uuidOf('instances/box?project=team')).not.toBe(uuid);
  });
});
