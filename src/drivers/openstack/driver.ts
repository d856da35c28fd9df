import * as z from 'zod';
import { defineDriver } from '../../engine/contract.ts';

export const openstack = defineDriver({
  name: 'openstack',
  description: '',
  settings: z.strictObject({}),
  kinds: [],
  locate: () => ({ endpoint: 'openstack', remember: {} }),
  connect: async () => ({ close() {} }),
});
