import { test } from 'vitest';
import { describeWithLab } from '../../support/lab.ts';
import { ref } from '../../support/model.ts';
import { proveNoCanaryShows } from './suite.ts';

await describeWithLab('openstack', 'a canary in every secret field', (lab) => {
  test('shows in no output, state, plan file or cache, on OpenStack', async () => {
    await proveNoCanaryShows(lab.env, ['openstack'], (planter) => ({
      image: { kind: 'openstack.image', name: 'os', ...planter.image('os.img', Buffer.alloc(4096, 1)) },
      net: { kind: 'openstack.network', name: 'net' },
      subnet: { kind: 'openstack.subnet', name: 'net', network: ref('net'), cidr: '10.1.0.0/24' },
      server: {
        ...{ kind: 'openstack.server', name: 'vm', flavor: 'small', image: ref('image') },
        interfaces: [{ network: ref('net') }],
      },
    }));
  });
});
