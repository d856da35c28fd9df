/** `init`, `status`, the power commands and the console. */
import { once } from 'node:events';
import { expect, onTestFinished, test } from 'vitest';
import { WebSocketServer } from 'ws';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { inventory, sdk } from '../../../../fixtures/labs/openstack/sdk.ts';
import { newTenant } from '../../../../fixtures/labs/openstack/tenants.ts';
import { inTerminal } from '../../../../fixtures/terminal.ts';
import { powersOf, statusOf } from '../../../cli/machines/logins.ts';
import { newProject } from '../../../support/lab.ts';
import { converge, destroyAll, failure, only, proxied } from '../support.ts';

export function machines(base: RunningLab) {
  test('what init writes applies, and its server has power commands, a log and a console', async () => {
    const lab = await newTenant(base);
    const nova = await proxied(lab, 'compute');
    const project = newProject(nova.lab.env);
    project.env = { ...project.env, HOME: project.path('..') };
    await project.ok('init', '--image', 'blank');
    await converge(project);
    const [{ floating_ip_address }] = await sdk(lab, 'network.ips');
    expect(await statusOf(project)).toMatchObject([
      { name: 'project', power: 'running', ips: [floating_ip_address, expect.stringMatching(/^10\.77\./)] },
    ]);

    await project.ok('stop', 'vm');
    expect(await only(lab, 'compute.servers', 'project')).toMatchObject({ status: 'SHUTOFF' });
    expect([await powersOf(project), await project.actions()]).toEqual([{ vm: 'stopped' }, []]);
    await project.ok('start', 'vm');
    await project.ok('restart', 'vm');
    const { id } = await only(lab, 'compute.servers', 'project');
    const { instanceActions } = await sdk(lab, 'compute.get', `/servers/${id}/os-instance-actions`);
    expect(instanceActions.map(({ action }) => action)).toEqual(['start', 'stop', 'start', 'stop', 'create']);
    expect(await project.actions()).toEqual([]);

    expect(await project.ok('logs')).toContain('FAKE CONSOLE OUTPUT');
    expect(await failure(project, 'screenshot', '--out', 'a.png')).toContain(`"openstack console url show ${id}"`);
    expect((await inTerminal(project, 'console').ended).stdout).toContain('this cloud offers no serial console');

    // The lab runs no serial proxy, so this is a mock.
    const serial = new WebSocketServer({ host: '127.0.0.1', port: 0 }).on('connection', (socket, { url }) =>
      socket.on('message', (keys) => socket.send(Buffer.from(`${url} ${socket.protocol} got ${keys}`))),
    );
    onTestFinished(() => serial.close());
    await once(serial, 'listening');
    const body = JSON.stringify({ remote_console: { url: `ws://127.0.0.1:${serial.address().port}/?token=t` } });
    nova.intercept = ({ line }) => (line.endsWith('/remote-consoles') ? { status: 200, body } : undefined);
    const session = inTerminal(project, 'console');
    await session.printed(/Ctrl-] to leave/);
    session.type('x');
    await session.printed(/\/\?token=t binary got x/);
    session.type('\x1d');
    expect(await session.ended).toMatchObject({ status: 0, restored: true });
    await project.destroy();
    expect(await inventory(lab, 'server')).toEqual([expect.stringMatching(/^server vmctl-trash-project-/)]);
    await project.ok('trash', 'empty', '--auto-approve');
    await destroyAll(project, lab);
  });
}
