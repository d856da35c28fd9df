import { expect } from 'vitest';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { sdk } from '../../../../fixtures/labs/openstack/sdk.ts';
import type { Sample } from '../../../support/conformance.ts';

export interface OpenStackSample extends Sample {
  /** The collections that its inventory lists. */
  readonly collections: readonly string[];
}

/** Checks and changes made with the SDK, for one service and type, such as `network` and `port`. */
export function sdkChecks(service: string, type: string, as = (lab: RunningLab) => lab) {
  const call = (lab: RunningLab, verb: string, ...args: unknown[]) =>
    sdk(as(lab), `${service}.${verb}_${type}`, ...args);
  return {
    has: (fields: object) => async (lab: RunningLab, id: string) =>
      expect(await call(lab, 'get', id)).toMatchObject(fields),
    set: (fields: object) => (lab: RunningLab, id: string) => call(lab, 'update', id, fields),
    remove: (lab: RunningLab, id: string) => call(lab, 'delete', id),
    foreign: (fields: (lab: RunningLab) => object | Promise<object>) => async (lab: RunningLab) => {
      const { id, updated_at, description } = await call(lab, 'create', await fields(lab));
      return async () => {
        const after = await call(lab, 'get', id);
        expect([after.id, after.updated_at, after.description]).toEqual([id, updated_at, description]);
        await call(lab, 'delete', id);
      };
    },
  };
}
