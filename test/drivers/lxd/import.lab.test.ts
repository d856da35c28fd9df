import { test } from 'vitest';
import { arena } from '../../../fixtures/labs/lxd/chaos.ts';
import { proveAdoption } from '../../support/adoption.ts';
import { describeWithLab } from '../../support/lab.ts';

await describeWithLab('lxd', 'adoption on lxd', (lab) => {
  // An image's source cannot be read back, so none is generated.
  test('a generated manifest plans imports only, and a lost state is recovered', () =>
    proveAdoption(lab, arena, ['lxd.image']));
});
