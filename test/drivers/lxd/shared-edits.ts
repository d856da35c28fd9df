/** Instances that roll, and what the tests of indirect restarts read from them. */
import { inside } from '../../../fixtures/labs/lxd/witness.ts';
import { box, pidOf } from './support.ts';

export const NOFILE = 'limits.kernel.nofile';
const NAMES = ['web0', 'web1'];

export function web(fields = {}) {
  const profiles = ['default', '${{ small }}'];
  return { ...box, count: 2, name: 'web${{ index }}', profiles, wait_for: 'ip', lifecycle: { rolling: 1 }, ...fields };
}

export const profile = (name, fields) => ({ kind: 'lxd.profile', name, ...fields });

export const pids = (lab, names = NAMES) => Promise.all(names.map((name) => pidOf(lab, name)));

export const fileLimits = (lab, names = NAMES) =>
  Promise.all(names.map((name) => inside(lab, name, "awk '/open files/ {print $4}' /proc/1/limits")));

/** The first three bytes of each guest's IPv4 address, or nothing for one that is offline. */
export const subnets = (lab, names = NAMES) =>
  Promise.all(
    names.map(async (name) => /inet (\d+\.\d+\.\d+)/.exec(await inside(lab, name, 'ip -4 a show eth0'))?.[1]),
  );

export const impacts = async (project, ...flags) =>
  (await project.plan(...flags)).map(({ address, impact }) => `${address} ${impact}`);
