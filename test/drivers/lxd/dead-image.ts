import { copyFileSync, mkdirSync } from 'node:fs';
import { expect } from 'vitest';
import type { RunningLab } from '../../../fixtures/labs/labs.ts';
import { inside } from '../../../fixtures/labs/lxd/witness.ts';
import { run } from '../../../fixtures/process.ts';
import { box, identityOf, refusal, undoProject } from './support.ts';

/** Replaces a container under `on_unready: undo` by an image whose init is `script`, or that has none. */
export async function expectBackFromDeadImage(lab: RunningLab, cause: RegExp, script?: string) {
  const { project, declare } = undoProject(lab);
  project.write('architecture: x86_64\ncreation_date: 1\n', 'dead/metadata.yaml');
  for (const folder of ['bin', 'dev', 'proc', 'sbin', 'sys'])
    mkdirSync(project.path('dead/rootfs', folder), { recursive: true });
  copyFileSync('/bin/busybox', project.path('dead/rootfs/bin/sh'));
  if (script) project.write(`#!/bin/sh\n${script}\n`, 'dead/rootfs/sbin/init');
  await run('tar', [
    '-C',
    project.path('dead'),
    '--mode=755',
    '-czf',
    project.path('dead.tar.gz'),
    'metadata.yaml',
    'rootfs',
  ]);
  const gated = { ...box, wait_for: 'ip', lifecycle: { on_unready: 'undo' } };
  const resources = (fields) => ({ dead: { kind: 'lxd.image', source: 'dead.tar.gz' }, box: { ...gated, ...fields } });
  await declare(resources({})).apply();
  await inside(lab, 'box', 'echo precious >/root/file');
  const before = await identityOf(lab);

  declare(resources({ image: '${{ dead }}', timeouts: { ready: '1s' } }));
  expect(await refusal(project, 'apply', '--auto-approve')).toMatch(cause);
  expect(await inside(lab, 'box', 'cat /root/file')).toBe('precious');
  expect(await identityOf(lab)).toEqual(before);
  expect(await declare(resources({})).actions()).toEqual([]);
}
