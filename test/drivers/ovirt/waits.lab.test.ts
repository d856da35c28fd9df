import { expect, test } from 'vitest';
import { list, power, turn } from '../../../fixtures/labs/ovirt/witness.ts';
import { describeOnSimulator, failure, golden, machine, vmPath } from './support.ts';

await describeOnSimulator('waiting for a VM', (lab, open) => {
  test("the agent's report of the last boot, which the engine keeps, passes no gate", async () => {
    const web = { ...machine, interfaces: [{ profile: 'ovirtmgmt' }], wait_for: ['ip', 'agent'] };
    const project = await open({ golden, web });
    await project.apply();
    const path = await vmPath(lab);
    for (const [wait_for, what] of [
      ['ip', 'an address'],
      ['agent', 'the guest agent'],
    ]) {
      await power(lab, path, 'stop');
      expect(await list(lab, `${path}/reporteddevices`)).toHaveLength(1);
      await turn(lab, { guestAgent: false, taskMs: 500 });
      project.write({ resources: { golden, web: { ...web, wait_for, timeouts: { ready: '1s' } } } });
      expect(await failure(project)).toContain(`timed out after 1s, waiting for ${what}`);
      await turn(lab, { guestAgent: true, taskMs: 5 });
      await power(lab, path, 'stop');
      await project.write({ resources: { golden, web } }).apply();
    }
  });
});
