import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { describeWithLab, newProject } from '../../support/lab.ts';
import { bytesUnder, newCanary, tracesOf } from '../canary.ts';

test("a server that quotes the login in its error does not get the provider's password printed", async () => {
  const password = newCanary();
  const server = createServer(async (request, response) => {
    const body = await text(request);
    response.writeHead(400, { 'content-type': 'application/json' });
    response.end(JSON.stringify({ error: { message: `cannot read ${/"password":"[^"]+/.exec(body)}` } }));
  });
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  onTestFinished(() => void server.close());
  const project = newProject({
    OS_CLOUD: '',
    OS_AUTH_URL: `http://127.0.0.1:${(server.address() as AddressInfo).port}/v3`,
    OS_USERNAME: 'user',
    OS_PROJECT_NAME: 'project',
    OS_PASSWORD: password,
    no_proxy: '127.0.0.1',
  }).write({ resources: { net: { kind: 'openstack.network', name: 'net' } } });
  const { status, stdout, stderr } = await project.run('apply', '--auto-approve', '--verbose');
  expect([status, stderr]).toEqual([1, expect.stringContaining('cannot read "password":"(sensitive)')]);
  expect(tracesOf(password, stdout + stderr)).toEqual([]);
});

await describeWithLab('ovirt', 'a provider with a password, on the oVirt simulator', (lab) => {
  test('it is in no state, backup, plan file or output, so the state is not even sealed', async () => {
    const password = lab.env.OVIRT_PASSWORD ?? '';
    const project = newProject({
      ...lab.env,
      OVIRT_PASSWORD: undefined,
      VMCTL_VAR_login: password,
      VMCTL_PASSPHRASE: 'for the plan file',
    }).write({
      variables: { login: { sensitive: true } },
      providers: { ovirt: { password: '${{ vars.login }}' } },
      resources: { tag: { kind: 'ovirt.tag', name: 'canary' } },
    });
    let printed = '';
    for (const args of [
      ['plan', '--out', 'reviewed.plan'],
      ['apply', 'reviewed.plan', '--verbose'],
      ['destroy', '--auto-approve'],
    ]) {
      const { status, stdout, stderr } = await project.run(...args);
      expect(status, stderr).toBe(0);
      printed += stdout + stderr;
    }
    const stored = bytesUnder(project.path('..'));
    expect(stored).toContain('"kind":"ovirt.tag"');
    expect(tracesOf(password, printed + stored)).toEqual([]);
  });
});
