import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { generateManifest } from '../../../src/engine/index.ts';
import { Model } from '../../support/model.ts';
import { contextOf } from './support.ts';

const TWO_PROVIDERS = { providers: { near: { driver: 'model' }, far: { driver: 'model', host: 'other' } } };

/** Each of the model's two hosts has one object. Returns the names of those that the generated manifest imports. */
async function imported(manifest: object, request = {}) {
  const model = new Model().write(manifest);
  for (const [name, host] of Object.entries({ main: model.host, other: model.other }))
    host.add({ id: name, kind: 'model.chosen', name, values: {}, holds: {}, whole: true }, true);
  const drivers = model.setting.drivers.map((driver) => ({ ...driver, environment: { variables: /^MODEL_/ } }));
  const context = contextOf(model, { drivers });
  const generated = await generateManifest(context, { out: '-', environmentNames: [], ...request });
  return generated?.text.match(/(?<=import: )\w+/g);
}

test.each([
  ['all declared providers', TWO_PROVIDERS, {}, ['main', 'other']],
  ['the named provider', TWO_PROVIDERS, { provider: 'far' }, ['other']],
  ['all providers of the named driver', TWO_PROVIDERS, { provider: 'model' }, ['main', 'other']],
  ['the default host of the named driver', {}, { provider: 'model' }, ['main']],
  ['the driver that a resource uses', { resources: { a: { kind: 'model.chosen', name: 'a' } } }, {}, ['main']],
  ['the driver that the environment sets up', {}, { environmentNames: ['MODEL_URL'] }, ['main']],
])('it reads %s', async (_, manifest, request, expected) =>
  expect(await imported(manifest, request)).toEqual(expected),
);

test('it refuses to guess a host, and refuses an unknown name', async () => {
  await expect(imported({})).rejects.toThrow('nothing says which host to read');
  await expect(imported(TWO_PROVIDERS, { provider: 'farr' })).rejects.toMatchObject({
    message: 'there is no provider or driver "farr"',
    remedy: 'Did you mean "far"?',
  });
});

async function generated(model: Model, notices: string[] = [], out = '-') {
  const drivers = model.setting.drivers.map((driver) => ({ ...driver, environment: { variables: /^MODEL_/ } }));
  const context = contextOf(model.write({}, 'other.vmctl.yaml'), { drivers, notice: (text) => notices.push(text) });
  return (await generateManifest(context, { out, environmentNames: [], provider: 'model' }))?.text;
}

test('objects that refer to each other are written without a cycle, and plan empty once imported', async () => {
  const model = new Model();
  for (const [name, link] of [
    ['a', 'id-b'],
    ['b', 'id-a'],
  ])
    model.host.objects.set(`id-${name}`, {
      id: `id-${name}`,
      kind: 'model.assigned',
      name,
      values: {},
      holds: { link },
      whole: true,
    });
  expect(await model.write(await generated(model)).actions()).toEqual(['import a', 'import b']);
  expect(await model.apply()).toEqual([]);
  expect(await model.actions()).toEqual([]);
});

test('an object that a manifest cannot describe is left out with the reason, and others refer to it by name', async () => {
  const model = new Model();
  model.host.add({ id: 'odd', kind: 'model.chosen', name: 'odd', values: { size: 1.5 }, holds: {}, whole: true }, true);
  model.host.add({ id: 'b', kind: 'model.chosen', name: 'b', values: {}, holds: { base: 'odd' }, whole: true }, true);
  const notices: string[] = [];
  expect(await model.write(await generated(model, notices)).actions()).toEqual(['import b']);
  expect(notices).toEqual([expect.stringMatching(/^The model.chosen odd is left out: size/)]);
});

test.each([
  ['found.yaml', [expect.stringMatching(/^Rename .*found\.yaml before you apply it/)]],
  ['found.vmctl.yaml', []],
])('it says whether %s would be read as a manifest', async (name, expected) => {
  const model = new Model();
  model.host.add({ id: 'a', kind: 'model.chosen', name: 'a', values: {}, holds: {}, whole: true }, true);
  const notices: string[] = [];
  const directory = mkdtempSync(join(tmpdir(), 'vmctl-generate-'));
  onTestFinished(() => rmSync(directory, { recursive: true }));
  await generated(model, notices, join(directory, name));
  expect(notices).toEqual(expected);
});
