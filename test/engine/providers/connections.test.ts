import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { positionOf } from '../../../src/model/source-location.ts';
import { Model } from '../../support/model.ts';

const providers = { model: {}, far: { driver: 'model', host: 'other', password: 'hunter2' } };

test('a host that is dropped from the manifest is still cleaned up, and its secret was never stored', async () => {
  const model = new Model().declare({ a: {}, b: { provider: 'far' } }, { providers });
  await model.apply();
  expect(model.other.named('b')).toHaveLength(1);
  expect(readFileSync(model.setting.store.label, 'latin1')).not.toContain('hunter2');
  await model.declare({ a: {} }).apply();
  expect(model.other.objects.size).toBe(0);
});

test('a credential is not stored, even if its driver asks to remember it and its name does not look like one', async () => {
  const model = new Model().declare({ a: {} }, { providers: { model: { pin: 'zq7' } } });
  await model.apply();
  expect((await model.records()).map(({ connection }) => connection.settings)).toEqual([{ host: 'main' }]);
});

test('the line of such a credential is not quoted in an error', async () => {
  const model = new Model().declare({ a: {} }, { providers: { model: { hots: 'main', pin: 'zq7Xk29abc' } } });
  const [{ place }] = (await model.plan().catch((error) => error)).diagnostics;
  const excerptAt = (text) => positionOf({ ...place, offset: place.file.text.indexOf(text) }).sourceLine;
  expect([excerptAt('hots'), excerptAt('pin')]).toEqual([expect.stringContaining('hots'), undefined]);
});

test('a provider pointed at another host does not read as "everything vanished"', async () => {
  const model = new Model().declare({ a: {} });
  await model.apply();
  const { changes, diagnostics } = await model.declare({ a: {} }, { providers: { model: { host: 'other' } } }).plan();
  expect(changes).toEqual([]);
  expect(diagnostics[0]?.message).toContain('now points at other, where none of the objects made on main is');
});

test('a new endpoint that has our objects is recorded', async () => {
  const model = new Model().declare({ a: {} });
  await model.apply();
  model.other.objects.set(model.object('a').id, model.object('a'));
  await model.declare({ a: {} }, { providers: { model: { host: 'other' } } }).apply();
  expect(await model.records()).toMatchObject([{ connection: { endpoint: 'other' } }]);
  expect(model.other.log).toEqual([]);
});

test('a resource that is given another provider moves by replacement', async () => {
  const model = new Model().declare({ a: {} }, { providers });
  await model.apply();
  await model.declare({ a: { provider: 'far' } }, { providers }).apply();
  expect([model.host.objects.size, model.other.objects.size]).toEqual([0, 1]);
});

test('a host that is down fails only its own resources', async () => {
  const model = new Model().declare({ a: {}, b: { provider: 'far' }, c: { depends_on: ['b'] } }, { providers });
  model.other.down = true;
  expect((await model.tryApply()).result).toBe('failed');
  expect(await model.statuses()).toEqual(['a ready']);
});

test('a volume with the same name on another host does not prove that it is the same host', async () => {
  const resources = { image: { kind: 'model.unmarked' }, vm: { disk: 'x', lifecycle: { protect: true } } };
  const model = new Model().declare(resources);
  await model.apply();
  model.other.objects.set('/image', { ...structuredClone(model.object('image')), foreign: true });
  model.declare(resources, { providers: { model: { host: 'other' } } });
  const { result } = await model.tryApply();
  expect([result, model.other.log]).toEqual(['failed', []]);
  expect((await model.records()).map(({ connection }) => connection.endpoint)).toEqual(['main', 'main', 'main']);
});
