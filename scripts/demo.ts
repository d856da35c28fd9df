import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { tinyGuest } from '../fixtures/guests/tiny.ts';
import { loadLab, obstacleTo, startLab } from '../fixtures/labs/labs.ts';
import { sampleImage, xz } from '../fixtures/labs/ovirt/image.ts';
import { installPackages } from '../fixtures/packages.ts';
import { Project } from '../fixtures/project.ts';
import { messageOf } from '../src/util/errors.ts';

async function show(project: Project, ...args: string[]): Promise<void> {
  console.log(`\n$ vmctl ${args.join(' ')}`);
  const [program = '', ...rest] = project.command;
  const env = { ...process.env, ...project.env, NO_COLOR: process.env.NO_COLOR };
  const [status] = await once(
    spawn(program, [...rest, ...args], { cwd: project.directory, env, stdio: 'inherit' }),
    'close',
  );
  if (status !== 0) throw new Error(`vmctl ${args[0]} exited with ${status}.`);
}

async function demonstrate(labName: string, example: string, image: string, bytes?: Buffer): Promise<void> {
  const lab = await startLab(labName);
  const project = new Project(lab.env).copyExample(example);
  if (bytes) project.write(bytes, image);
  try {
    await show(project, 'apply', '--auto-approve', '--var', `image=${image}`);
    await show(project, 'plan', '--detailed-exitcode', '--var', `image=${image}`);
    await show(project, 'destroy', '--auto-approve');
  } finally {
    project.remove();
    await lab.stop();
  }
}

// Ctrl-C reaches vmctl too. Outlive it, to stop the lab.
process.on('SIGINT', () => {});

try {
  const lab = await loadLab('libvirt');
  await installPackages(lab.packages);
  const obstacle = obstacleTo(lab);
  if (obstacle) {
    console.log(`The libvirt lab cannot start: ${obstacle}.`);
    console.log(
      'This demo therefore runs against a simulator of oVirt. No real VM boots, and its addresses are made up.',
    );
    await demonstrate('ovirt', 'compressed-template', 'sample.qcow2.xz', xz(sampleImage()));
  } else {
    console.log('Building a tiny guest, and starting a private libvirt.');
    await demonstrate('libvirt', 'two-networks', await tinyGuest());
  }
} catch (error) {
  console.error(messageOf(error));
  process.exitCode = 1;
}
