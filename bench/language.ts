/** Usage: npm run build && npx tsx bench/language.ts. Times `vmctl validate` at scale, and past each limit. */
import { readFileSync } from 'node:fs';
import { PAST_THE_LIMITS, SLOWLY_PAST_THE_LIMITS } from '../fixtures/limits.ts';
import { start } from '../fixtures/process.ts';
import { Project } from '../fixtures/project.ts';

type Files = Record<string, string>;

const lines = (count: number, line: (at: number) => string) =>
  Array.from({ length: count }, (_, at) => line(at)).join('\n');

const SHAPES: Readonly<Record<string, (size: number) => Files>> = {
  'written out': (size) => ({
    'vmctl.yaml': `resources:\n  r0: { kind: local.random }\n${lines(
      size - 1,
      (at) =>
        `  r${at + 1}:\n    kind: local.file\n    path: f${at}\n    content: \${{ format("%s-%d", r${at >> 2}.id, ${at}) }}`,
    )}`,
  }),
  'paired by index': (size) => ({
    'vmctl.yaml': `resources:
  a: { kind: local.random, count: ${size / 2} }
  b: { kind: local.random, count: ${size / 2}, triggers: '\${{ a[index].hex }}', depends_on: 'a[\${{ index }}]' }
outputs: { all: '\${{ b.map(x, x.hex) }}' }`,
  }),
  'in modules from a map': (size) => ({
    'vmctl.yaml': `locals:
  nodes: '\${{ merge(range(${size / 2}).map(n, {format("n%d", n): n})) }}'
resources:
  m: { kind: module, source: m, for_each: '\${{ locals.nodes }}', inputs: { n: '\${{ locals.nodes[each.key] }}' } }`,
    'm/vmctl.yaml': `variables: { n: { type: number } }
resources:
  a: { kind: local.random }
  b: { kind: local.file, path: 'f\${{ vars.n }}', content: '\${{ template("t") }}' }`,
    'm/t': '${{ cidrhost("10.0.0.0/8", vars.n) }} ${{ a.hex }}',
  }),
};

/** Processor time, since other work on the machine hardly changes it. */
async function validate(title: string, files: Files, wanted: number): Promise<void> {
  const project = new Project();
  for (const [name, text] of Object.entries(files)) project.write(text, name);
  const args = ['-q', '-f', '%U %S %M', '-o', project.path('time'), ...project.command, 'validate'];
  const { status, stderr } = await start('/usr/bin/time', args, project.env, project.directory).finished;
  const [user = 0, system = 0, peakKiB = 0] = readFileSync(project.path('time'), 'utf8').split(' ').map(Number);
  project.remove();
  if (status !== wanted || stderr.includes('unexpected failure')) throw new Error(`${title}: ${stderr}`);
  console.log(`| ${title} | ${(user + system).toFixed(2)} s | ${Math.round(peakKiB / 1024)} MiB |`);
}

console.log('| Project | Processor time | Peak memory |\n| --- | --- | --- |');
for (const [title, shape] of Object.entries(SHAPES))
  for (const size of [1000, 10_000]) await validate(`${size} resources, ${title}`, shape(size), 0);
for (const { title, files } of [...PAST_THE_LIMITS, ...SLOWLY_PAST_THE_LIMITS])
  await validate(`Refusing ${title}`, files(), 1);
