import { test } from 'vitest';
import { arena } from '../../../fixtures/labs/openstack/chaos.ts';
import { proveAdoption } from '../../support/adoption.ts';
import { describeWithLab } from '../../support/lab.ts';

await describeWithLab('openstack', 'adoption on openstack', (lab) => {
  test('a generated manifest plans imports only, and a lost state is recovered', () => proveAdoption(lab, arena));
});
