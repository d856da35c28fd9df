/** The subjects of the conformance suite for moves. */
import { expect } from 'vitest';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { inventory, lxc, query } from '../../../../fixtures/labs/lxd/witness.ts';
import type { MoveSample, Side } from '../../../support/conformance-move.ts';
import { attached, lasting, rootIn, team } from './support.ts';

/** Where one side of a sample has its instance and its volume. */
interface Place {
  readonly lab: RunningLab;
  readonly name?: string;
  readonly project?: string;
  readonly pool?: string;
  readonly member?: string;
  /** Laid over the fields of the instance, of the volume, and of all resources. */
  readonly subject?: object;
  readonly data?: object;
  readonly all?: object;
}

/** An instance with a volume and a snapshot of each. `more` has other resources, by side. */
function sample(
  title: string,
  labs: RunningLab[],
  sides: Record<Side, Place>,
  more = (_: Side, __: object) => ({}),
): MoveSample {
  const shell = (side: Side, script: string) => {
    const { lab, name = 'box', project = 'default' } = sides[side];
    return lxc(lab, 'exec', '--project', project, name, '--', 'sh', '-c', script);
  };
  const identityOn = (side: Side) => lasting(sides[side].lab, sides[side].name, sides[side].project);
  let identity: object | undefined;
  return {
    title,
    crashSample: 1,
    impact: 'restart',
    env: () => ({ ...labs[0].env }),
    setUp: () => {
      identity = undefined;
    },

    manifest(side, lifecycle) {
      const { name = 'box', subject, data, all } = sides[side];
      const resources = {
        data: { kind: 'lxd.volume', name: `${name}-data`, lifecycle, ...data },
        subject: {
          kind: 'lxd.instance',
          name,
          image: 'busybox',
          autostart: true,
          devices: attached,
          lifecycle,
          ...subject,
        },
        clean: { kind: 'lxd.snapshot', name: 'clean', instance: '${{ subject }}' },
        saved: { kind: 'lxd.snapshot', name: 'saved', volume: '${{ data }}' },
        ...more(side, lifecycle),
      };
      return {
        providers:
          all && Object.fromEntries(labs.map(({ env }, at) => [`lab${at}`, { driver: 'lxd', socket: env.LXD_SOCKET }])),
        resources: Object.fromEntries(Object.entries(resources).map(([key, fields]) => [key, { ...fields, ...all }])),
      };
    },

    inventory: async () =>
      (await Promise.all(labs.map(inventory))).flatMap((lines, at) => lines.map((line) => `${at} ${line}`)),

    async write(side, text) {
      identity ??= await identityOn(side);
      await shell(side, `echo ${text} | tee /marker >/mnt/marker`);
    },

    async verify(side, text) {
      const { lab, name = 'box', project = 'default', pool = 'default', member, subject } = sides[side];
      expect(await shell(side, 'cat /marker /mnt/marker')).toBe(`${text}\n${text}`);
      const { expanded_devices, location, config } = await query(lab, `instances/${name}?project=${project}`);
      expect([expanded_devices.root.pool, expanded_devices.data.pool]).toEqual([pool, pool]);
      if (member) expect(location).toBe(member);
      const isReseeded = Object.values(sides).some((one) => one.subject?.cloud_init);
      if (isReseeded) expect(config['cloud-init.user-data']).toContain(subject.cloud_init.user);
      const renewed = isReseeded && { 'volatile.cloud-init.instance-id': expect.any(String) };
      expect(await identityOn(side)).toEqual({ ...identity, ...renewed });
    },

    async atMostOne() {
      const everywhere = await Promise.all(labs.map((lab) => query(lab, 'instances?recursion=1&all-projects=true')));
      const copies = everywhere.flat().filter(({ config }) => config['volatile.uuid'] === identity?.['volatile.uuid']);
      const autostarts = ({ config }) =>
        (config['boot.autostart'] ?? `${config['volatile.last_state.power'] === 'RUNNING'}`) === 'true';
      expect(copies.filter((one) => one.status !== 'Stopped' || autostarts(one)).length).toBeLessThan(2);
    },
  };
}

export const swap = (lab: RunningLab) =>
  sample('a swap of names', [lab], { before: { lab }, after: { lab, name: 'crate' } }, (side, lifecycle) => {
    const name = side === 'before' ? 'crate' : 'box';
    return {
      other: { kind: 'lxd.instance', name, image: 'busybox', lifecycle },
      more: { kind: 'lxd.volume', name: `${name}-data`, lifecycle },
    };
  });

export const anotherPool = (lab: RunningLab) =>
  sample(
    'another pool, another name and new first-boot data',
    [lab],
    {
      before: { lab, subject: { cloud_init: { user: 'ann' } } },
      after: {
        ...{ lab, name: 'crate', pool: 'fast', data: { pool: '${{ fast }}' } },
        subject: { cloud_init: { user: 'bob' }, devices: { ...attached, ...rootIn('fast') } },
      },
    },
    () => ({ fast: { kind: 'lxd.pool', name: 'fast' } }),
  );

export function anotherProject(lab: RunningLab) {
  const fields = { project: '${{ team }}' };
  const after = { lab, project: 'team', subject: fields, data: fields };
  return sample('another project', [lab], { before: { lab }, after }, () => ({ team }));
}

export function anotherMember(lab: RunningLab) {
  const on = (target: string) => ({ lab, member: target, subject: { target }, data: { target } });
  return sample('another member', [lab], { before: on('node1'), after: on('node2') });
}

export const anotherServer = (one: RunningLab, two: RunningLab) =>
  sample('another server', [one, two], {
    before: { lab: one, all: { provider: 'lab0' } },
    after: { lab: two, all: { provider: 'lab1' } },
  });
