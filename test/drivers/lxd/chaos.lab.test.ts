import { describeChaos } from '../../support/chaos.ts';

await describeChaos('lxd', 3);
