import { expect, onTestFinished, test } from 'vitest';
import { all, inside, inventory, lxc, query } from '../../../../fixtures/labs/lxd/witness.ts';
import { conformance } from '../../../support/conformance.ts';
import { describeWithLab } from '../../../support/lab.ts';
import { runs, update } from '../samples.ts';
import { box, byHand, labProject, pidOf, refusal } from '../support.ts';
import { costs } from './support.ts';

const builder = (text = 'built') => ({ ...box, name: 'builder', provision: [{ run: `echo ${text} >/marker` }] });
const golden = { kind: 'lxd.image', name: 'golden', from_machine: '${{ builder }}' };

await describeWithLab('lxd', 'golden images on real LXD', (lab) => {
  const hasMarker = (alias: string) => async () => {
    await lxc(lab, 'init', alias, 'probe');
    expect(await lxc(lab, 'file', 'pull', 'probe/marker', '-').finally(() => lxc(lab, 'delete', 'probe'))).toBe(
      'built',
    );
    expect(await query(lab, 'instances/builder')).toMatchObject({ status: 'Running' });
    expect(await all(lab, 'instances/builder/snapshots')).toEqual([]);
  };

  conformance(
    lab,
    // No two captures have the same fingerprint.
    {
      crashSample: 1,
      inventory: async () => (await inventory(lab)).map((line) => line.replace(/image \w{12}/, 'image')).sort(),
    },
    {
      kind: 'lxd.image',
      title: 'a captured image',
      needs: { builder: builder() },
      fields: golden,
      verify: hasMarker('golden'),
      edits: [update('name', { name: 'silver' }, 'none', hasMarker('silver'))],
      vanish: runs('image delete golden'),
    },
  );

  test('one manifest builds an image and boots from it, and the image outlives its builder', async () => {
    const clone = { ...box, image: '${{ golden }}' };
    const project = labProject(lab).write({ resources: { builder: builder(), golden, clone } });
    await project.apply();
    expect(await inside(lab, 'box', 'cat /marker')).toBe('built');
    expect((await query(lab, 'instances/box')).config['image.os']).toBe('busybox');

    await project.write({ resources: { builder: builder('later'), golden, clone } }).apply();
    expect(await inside(lab, 'box', 'cat /marker')).toBe('built');
    await project.apply('--replace', 'builder');
    expect(await inside(lab, 'box', 'cat /marker')).toBe('later');

    const pid = await pidOf(lab);
    project.write({ resources: { golden: { ...golden, from_machine: undefined }, clone } });
    expect(await costs(project)).toEqual(['delete builder data-loss', 'update golden none']);
    await project.apply();
    expect(await pidOf(lab)).toBe(pid);
    await project.apply('--replace', 'clone');
    expect(await inside(lab, 'box', 'cat /marker')).toBe('later');
    expect(await refusal(project, 'plan', '--replace', 'golden')).toContain('needs source, remote or from_machine');
  });

  test('a copy that has the UUID of the builder is not captured in its place', async () => {
    const project = labProject(lab).write({ resources: { builder: builder() } });
    await project.apply();
    const id = (await query(lab, 'instances/builder')).config['volatile.uuid'];
    onTestFinished(() => byHand(lab, 'delete a-twin'));
    await byHand(lab, 'init busybox a-twin', `config set a-twin volatile.uuid=${id}`);
    await project.write({ resources: { builder: builder(), golden } }).apply();
    await hasMarker('golden')();
    const stranger = labProject(lab).write({ resources: { golden: { ...golden, name: 'silver', from_machine: id } } });
    expect(await refusal(stranger, 'plan')).toContain('the instances a-twin and builder have the same UUID');
  });

  test('two captures of a stopped instance may share one image', async () => {
    const resources = { builder: { ...box, name: 'builder', running: false }, golden };
    const silver = { ...golden, name: 'silver' };
    const project = labProject(lab).write({ resources: { ...resources, silver } });
    await project.apply();
    await project.write({ resources }).apply();
    const aliases = (await all(lab, 'images')).flatMap((image) => image.aliases.map(({ name }) => name));
    expect(aliases.sort()).toEqual(['busybox', 'golden']);
    expect(await all(lab, 'instances/builder/snapshots')).toEqual([]);
  });

  test('a machine that is missing, or in another project, is refused', async () => {
    const project = labProject(lab).write({ resources: { golden: { ...golden, from_machine: 'nobody' } } });
    expect(await refusal(project, 'plan')).toContain('has no instance "nobody"');
    project.write({ resources: { builder: { ...builder(), project: 'team' }, golden } });
    expect(await refusal(project, 'validate')).toContain('Give both the same project');
  });
});
