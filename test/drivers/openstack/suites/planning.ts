import { expect, test } from 'vitest';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { asAdmin, sdk } from '../../../../fixtures/labs/openstack/sdk.ts';
import { newTenant } from '../../../../fixtures/labs/openstack/tenants.ts';
import { failure, NETWORK, only, PORT, projectWith, proxied, SERVER, VOLUME } from '../support.ts';

export function listCalls(base: RunningLab, count: number) {
  test(`an empty plan of ${count} ports takes four calls to Neutron, and follows its pages`, async () => {
    const lab = await newTenant(base);
    const neutron = await proxied(lab, 'network');
    const project = projectWith(neutron.lab, { ...NETWORK, port: { ...PORT, count, name: 'port-${{ index }}' } });
    await project.apply();
    const calls = async () => {
      neutron.lines.length = 0;
      expect(await project.actions()).toEqual([]);
      return neutron.lines.map((line) => line.replace(/\?.*/, '')).sort();
    };
    const lists = ['networks', 'ports', 'security-groups', 'subnets'].map((path) => `GET /v2.0/${path}`);
    expect(await calls()).toEqual(lists);

    const limit = Math.ceil(count / 2) + 1;
    neutron.intercept = ({ line, forward }) =>
      /ports\?(?!.*limit)/.test(line) ? forward({ path: `${line.slice(4)}&limit=${limit}` }) : undefined;
    expect(await calls()).toEqual([...lists, 'GET /v2.0/ports'].sort());
  });
}

export function refreshCalls(base: RunningLab) {
  test('an empty plan of servers, volumes and images asks each service for lists alone, each once', async () => {
    const nova = await proxied(await newTenant(base), 'compute');
    const cinder = await proxied(nova.lab, 'volumev3');
    const glance = await proxied(cinder.lab, 'image');
    const two = { count: 2, name: 'number-${{ index }}' };
    const project = projectWith(glance.lab, {
      os: { kind: 'openstack.image', source: 'disk.img', ...two },
      data: { ...VOLUME, ...two },
      vm: { ...SERVER, image: '${{ os[index] }}', ...two },
    }).write(Buffer.alloc(1 << 20, '\x01a'), 'disk.img');
    await project.apply();
    const proxies = [nova, cinder, glance];
    for (const { lines } of proxies) lines.length = 0;
    expect(await project.actions()).toEqual([]);
    expect(proxies.map(({ lines }) => lines.map((line) => line.replace(/\?.*|\/[\da-f]{32}/g, '')).sort())).toEqual([
      ['GET /v2.1/', 'GET /v2.1/flavors/detail', 'GET /v2.1/servers/detail'],
      ['GET /v3/volumes/detail'],
      ['GET /v2/images'],
    ]);
    await project.destroy();
  });
}

export function planning(base: RunningLab) {
  test('lookups find an image, a flavor, a network and a router, and an ambiguous or wrong name lists the candidates', async () => {
    const lab = await newTenant(base);
    const router = await sdk(lab, 'network.create_router', { name: 'edge' });
    const resources = {
      os: { kind: 'openstack.image', lookup: { name: 'blank' } },
      size: { kind: 'openstack.flavor', lookup: { vcpus: 2 } },
      outside: { kind: 'openstack.network', lookup: { external: true } },
      edge: { kind: 'openstack.router', lookup: { name: 'edge' } },
    };
    const project = projectWith(lab, {}).write({
      resources,
      outputs: { found: '${{ [os.id, size.name, outside.name, edge.id] }}' },
    });
    await project.apply();
    const blank = await only(lab, 'image.images', 'blank');
    expect(await project.outputs()).toEqual({ found: [blank.id, 'large', 'public', router.id] });

    const duplicate = await sdk(lab, 'network.create_router', { name: 'edge' });
    project.write({
      resources: {
        ...NETWORK,
        sub: { ...NETWORK.sub, router: 'edge' },
        vm: { ...SERVER, flavor: 'smal', image: 'blanc' },
      },
    });
    const byName = await failure(project, 'plan');
    expect(byName).toMatch(/no flavor "smal"[\s\S]*Did you mean "small"/);
    expect(byName).toMatch(/no image "blanc"[\s\S]*Did you mean "blank"/);
    const byLookup = await failure(project.write({ resources }), 'plan');
    for (const message of [byName, byLookup]) for (const { id } of [router, duplicate]) expect(message).toContain(id);
  });

  test('plan warns of each quota that all its creates together would exceed, and counts what it frees', async () => {
    const lab = await newTenant(base);
    const admin = asAdmin(lab);
    await sdk(admin, 'network.put', `/quotas/${lab.projectId}`, { json: { quota: { network: 1 } } });
    await sdk(admin, 'compute.put', `/os-quota-sets/${lab.projectId}`, { json: { quota_set: { cores: 3 } } });
    await sdk(admin, 'block_storage.put', `/os-quota-sets/${lab.projectId}`, { json: { quota_set: { gigabytes: 1 } } });
    const resources = (count: number) => ({
      net: { ...NETWORK.net, count },
      vm: { ...SERVER, flavor: 'large', count },
      data: { ...VOLUME, count },
    });
    const project = projectWith(lab, resources(1));
    const warned = async (...args: string[]) => {
      const { status, stdout, stderr } = await project.run('plan', ...args);
      expect(status).toBe(0);
      return [...(stdout + stderr).matchAll(/"(\w+)" quota/g)].map(([, name]) => name).sort();
    };
    expect(await warned()).toEqual([]);
    project.write({ resources: resources(2) });
    expect(await warned()).toEqual(['cores', 'gigabytes', 'network']);
    await project.write({ resources: { net: NETWORK.net } }).apply();
    expect(await warned('--replace', 'net')).toEqual([]);
  });
}
