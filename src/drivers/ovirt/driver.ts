import * as z from 'zod';
import { defineDriver } from '../../engine/contract.ts';

export const ovirt = defineDriver({
  name: 'ovirt',
  description: '',
  settings: z.strictObject({}),
  kinds: [],
  locate: () => ({ endpoint: 'ovirt', remember: {} }),
  connect: async () => ({ close() {} }),
});
