/** Usage: npm run bench -- [GROUP...] [--rounds N]. Prints a Markdown table. */
import { parseArgs } from 'node:util';
import { loadLab, obstacleTo, type RunningLab, startLab } from '../fixtures/labs/labs.ts';
import { installPackages } from '../fixtures/packages.ts';
import { Project } from '../fixtures/project.ts';
import { messageOf } from '../src/util/errors.ts';
import { type Bench, type Comparison, measure, type Sample, summarise } from './measure.ts';

const GROUPS: Readonly<Record<string, () => Promise<(bench: Bench) => Promise<void>>>> = {
  startup: async () => (await import('./engine.ts')).startup,
  scale: async () => (await import('./engine.ts')).scale,
  objects: async () => (await import('./libvirt.ts')).objects,
  domains: async () => (await import('./libvirt.ts')).domains,
  boot: async () => (await import('./libvirt.ts')).boot,
  undo: async () => (await import('./undo.ts')).undo,
  lxd: async () => (await import('./lxd.ts')).lxd,
  openstack: async () => (await import('./openstack.ts')).openstack,
  images: async () => (await import('./images.ts')).images,
  move: async () => (await import('./move.ts')).move,
  upload: async () => (await import('./libvirt.ts')).upload,
};

const { values, positionals } = parseArgs({ allowPositionals: true, options: { rounds: { type: 'string' } } });

const row = (...cells: string[]) => console.log(`| ${cells.join(' | ')} |`);
const show = ({ seconds, peakMiB }: Sample) => `${seconds.toPrecision(3)} s, ${Math.round(peakMiB)} MiB`;

/** The two sides take turns, so that both meet the same noise. */
async function compare({
  work,
  vmctl,
  reference,
  referenceName,
  target,
  targetMiB,
  rounds,
}: Comparison): Promise<void> {
  const [ours, theirs]: [Sample[], Sample[]] = [[], []];
  for (let round = 0; round < Number(values.rounds ?? rounds); round++) {
    ours.push(await measure(vmctl));
    if (reference) theirs.push(await measure(reference));
  }
  const result = summarise(ours);
  const goal = [target && `≤ ${target}×`, targetMiB && `≤ ${targetMiB} MiB`].filter(Boolean).join(', ');
  if (!reference) return row(work, show(result), `${referenceName}: not installed`, '', goal);
  const ratio = result.seconds / summarise(theirs).seconds;
  const met = ratio <= (target ?? ratio) && result.peakMiB <= (targetMiB ?? result.peakMiB);
  row(
    work,
    show(result),
    `${referenceName}: ${show(summarise(theirs))}`,
    `${ratio.toFixed(2)}×`,
    goal && `${goal}: ${met ? 'met' : '**missed**'}`,
  );
}

async function runGroup(name: string): Promise<void> {
  const group = await GROUPS[name]?.();
  if (!group) throw new Error(`there is no such group. Choose from: ${Object.keys(GROUPS).join(', ')}.`);
  const labs: RunningLab[] = [];
  const projects: Project[] = [];
  try {
    await group({
      compare,
      async lab(labName) {
        const definition = await loadLab(labName);
        await installPackages(definition.packages);
        const obstacle = obstacleTo(definition);
        if (obstacle) throw new Error(`the ${labName} lab cannot start: ${obstacle}.`);
        const lab = await startLab(labName);
        labs.push(lab);
        return lab;
      },
      project(env) {
        const project = new Project(env);
        projects.push(project);
        return project;
      },
    });
  } finally {
    for (const project of projects) project.remove();
    for (const lab of labs) await lab.stop();
  }
}

await installPackages(['time', 'ansible']);
row('Work', 'vmctl', 'Reference', 'Ratio', 'Target');
row('---', '---', '---', '---', '---');
for (const name of positionals.length > 0 ? positionals : Object.keys(GROUPS)) {
  await runGroup(name).catch((error: unknown) => {
    console.error(`${name}: ${messageOf(error)}`);
    process.exitCode = 1;
  });
}
