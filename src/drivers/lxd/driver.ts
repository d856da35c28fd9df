import * as z from 'zod';
import { defineDriver } from '../../engine/contract.ts';

export const lxd = defineDriver({
  name: 'lxd',
  description: '',
  settings: z.strictObject({}),
  kinds: [],
  locate: () => ({ endpoint: 'lxd', remember: {} }),
  connect: async () => ({ close() {} }),
});
