import { expect, test } from 'vitest';
import { planToJson, renderPlan } from '../../src/cli/render/plan.ts';
import type { Change, ShownField } from '../../src/engine/index.ts';
import { newProject } from '../support/lab.ts';

const PLAIN = { paint: (_: string, text: string) => text };
const field = (path: string, before: ShownField['before'], after: ShownField['after']): ShownField => ({
  ...{ path, before, after },
  ...{ unknown: false, sensitive: false, forcesReplacement: before !== null },
});
const change = (action: Change['action'], impact: Change['impact'], rest = {}): Change => ({
  ...{ address: 'vm', kind: 'libvirt.domain', action, impact, fields: [] },
  ...rest,
});

test('deleting a machine is not called a restart, except in JSON', async () => {
  const changes = [change('delete', 'restart')];
  expect(await renderPlan({ changes }, PLAIN)).toBe('- delete vm (libvirt.domain)\n\nPlan: 1 to delete.');
  expect(planToJson({ changes }).changes[0]?.impact).toBe('restart');
});

test('long addresses, reasons, lists and maps fit 80 columns, and lose nothing', async () => {
  const subnets = Array.from({ length: 9 }, (_, at) => `10.${at}.0.0/24`);
  const changes = [
    change('create', 'none', { fields: [field('interfaces', null, [{ name: 'eth0', routes: subnets }])] }),
    change('replace', 'data-loss', {
      address: 'cluster["production"].workers[12].disks["container-storage"]',
      reason: 'some field cannot change in place, '.repeat(4),
      fields: [field('addresses', subnets, subnets.slice(1)), field('name', 'a'.repeat(50), 'b'.repeat(50))],
    }),
  ];
  const text = await renderPlan({ changes }, PLAIN);
  expect(text.split('\n').filter((line) => line.length > 80)).toEqual([]);
  expect([text.match(/0\/24/g)?.length, text.match(/place/g)?.length]).toEqual([26, 8]);
  expect(text).toContain('[DATA LOSS]');
});

test('an interrupted operation reads as interrupted, with no error', async () => {
  const slow = { kind: 'local.command', create: ['sh', '-c', 'echo begun; exec sleep 600'] };
  const running = newProject().write({ resources: { slow } }).start('apply', '--auto-approve');
  await running.printed(/creating \(.*begun/);
  running.child.kill('SIGINT');
  const { status, stdout, stderr } = await running.finished;
  expect(status).toBe(130);
  expect(stderr).toContain('slow: create interrupted');
  expect(stdout).toMatch(/Interrupted after .*: 1 interrupted\./);
  expect(stdout + stderr).not.toMatch(/error|failed/);
});
