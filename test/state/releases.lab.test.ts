import { chmodSync, cpSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { administer, tool } from '../../fixtures/labs/postgres/lab.ts';
import { run } from '../../fixtures/process.ts';
import { FORMS, RELEASES } from '../../fixtures/releases/releases.ts';
import { describeWithLab, newProject } from '../support/lab.ts';

async function expectWhole(folder: string, form: keyof typeof FORMS, state: string) {
  const project = newProject({ ...FORMS[form], VMCTL_STATE: state });
  cpSync(folder, project.directory, { recursive: true });
  // Git does not preserve file permissions.
  chmodSync(project.path('written', 'note.txt'), 0o644);
  expect(await project.actions()).toEqual([]);

  // Writing to it must work too, and works out the outputs again from the records.
  await project.apply('--replace', 'greeting["b"]');
  const { password, ...outputs } = JSON.parse(readFileSync(project.path('outputs.json'), 'utf8'))[form];
  expect(await project.outputs()).toMatchObject(outputs);
  expect(await project.ok('output', 'password')).toBe(`${password}\n`);
  expect(JSON.parse(await project.ok('history', '--json')).at(-1)).toMatchObject({ id: 1, result: 'succeeded' });
}

for (const { name, folder } of RELEASES) {
  test.each(['plain.db', 'key-file.db', 'passphrase.db'] as const)(
    `%s of ${name} opens whole, and plans no change`,
    (form) => expectWhole(folder, form, form),
  );
}

await describeWithLab('postgres', 'shared states of past releases', (lab) => {
  test.each(RELEASES)('that of $name opens whole, and plans no change', async ({ name, folder }) => {
    await administer(lab.directory, `CREATE DATABASE "${name}" OWNER vmctl`);
    const url = `${lab.env.VMCTL_STATE}?dbname=${name}`;
    await run(tool('psql'), ['-Xq', '--set=ON_ERROR_STOP=1', '--file', `${folder}/postgres.sql`, url]);
    await expectWhole(folder, 'postgres.sql', url);
  });
});
