import { expect, test } from 'vitest';
import { call, journal, list, power, reset, until } from '../../../fixtures/labs/ovirt/witness.ts';
import { describeOnSimulator, disk, machine, QUICK, vmPath } from './support.ts';

const web = { ...machine, template: null, boot: ['network'] };

await describeOnSimulator('the power of oVirt VMs', (lab, open) => {
  /** As in "shutdown 200". */
  const actions = async () =>
    (await journal(lab)).calls.flatMap(
      (line) => /^POST \/vms\/[^/]+\/((?:start|stop|shutdown) \d+)$/.exec(line)?.[1] ?? [],
    );

  test('a paused VM is resumed and asked to shut down for an edit that needs a restart', async () => {
    const project = await open({ web });
    await project.apply();
    const path = await vmPath(lab);
    await power(lab, path, 'stop');
    await call(lab, 'POST', `${path}/start`, { action: { pause: true } });
    await until(lab, path, 'paused');
    await reset(lab, QUICK);

    await project.write({ resources: { web: { ...web, firmware: 'uefi' } } }).apply();
    expect(await until(lab, path, 'up')).toMatchObject({ bios: { type: 'q35_ovmf' } });
    expect(await actions()).toEqual(['start 200', 'shutdown 200', 'start 200']);
    expect(await journal(lab)).toMatchObject({ powerCuts: [], boots: [{ vm: 'web' }] });
  });

  test('a suspended VM is powered off for its delete, also if a disk outlives it', async () => {
    const data = { ...disk, size: '1GiB' };
    const project = await open({ data, web, db: { ...web, name: 'db', disks: [{ disk: '${{ data }}' }] } });
    await project.apply();
    for (const name of ['web', 'db']) {
      const path = await vmPath(lab, name);
      await until(lab, path, 'up');
      await call(lab, 'POST', `${path}/suspend`, { action: {} });
      await until(lab, path, 'suspended');
    }
    await reset(lab, QUICK);

    await project.write({ resources: { data } }).apply();
    expect(await actions()).toEqual(['stop 200', 'stop 200']);
    expect(await list(lab, '/vms')).toEqual([]);
    expect(await list(lab, '/disks')).toMatchObject([{ name: 'data' }]);
  });
});
