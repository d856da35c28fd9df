import { rm } from 'node:fs/promises';
import type { Project } from '../fixtures/project.ts';
import { BARE_NODE, type Bench, emptyPlan, vmctl } from './measure.ts';

export async function startup({ project, compare }: Bench): Promise<void> {
  for (const flag of ['--version', '--help']) {
    await compare({
      work: `\`vmctl ${flag}\``,
      vmctl: vmctl(project(), flag),
      referenceName: '`node -e 0`',
      reference: BARE_NODE,
      target: 1.3,
      rounds: 101,
    });
  }
}

/** Each resource is written out, and refers to another, so that parsing and the graph are measured too. */
function tree(size: number) {
  const resource = (at: number) => ({ kind: 'local.random', ...(at > 0 && { depends_on: [`r${(at - 1) >> 2}`] }) });
  return { resources: Object.fromEntries(Array.from({ length: size }, (_, at) => [`r${at}`, resource(at)])) };
}

export async function scale({ project, compare }: Bench): Promise<void> {
  const [large, small] = [project().write(tree(10_000)), project().write(tree(1000))];
  const fresh = (subject: Project) => ({
    ...vmctl(subject, 'apply', '--auto-approve'),
    before: () => rm(subject.path('.vmctl'), { recursive: true, force: true }),
  });
  const goal = { referenceName: 'vmctl on 1,000', target: 11, targetMiB: 512, rounds: 3 };
  await compare({ work: 'Apply 10,000 resources', vmctl: fresh(large), reference: fresh(small), ...goal });
  await compare({
    work: 'Empty plan, 10,000 resources',
    vmctl: emptyPlan(large),
    reference: emptyPlan(small),
    ...goal,
  });
}
