import * as z from 'zod';
import { defineDriver } from '../../engine/contract.ts';

export const local = defineDriver({
  name: 'local',
  description: '',
  settings: z.strictObject({}),
  kinds: [],
  locate: () => ({ endpoint: 'local', remember: {} }),
  connect: async () => ({ close() {} }),
});
