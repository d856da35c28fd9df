import { chmodSync, existsSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { forwardedStream } from '../../../src/transport/ssh/process-stream.ts';
import { newProject } from '../../support/lab.ts';

test('a tunnel that never opens ends its program when the wait is given up', async () => {
  const folder = newProject();
  folder.write(
    `#!/bin/sh\necho $$ >${folder.path('part')}; mv ${folder.path('part')} ${folder.path('pid')}; exec sleep 60\n`,
    'ssh',
  );
  chmodSync(folder.path('ssh'), 0o755);
  const controller = new AbortController();
  const opening = forwardedStream(folder.path('ssh'), '127.0.0.1', 1, [], controller.signal);
  await expect.poll(() => existsSync(folder.path('pid')), { timeout: 30_000 }).toBe(true);
  controller.abort(new Error('given up'));
  await expect(opening).rejects.toThrow('given up');
  const pid = readFileSync(folder.path('pid'), 'utf8').trim();
  await expect.poll(() => existsSync(`/proc/${pid}`), { timeout: 30_000 }).toBe(false);
});
