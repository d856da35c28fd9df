import { expect, test } from 'vitest';
import { journal, list, turn } from '../../../fixtures/labs/ovirt/witness.ts';
import { describeOnSimulator, disk, failure, golden, machine } from './support.ts';

const tag = { kind: 'ovirt.tag', name: 'web' };

await describeOnSimulator('connecting to oVirt', (lab, open) => {
  test('an ended session is renewed in the middle of an apply', async () => {
    await turn(lab, { sessionCalls: 15 });
    await (await open({ golden })).apply();
    expect((await journal(lab)).logins).toBeGreaterThan(1);
  });

  test('a wrong password is tried once and not shown, and an unknown authority gets no login', async () => {
    const project = await open({ tag, other: { ...tag, name: 'other' } });
    project.env = { ...project.env, OVIRT_PASSWORD: 'not-the-password' };
    const stderr = await failure(project, 'plan');
    expect(stderr).toContain('refused the login of admin@internal');
    expect(stderr).not.toContain('not-the-password');
    project.env = { ...project.env, OVIRT_CAFILE: '' };
    expect(await failure(project, 'plan')).toContain('OVIRT_CAFILE');
    expect((await journal(lab)).logins).toBe(1);
  });

  test("the engine's authority may be one of the system's", async () => {
    const project = await open({ tag });
    project.env = { ...project.env, OVIRT_CAFILE: '', SSL_CERT_FILE: lab.env.OVIRT_CAFILE };
    expect(await project.actions()).toEqual(['create tag']);
  });

  test('wrong names are reported at plan, with their place and the right ones', async () => {
    const web = {
      ...machine,
      template: 'centos',
      storage_domain: 'isos',
      interfaces: [{ profile: 'ovirtmgnt' }],
      tags: ['db'],
    };
    const stderr = await failure(
      await open({ web, other: { ...machine, name: 'other', template: null, cluster: 'prod' } }),
      'plan',
    );
    for (const expected of [
      /no cluster "prod"[\s\S]*The engine has: Default, Spare\./,
      /no template "centos"[\s\S]*The engine has: Blank\./,
      /no data storage domain "isos"[\s\S]*The engine has: block, data\./,
      /no vNIC profile "ovirtmgnt"[\s\S]*Did you mean "ovirtmgmt"\?/,
      /no tag "db"/,
      /vmctl\.yaml:\d+/,
    ])
      expect(stderr).toMatch(expected);
  });

  test('a conflict that is no lock is not repeated, though it says "try again"', async () => {
    const detail = '[Cannot add VM. The VM name is already in use, please choose a unique name and try again.]';
    await turn(lab, { faults: [{ call: 'POST /vms', status: 409, detail, times: 5 }] });
    expect(await failure(await open({ web: { ...machine, template: null, running: false } }))).toContain(
      'name is already in use',
    );
    expect((await journal(lab)).calls.filter((call) => call.startsWith('POST /vms'))).toHaveLength(1);
  });

  test('creates whose replies are lost make nothing twice, even where the engine checks no disk id', async () => {
    const faults = ['POST /disks', 'POST /tags', 'POST /vms'].map((call) => ({ call, status: 0, times: 1 }));
    await turn(lab, { version: '4.3', faults });
    const project = await open({
      tag,
      data: { ...disk, size: '1GiB' },
      web: { ...machine, template: null, running: false },
    });
    await failure(project);
    await project.apply();
    expect((await journal(lab)).calls.filter((call) => /^POST \/\w+ /.test(call))).toHaveLength(3);
    expect(await list(lab, '/disks')).toMatchObject([{ status: 'ok' }]);
  });

  test('first-boot data that the engine cannot deliver is refused before any call', async () => {
    const cloud_init = { user_data: '#!/bin/sh\ntrue\n', network_config: { version: 2 } };
    const stderr = await failure(
      await open({ web: { ...machine, template: null, cloud_init, vcpus: 3, topology: { cores: 2 } } }),
      'validate',
    );
    for (const words of ['must be plain cloud-config', 'cannot deliver network_config', 'topology gives 4 CPUs, not 3'])
      expect(stderr).toContain(words);
  });
});
