import { expect, test } from 'vitest';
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
