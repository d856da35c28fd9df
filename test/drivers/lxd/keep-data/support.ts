import { expect } from 'vitest';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { Tap } from '../../../../fixtures/labs/lxd/tap.ts';
import { inside, query } from '../../../../fixtures/labs/lxd/witness.ts';
import type { Project } from '../../../../fixtures/project.ts';
import { box } from '../support.ts';

export const lifecycle = { keep_data: true };
export const kept = { ...box, lifecycle };
export const data = { kind: 'lxd.volume', name: 'data', lifecycle };
export const team = {
  kind: 'lxd.project',
  name: 'team',
  config: { 'features.profiles': false, 'features.images': false },
};
export const attached = { data: { type: 'disk', path: '/mnt', source: '${{ data }}' } };
export const rootIn = (pool: string) => ({ root: { type: 'disk', path: '/', pool } });
export const snapshots = {
  clean: { kind: 'lxd.snapshot', name: 'clean', instance: '${{ box }}' },
  saved: { kind: 'lxd.snapshot', name: 'saved', volume: '${{ data }}' },
};

/** What no move may change. */
export async function lasting(lab: RunningLab, name = 'box', project = 'default') {
  const { config } = await query(lab, `instances/${name}?project=${project}`);
  const isLasting = (key: string) =>
    /^(volatile\.(uuid|eth\d\.hwaddr|cloud-init\..*|apply_template)|boot\..*)$/.test(key);
  return Object.fromEntries(Object.entries(config).filter(([key]) => isLasting(key)));
}

export const writeBoth = (lab: RunningLab, name = 'box', text = name) =>
  inside(lab, name, `echo root-${text} >/marker; echo volume-${text} >/mnt/marker`);

export async function expectBoth(lab: RunningLab, name = 'box', text = name) {
  expect(await inside(lab, name, 'cat /marker /mnt/marker')).toBe(`root-${text}\nvolume-${text}`);
}

/** As in "update box restart". */
export async function costs(project: Project, ...args: string[]) {
  return (await project.plan(...args)).map(({ action, address, impact }) => `${action} ${address} ${impact}`).sort();
}

/** Applies with no loss allowed, and expects nothing to be left over. */
export async function settle(project: Project) {
  const output = await project.apply('--deny', 'data-loss');
  expect(await project.actions()).toEqual([]);
  return output;
}

/** Kills an apply once the server has answered a call that matches, as in "POST /1.0/instances/box". */
export async function killAfter(lab: RunningLab, project: Project, pattern: RegExp) {
  const { env } = project;
  const tap = new Tap(lab);
  project.env = { ...env, LXD_SOCKET: tap.socket };
  const run = project.start('apply', '--auto-approve');
  project.env = env;
  tap.loses = (call) => pattern.test(call) && run.child.kill('SIGKILL');
  const { stdout, stderr } = await run.finished.finally(() => tap.close());
  expect(run.child.signalCode, stdout + stderr).toBe('SIGKILL');
}
