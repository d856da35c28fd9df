import { expect, test } from 'vitest';
import { newProject } from '../support/lab.ts';

const command = (script: string) => ({ kind: 'local.command', create: ['sh', '-c', script] });

test('a failure gives its cause at once, and history tells a run that goes on from one that was stopped', async () => {
  // It outlasts the first signal, and ends with vmctl or when the project is removed.
  const stubborn = command('trap "" INT TERM; while [ -e vmctl.yaml ] && kill -0 $PPID; do sleep 0.1; done');
  const project = newProject().write({ resources: { bad: command('echo why >&2; exit 3'), stubborn } });
  const apply = project.start('apply', '--auto-approve');
  await apply.printed(/bad: create failed \(sh exited with status 3\)/);
  const history = await project.ok('history');
  expect(history).toMatch(/^#1 apply: running \(/);
  expect(history).toMatch(/failed +bad +create: run\n {6}sh exited with status 3:\n {6}why\n/);

  apply.child.kill('SIGINT');
  await apply.printed(/Stopping/);
  apply.child.kill('SIGINT');
  expect(await apply.finished).toMatchObject({ status: 130, stderr: expect.stringContaining('Stopped at once.') });
  expect(await project.ok('history')).toMatch(/^#1 apply: killed .*begun +stubborn/s);
});
