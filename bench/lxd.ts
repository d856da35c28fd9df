import { missingPackages } from '../fixtures/packages.ts';
import { type Bench, emptyPlan } from './measure.ts';

const COUNT = 20;

export async function lxd(bench: Bench): Promise<void> {
  const { env } = await bench.lab('lxd');
  const box = { kind: 'lxd.instance', count: COUNT, name: 'box-${{ index }}', image: 'busybox' };
  const project = bench.project(env).write({ resources: { box } });
  await project.apply();

  // Ansible finds the same containers, as on a second run.
  const container = {
    name: 'box-{{ item }}',
    url: `unix:${env.LXD_DIR}/unix.socket`,
    source: { type: 'image', alias: 'busybox' },
    ignore_volatile_options: true,
  };
  const task = {
    'community.general.lxd_container': container,
    loop: [...Array(COUNT).keys()],
    register: 'result',
    failed_when: 'result is failed or result is changed',
  };
  project.write([{ hosts: 'localhost', connection: 'local', gather_facts: false, tasks: [task] }], 'playbook.yaml');
  const ansible = {
    command: ['ansible-playbook', 'playbook.yaml'],
    cwd: project.directory,
    env: { LC_ALL: 'C.UTF-8' },
  };
  await bench.compare({
    work: `Empty plan, ${COUNT} LXD containers`,
    vmctl: emptyPlan(project),
    referenceName: "Ansible's `lxd_container`",
    reference: missingPackages(['ansible'])?.length === 0 ? ansible : undefined,
    target: 0.1,
    rounds: 3,
  });
}
