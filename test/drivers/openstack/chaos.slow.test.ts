import { describeChaos } from '../../support/chaos.ts';

await describeChaos('openstack', 10);
