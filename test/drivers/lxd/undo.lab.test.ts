import { expect, test } from 'vitest';
import { inside } from '../../../fixtures/labs/lxd/witness.ts';
import { run } from '../../../fixtures/process.ts';
import { undoConformance } from '../../support/conformance-undo.ts';
import { describeWithLab } from '../../support/lab.ts';
import { platform } from './samples.ts';
import { box, identityOf, refusal, undoProject } from './support.ts';
import { plainInstance } from './undo-samples.ts';

await describeWithLab('lxd', 'undo on real LXD', (lab) => {
  undoConformance(lab, platform, plainInstance);

  test('a container that is replaced by a dead image comes back by itself, and still has its file', async () => {
    const { project, declare } = undoProject(lab);
    // This root has no /sbin/init, so the container stops as soon as it is started.
    project.write('architecture: x86_64\ncreation_date: 1\n', 'dead/metadata.yaml').write('', 'dead/rootfs/empty');
    await run('tar', ['-C', project.path('dead'), '-czf', project.path('dead.tar.gz'), 'metadata.yaml', 'rootfs']);
    const gated = { ...box, wait_for: 'ip', timeouts: { ready: '10s' }, lifecycle: { on_unready: 'undo' } };
    const resources = (image) => ({ dead: { kind: 'lxd.image', source: 'dead.tar.gz' }, box: { ...gated, image } });
    await declare(resources('busybox')).apply();
    await inside(lab, 'box', 'echo precious >/root/file');
    const before = await identityOf(lab);

    declare(resources('${{ dead }}'));
    expect(await refusal(project, 'apply', '--auto-approve')).toMatch(/box/);
    expect(await inside(lab, 'box', 'cat /root/file')).toBe('precious');
    expect(await identityOf(lab)).toEqual(before);
    expect(await declare(resources('busybox')).actions()).toEqual([]);
  });
});
