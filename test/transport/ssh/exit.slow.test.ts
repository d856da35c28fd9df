/** The built program, against a hypervisor that stalls. It must exit, and leave no helper behind. */
import { existsSync, readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { newProject } from '../../support/lab.ts';
import { eventually, hasOpenSsh, isRunning, newHome } from './support.ts';

function behindSilentProxy(ssh: string, ...config: string[]) {
  const home = newHome();
  const script = `#!/bin/sh\ntrap '' TERM HUP INT\necho $$ >${home.path('part')}; mv ${home.path('part')} ${home.path('pid')}\nexec sleep 600\n`;
  home.configure(`ProxyCommand ${home.write('proxy', script, 0o755)}`, ...config);
  const project = newProject().write({
    providers: { libvirt: { uri: 'qemu+ssh://hv/system', ssh } },
    resources: { store: { kind: 'libvirt.pool', name: 'store' } },
  });
  const hasStarted = () => existsSync(home.path('pid'));
  return { ...project.start('plan'), hasStarted, isLeft: () => isRunning(readFileSync(home.path('pid'), 'utf8')) };
}

describe.skipIf(!hasOpenSsh)('a ProxyCommand that stays silent and ignores signals', () => {
  test('ends at ConnectTimeout', async () => {
    const { finished, isLeft } = behindSilentProxy('builtin', 'ConnectTimeout 3');
    expect(await finished).toMatchObject({ status: 1, stderr: expect.stringContaining('timed out after 3s') });
    await eventually(isLeft).toBe(false);
  });

  test.each([
    ['builtin', 'SIGINT', 130],
    ['builtin', 'SIGTERM', 143],
    ['system', 'SIGINT', 130],
  ] as const)('with ssh: %s, ends at %s', async (ssh, signal, status) => {
    const { child, finished, hasStarted, isLeft } = behindSilentProxy(ssh);
    await eventually(hasStarted).toBe(true);
    child.kill(signal);
    expect(await finished).toMatchObject({ status, stderr: expect.not.stringContaining('Stopped at once') });
    await eventually(isLeft).toBe(false);
  });
});
