import { describeChaos } from '../../support/chaos.ts';

await describeChaos('ovirt', 3);
