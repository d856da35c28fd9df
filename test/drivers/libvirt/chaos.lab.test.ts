import { describeChaos } from '../../support/chaos.ts';

await describeChaos('libvirt', 6, 1);
