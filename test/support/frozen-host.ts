import { expect } from 'vitest';
import type { Project } from '../../fixtures/project.ts';
import type { freezer } from './peers.ts';

export interface FrozenHost {
  readonly project: Project;
  readonly relay: Awaited<ReturnType<typeof freezer>>;
  readonly resource: object;
  /** Whether these bytes are the call that creates the resource. */
  isCreate(sent: Buffer): boolean;
  /** How many objects of that name the platform's own client finds. */
  count(): Promise<number>;
}

/** The host carries a create out and then freezes. The run must end, and the next must find the object. */
export async function survivesFrozenCreate(host: FrozenHost, ending: 'its deadline' | 'SIGINT' | 'SIGTERM') {
  const { project, relay, resource, isCreate, count } = host;
  const frozen = relay.freezeAt(isCreate);
  const timeouts = ending === 'its deadline' ? { create: '3s' } : undefined;
  const { child, finished } = project
    .write({ resources: { it: { ...resource, timeouts } } })
    .start('apply', '--auto-approve');
  await Promise.race([frozen, finished]);
  if (ending !== 'its deadline') child.kill(ending);
  const { status, stdout, stderr } = await finished;
  expect(status, stderr).toBe({ 'its deadline': 1, SIGINT: 130, SIGTERM: 143 }[ending]);
  expect(stdout + stderr).toMatch(timeouts ? /the create timed out after 3/ : /Interrupted after .*1 interrupted/);
  expect(await project.statuses()).toEqual({ it: 'pending' });

  relay.thaw();
  await project.write({ resources: { it: resource } }).apply();
  expect([await count(), await project.actions()]).toEqual([1, []]);

  // Now a plan has something to read, and the host freezes at its last request for that.
  let requests = 0;
  void relay.freezeAt(() => ++requests < 0);
  await project.plan();
  const reading = relay.freezeAt(() => --requests <= 1);
  const plan = project.start('plan');
  await Promise.race([reading, plan.finished]);
  plan.child.kill('SIGINT');
  expect(await plan.finished).toMatchObject({ status: 130, stderr: '\nInterrupted.\n' });

  relay.thaw();
  await project.destroy();
  expect(await count()).toBe(0);
}
