import { beforeAll } from 'vitest';
import { plugIntoLan } from '../../../fixtures/labs/libvirt/guests.ts';
import { inventory } from '../../../fixtures/labs/libvirt/witness.ts';
import { fieldConformance } from '../../support/field-conformance.ts';
import { describeWithLab } from '../../support/lab.ts';
import { FIELD_SAMPLES } from './fields/samples.ts';

await describeWithLab('libvirt', 'libvirt conformance, field by field', (lab) => {
  beforeAll(() => plugIntoLan(lab));
  for (const sample of FIELD_SAMPLES) fieldConformance(lab, { inventory, crashSample: 0 }, sample);
});
