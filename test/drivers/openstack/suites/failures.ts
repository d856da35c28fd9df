import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { setTimeout as pause } from 'node:timers/promises';
import { expect, test } from 'vitest';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { eventually, inventory, sdk } from '../../../../fixtures/labs/openstack/sdk.ts';
import { newTenant } from '../../../../fixtures/labs/openstack/tenants.ts';
import { holding } from '../samples/storage.ts';
import { converge, failure, NETWORK, only, PORT, projectWith, proxied, SERVER, VOLUME } from '../support.ts';

export function failures(base: RunningLab) {
  test('a server whose create was never answered is found after a kill, and a new image for it is flagged as data loss', async () => {
    const lab = await newTenant(base);
    const nova = await proxied(lab, 'compute');
    const project = projectWith(nova.lab, { vm: SERVER });
    const first = project.start('apply', '--auto-approve');
    nova.intercept = async ({ line, forward }) => {
      if (line !== 'POST /v2.1/servers') return undefined;
      await forward();
      first.child.kill('SIGKILL');
      return 'drop';
    };
    await first.finished;
    expect(await project.list()).toMatchObject([{ status: 'pending', id: null }]);
    await converge(project);
    const { id } = await only(lab, 'compute.servers', 'vm');
    expect(await project.list()).toMatchObject([{ status: 'ready', id }]);

    const next = { kind: 'openstack.image', name: 'next', source: 'next.img' };
    project.write(Buffer.alloc(4096, 1), 'next.img').write({ resources: { next, vm: { ...SERVER, image: 'next' } } });
    expect(await project.plan()).toContainEqual(
      expect.objectContaining({ address: 'vm', action: 'replace', impact: 'data-loss' }),
    );
    expect(await project.ok('plan')).toMatch(/data.loss|loses? (its )?data/i);
    expect(await failure(project, 'apply', '--auto-approve', '--deny', 'data-loss')).toMatch(/data.loss/);
    expect((await only(lab, 'compute.servers', 'vm')).id).toBe(id);
  });

  test('a create that completes only after the next run has begun is waited for, not sent again', async () => {
    const lab = await newTenant(base);
    const neutron = await proxied(lab, 'network');
    const project = projectWith(neutron.lab, { net: NETWORK.net }, { settle_time: '5m' });
    const first = project.start('apply', '--auto-approve');
    const held = new Promise<() => Promise<unknown>>((resolve) => {
      neutron.intercept = async ({ line, request, forward }) => {
        if (line !== 'POST /v2.0/networks') return undefined;
        const body = Readable.from([await buffer(request)]);
        first.child.kill('SIGKILL');
        resolve(() => forward({ body }));
        return 'drop';
      };
    });
    await first.finished;
    const second = project.start('apply', '--auto-approve');
    await second.printed(/Waiting to see/);
    await (await held)();
    expect((await second.finished).status).toBe(0);
    expect(await inventory(lab, 'network')).toEqual(['network net']);
  });

  test('a volume that stays "creating" past the timeout of three runs is one volume', async () => {
    const lab = await newTenant(base);
    const cinder = await proxied(lab, 'volumev3');
    cinder.intercept = async ({ forward }) => {
      const reply = await forward();
      return { ...reply, body: reply.body.toString().replaceAll('"available"', '"creating"') };
    };
    const project = projectWith(cinder.lab, { data: { ...VOLUME, timeouts: { create: '1s' } } });
    for (let run = 0; run < 3; run++) expect(await failure(project, 'apply', '--auto-approve')).toMatch(/timed out/);
    const { id } = await only(lab, 'block_storage.volumes', 'data');
    expect(await project.list()).toMatchObject([{ status: 'pending', id }]);
    cinder.intercept = () => undefined;
    await converge(project.write({ resources: { data: VOLUME } }));
    expect((await only(lab, 'block_storage.volumes', 'data')).id).toBe(id);
  });

  test('a new CIDR is refused under a port that would stay, and is ordered under one that names the subnet', async () => {
    const lab = await newTenant(base);
    const resources = (cidr: string, more = {}) => ({
      ...NETWORK,
      sub: { ...NETWORK.sub, cidr },
      router: { kind: 'openstack.router', name: 'router', subnets: ['sub'] },
      follower: { ...PORT, name: 'follower', fixed_ips: [{ subnet: 'sub' }] },
      ...more,
    });
    const project = projectWith(lab, resources('10.1.0.0/24', { port: PORT }));
    await project.apply();
    project.write({ resources: resources('10.2.0.0/24', { port: PORT }) });
    expect(await failure(project, 'plan')).toMatch(/subnet cannot be deleted while it is used by port\n/);

    await project.apply('--replace', 'port');
    expect(await project.actions()).toEqual([]);
    const moved = { fixed_ips: [{ ip_address: expect.stringMatching(/^10\.2\.0\./) }] };
    expect(await sdk(lab, 'network.ports')).toMatchObject([moved, moved, moved]);

    const network_id = (await only(lab, 'network.networks', 'net')).id;
    await sdk(lab, 'network.create_port', { name: 'foreign', network_id });
    expect(await failure(project, 'destroy', '--auto-approve')).toMatch(/used by the port foreign \(/);
  });

  test('an image whose upload is killed half-way is whole after the next apply', async () => {
    const lab = await newTenant(base);
    const glance = await proxied(lab, 'image');
    const bytes = Buffer.alloc(24 << 20, '\x01abcdef');
    const project = projectWith(glance.lab, { os: { kind: 'openstack.image', name: 'os', source: 'os.img' } }).write(
      bytes,
      'os.img',
    );
    const first = project.start('apply', '--auto-approve');
    async function* cutShort(body: AsyncIterable<Buffer>) {
      for await (const chunk of body) {
        yield chunk;
        await eventually('it is being saved', async () => (await only(lab, 'image.images', 'os')).status === 'saving');
        first.child.kill('SIGKILL');
        await pause(50);
        throw new Error('cut short');
      }
    }
    glance.intercept = ({ line, request, forward }) =>
      line.startsWith('PUT') ? forward({ body: cutShort(request) }) : undefined;
    expect((await first.finished).status).toBeNull();
    glance.intercept = () => undefined;
    await converge(project);
    expect(await only(lab, 'image.images', 'os')).toMatchObject(holding(bytes));
  });
}
