import type { RunningLab } from '../fixtures/labs/labs.ts';
import { findOpenTofu, newTofuProject } from '../fixtures/labs/openstack/opentofu.ts';
import { run } from '../fixtures/process.ts';
import type { Contender } from './measure.ts';

const APPLY = ['apply', '-auto-approve', '-input=false'];

async function tofu(lab: RunningLab, text: string | undefined) {
  const peer = await findOpenTofu();
  if ('absent' in peer) return undefined;
  console.error(peer.label);
  const { program, directory: cwd, env } = await newTofuProject(lab, text);
  return {
    contender: (...args: string[]): Contender => ({ command: [program, ...args], env, cwd }),
    run: (...args: string[]) => run(program, args, env, cwd),
  };
}

/** Undefined where OpenTofu cannot be had. */
export async function tofuEmptyPlan(lab: RunningLab, text: string): Promise<Contender | undefined> {
  const peer = await tofu(lab, text);
  await peer?.run(...APPLY);
  return peer?.contender('plan', '-detailed-exitcode', '-input=false');
}

/** On the objects of examples/port-before-subnet. */
export async function tofuApply(lab: RunningLab): Promise<Contender | undefined> {
  const peer = await tofu(lab, undefined);
  return peer && { ...peer.contender(...APPLY), after: () => peer.run(...APPLY, '-destroy') };
}
