/** The tests that every store must pass. */

import { afterEach, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { migrate } from '../../src/state/migrate.ts';
import { openStore } from '../../src/state/open.ts';
import type { StoredObject } from '../../src/state/records.ts';
import { Codec } from '../../src/state/secrets/codec.ts';
import type { Commit, StateStore } from '../../src/state/store.ts';
import { emptyDump } from '../../src/state/writer.ts';
import { HostError } from '../../src/util/errors.ts';
import { newProject } from '../support/lab.ts';
import { amended, Model, ref } from '../support/model.ts';
import { newCanary, tracesOf } from './canary.ts';

export interface Place {
  /** Each call opens a new store, as a separate runner would. */
  open(stack?: string): ReturnType<typeof openStore>;
  /** Returns everything that is stored, as the database's own tools show it. */
  dump(): Promise<string>;
}

export const locking = (command = 'apply', timeoutMs = 0) => ({
  command,
  timeoutMs,
  signal: new AbortController().signal,
});

export async function opened(location: Parameters<typeof openStore>[0]) {
  const store = await openStore(location);
  onTestFinished(() => store.close());
  return store;
}

export function record(key: string, more: Partial<StoredObject> = {}): StoredObject {
  return {
    ...{ key, token: key, address: key, markedAddress: key, kind: 'model.chosen', version: 1, phase: 'ready' },
    ...{ done: [], openCalls: 0, notes: {}, spec: {}, seen: {}, attributes: {}, sensitive: [], edges: [] },
    connection: { provider: 'model', driver: 'model', endpoint: 'main', settings: {}, declared: false },
    lifecycle: { protect: false, retain: false, createFirst: false },
    ...more,
  };
}

export async function write(store: StateStore, ...commits: Commit[]) {
  const state = await store.lock(locking());
  await Promise.all(commits.map(state.commit)).finally(state.release);
}

export const edgesTo = (group: string, count: number) =>
  Array.from({ length: count }, (_, index) => ({ address: `${group}[${index}]`, key: `${group}-key-${index}` }));

export const keysIn = async (store: StateStore) => (await store.read()).objects.map(({ key }) => key);

export const stepOf = (address: string, detail?: string) =>
  ({ address, operation: 'create', step: 'make', event: 'failed', detail }) as const;

export function storeSuite(newPlace: () => Place) {
  beforeEach(() => void vi.stubEnv('VMCTL_PASSPHRASE', 'correct horse'));
  afterEach(() => void vi.unstubAllEnvs());

  async function modelAt(place: Place, adjust?: ConstructorParameters<typeof Model>[0]) {
    const model = new Model(adjust);
    Object.assign(model.setting, { store: await place.open() });
    return model;
  }

  test('there is no state until the first commit, which keeps the lineage that the lock assigned', async () => {
    const store = await newPlace().open();
    await write(store);
    expect(await store.read()).toEqual({ lineage: '', serial: 0, objects: [], outputs: {} });
    const state = await store.lock({ ...locking(), lineage: 'recovered' });
    await state.commit({ put: [record('a')] });
    await state.release();
    expect(await store.read()).toEqual({ lineage: 'recovered', serial: 1, objects: [record('a')], outputs: {} });
  });

  test('commits that arrive together take effect in their order', async () => {
    const store = await newPlace().open();
    await write(store, { put: ['a', 'b', 'c', 'd'].map((key) => record(key)) });
    await write(store, { remove: ['b'] }, { put: [record('e'), record('b'), record('a')] }, { remove: ['e', 'c'] });
    expect(await keysIn(store)).toEqual(['d', 'b', 'a']);
  });

  test("users' text stays text", async () => {
    const store = await newPlace().open();
    const text = `'); DROP TABLE x; -- "\\ {a,b} NULL $1 ü🙂\n`;
    const object = record(text, { spec: { [text]: `${text}\0` } });
    const outputs = { [text]: { value: text, sensitive: false } };
    await write(store, { put: [object], outputs, journal: stepOf(text, `${text}\0`) });
    expect(await store.read()).toMatchObject({ objects: [object], outputs });
    expect((await store.history(1))[0]?.steps).toMatchObject([stepOf(text, text)]);
  });

  test('edges to a group are stored once, last through sealing and a restore, and go with their last user', async () => {
    const store = await newPlace().open();
    const dependents = Array.from({ length: 200 }, (_, index) =>
      record(`b${index}`, { edges: [...edgesTo('a', 200), { address: `own${index}` }] }),
    );
    await write(store, { put: dependents });
    expect(JSON.stringify(await store.backend.read()).length).toBeLessThan(200_000);
    const secret = record('secret', { sensitive: ['secret'], edges: edgesTo('a', 100) });
    await write(store, { put: [secret] });
    await write(store, { remove: dependents.map(({ key }) => key) });
    expect((await store.read()).objects).toEqual([secret]);
    await write(store, { remove: ['secret'] });
    expect((await store.backend.read())?.objects).toEqual([]);
    await store.restore(undefined, locking());
    expect((await store.read()).objects).toEqual([secret]);
  });

  test('records of format 1, each with all of its edges, are packed by the first run that writes', async () => {
    const store = await newPlace().open();
    const old = Array.from({ length: 200 }, (_, index) => record(`b${index}`, { edges: edgesTo('a', 200) }));
    const objects = old.map((one) => ({ key: one.key, address: one.address, record: JSON.stringify(one) }));
    await store.withLock(locking(), (locked) => locked.replace({ ...emptyDump('old', new Codec()), objects }));
    expect((await store.read()).objects).toEqual(old);
    await write(store, { put: [record('c')] });
    expect((await store.read()).objects).toEqual([...old, record('c')]);
    expect(JSON.stringify(await store.backend.read()).length).toBeLessThan(200_000);
  });

  test('the journal keeps 50 runs, newest first, and alone does not raise the serial', async () => {
    const store = await newPlace().open();
    for (let run = 1; run <= 52; run++) await write(store, { journal: stepOf(`r${run}`) }, { result: 'failed' });
    const runs = await store.history(99);
    expect([runs.length, runs.at(-1)?.id, (await store.read()).serial]).toEqual([50, 3, 0]);
    expect(runs[0]).toMatchObject({ id: 52, command: 'apply', result: 'failed', steps: [{ address: 'r52' }] });
  });

  test('the lock names its holder, admits a waiter afterwards, and leaves other stacks free', async () => {
    const place = newPlace();
    const [first, second, other] = [await place.open(), await place.open(), await place.open('other')];
    const held = await first.lock(locking('destroy'));
    await expect(second.lock(locking())).rejects.toThrow(/in use by "vmctl destroy"/);
    expect(await second.holder()).toMatchObject({ command: 'destroy', pid: process.pid });
    await write(other, { put: [record('elsewhere')] });
    const onWait = () => held.commit({ put: [record('a')] }).then(held.release);
    const next = await second.lock({ ...locking('apply', 60_000), onWait });
    expect((await next.read()).objects).toEqual([record('a')]);
    await next.release();
    expect([await second.holder(), await keysIn(other)]).toEqual([undefined, ['elsewhere']]);
  });

  test("a pool's lock reaches across runners and stacks", async () => {
    const place = newPlace();
    const [first, second] = [await place.open(), await place.open('other')];
    const pool = newCanary();
    const enters = (store: StateStore, mode: 'shared' | 'exclusive', ms: number, inside = async () => {}) =>
      store.locks.hold([{ name: pool, mode }], AbortSignal.timeout(ms), inside).then(
        () => true,
        () => false,
      );
    const seen: boolean[] = [];
    await enters(first, 'shared', 60_000, async () => {
      seen.push(await enters(second, 'shared', 60_000), await enters(second, 'exclusive', 100));
    });
    expect([...seen, await enters(second, 'exclusive', 60_000)]).toEqual([true, false, true]);
  });

  test('restore takes the newest backup, a file, or what it displaced, and never reuses a serial', async () => {
    const store = await newPlace().open();
    const file = newProject().path('saved.db');
    await write(store, { put: [record('a')] });
    await store.backup(file);
    for (const key of ['b', 'c']) await write(store, { put: [record(key)] });
    const serials = [(await store.read()).serial];
    const restore = async (source?: string) => {
      const { displaced } = await store.restore(source, locking());
      serials.push((await store.read()).serial);
      return { displaced, keys: await keysIn(store) };
    };
    const newest = await restore();
    expect(newest.keys).toEqual(['a', 'b']);
    expect((await restore(file)).keys).toEqual(['a']);
    expect((await restore(newest.displaced)).keys).toEqual(['a', 'b', 'c']);
    expect(serials).toEqual([...new Set(serials)].sort((a, b) => a - b));
    await expect(store.restore('nothing', locking())).rejects.toThrow('there is no backup nothing');
  });

  test('a stack moves from a file and back with its history, and leaves its new location behind', async () => {
    const [store, file] = [await newPlace().open(), await opened({ directory: newProject().directory, stack: 'a' })];
    await write(file, { put: [record('a')], journal: stepOf('a'), outputs: { n: { value: 1, sensitive: false } } });
    const contents = async (of: StateStore) => [await of.read(), await of.history(9)];
    const before = await contents(file);
    for (const [from, to] of [
      [file, store],
      [store, file],
    ] as const) {
      await migrate(from, to, locking());
      expect(await contents(to)).toEqual(before);
      await expect(from.lock(locking())).rejects.toThrow(`has moved to ${to.label}`);
    }
  });

  test('a migration that was cut short is finished by repeating it, and none overwrites other objects', async () => {
    const place = newPlace();
    const [store, busy] = [await place.open(), await place.open('busy')];
    const file = await opened({ directory: newProject().directory, stack: 'a' });
    await write(file, { put: [record('a')] });
    await write(busy, { put: [record('b')] });
    await expect(migrate(file, busy, locking())).rejects.toThrow('already tracks other objects');
    vi.spyOn(file.backend, 'keepBackup').mockRejectedValueOnce(new Error('killed'));
    await expect(migrate(file, store, locking())).rejects.toThrow('killed');
    await migrate(file, store, locking());
    expect([await keysIn(store), await keysIn(busy)]).toEqual([['a'], ['b']]);
  });

  test('a crash at any commit is repaired by the next apply', async () => {
    for (let at = 0; at < 8; at++) {
      const model = await modelAt(newPlace());
      model.declare({ a: { kind: 'model.assigned' }, b: { link: ref('a') } });
      await model.crash(at, at % 2 === 0);
      await model.apply();
      expect([model.names(), await model.actions()]).toEqual([['a', 'b'], []]);
    }
  });

  test('no secret is stored, wherever it has spread to, and all of it is read back', async () => {
    const place = newPlace();
    const canary = newCanary();
    const model = await modelAt(place);
    model.variables.key = canary;
    const key = ref('vars.key');
    model.declare(
      {
        // Its id is made of its name, and b's reference repeats both.
        a: { kind: 'model.unmarked', name: key },
        b: { volume: ref('a'), secret: key, disk: key, lifecycle: { replace_on: [key] } },
      },
      { variables: { key: { sensitive: true } }, outputs: { id: ref('a.id'), serial: ref('a.serial') } },
    );
    await model.apply();
    model.declare({ c: { secret: key } }, { variables: { key: { sensitive: true } } });
    const { outputs } = await (await place.open()).read();
    expect(outputs).toEqual({
      id: { value: `/${canary}`, sensitive: true },
      serial: { value: `serial-/${canary}`, sensitive: true },
    });
    model.host.network = async ({ verb, land }) => {
      if (verb === 'fill') throw new HostError(`bad data ${canary} (${btoa(`a=${canary}`)})`, 'refused');
      return land();
    };
    await model.tryApply();
    const details = (await model.setting.store.history(1))[0]?.steps.flatMap(({ detail }) => detail ?? []);
    expect(details).toEqual([expect.stringMatching(/^bad data \(sensitive\) \(YT1\(sensitive\)/)]);
    expect(tracesOf(canary, await place.dump())).toEqual([]);
  });

  test('a value that becomes sensitive later leaves the state, its journal and its backups', async () => {
    const place = newPlace();
    const canary = newCanary();
    const model = await modelAt(place);
    model.variables.key = canary;
    const declare = (sensitive: boolean, size: number) =>
      model.declare(
        { a: { secret: ref('vars.key'), size } },
        { variables: { key: { sensitive } }, outputs: { key: ref('vars.key') } },
      );
    for (const size of [1, 2, 3]) await declare(false, size).apply();
    // This frees more pages than sealing reuses, so old contents would survive unless they are erased.
    await write(model.setting.store, { put: [record('big', { notes: { text: canary.repeat(9000) } })] });
    await write(model.setting.store, { remove: ['big'], journal: stepOf('a', `refused ${canary}`) });
    expect(tracesOf(canary, await place.dump())).toEqual([canary]);

    let whileWriting = '';
    const onCommit = async (_: Commit, commit: () => Promise<void>) => {
      await commit();
      whileWriting += await place.dump();
    };
    expect(await declare(true, 3).apply({ onCommit })).toEqual([]);
    expect(tracesOf(canary, whileWriting + (await place.dump()))).toEqual([]);
    expect(JSON.stringify(await model.setting.store.history(9))).toContain('refused (sensitive)');
    await model.setting.store.restore(undefined, locking());
    expect((await model.records())[0]?.spec.secret).toContain(canary);
  });

  test('a run that dies between sealing the backups and the state leaves both usable', async () => {
    const place = newPlace();
    const spec = { secret: newCanary() };
    for (const key of ['a', 'b']) await write(await place.open(), { put: [record(key, { spec })] });
    const seal = { put: [record('b', { spec, sensitive: ['secret'] })] };
    const dying = await place.open();
    vi.spyOn(dying.backend, 'dump').mockRejectedValueOnce(new Error('killed'));
    await expect(write(dying, seal)).rejects.toThrow('killed');
    const store = await place.open();
    const source = (await store.backend.findBackup(undefined))?.name;
    await write(store, seal);
    expect(tracesOf(spec.secret, await place.dump())).toEqual([]);
    await store.restore(source, locking());
    expect((await store.read()).objects).toEqual([record('a', { spec })]);
  });

  test('a secret attribute alone seals the state', async () => {
    const place = newPlace();
    const model = await modelAt(place, (kind) => amended(kind, { meta: { secretAttributes: ['serial'] } }));
    await model.declare({ a: {} }).apply();
    expect(tracesOf(`serial-${model.object('a').id}`, await place.dump())).toEqual([]);
    expect((await model.records())[0]?.attributes).toEqual({ serial: `serial-${model.object('a').id}` });
  });

  test('a wrong or missing passphrase is refused and changes nothing, and rekey changes it', async () => {
    const place = newPlace();
    const secret = record('a', { spec: { secret: 'x' }, sensitive: ['secret'] });
    await write(await place.open(), { put: [secret] });
    await write(await place.open(), { put: [record('b')] });
    const before = await place.dump();
    for (const [passphrase, message] of [
      ['', 'is not set'],
      ['wrong', 'is wrong'],
    ] as const) {
      vi.stubEnv('VMCTL_PASSPHRASE', passphrase);
      const store = await place.open();
      for (const attempt of [
        () => store.read(),
        () => write(store, { remove: ['a'] }),
        () => store.restore(undefined, locking()),
      ])
        await expect(attempt()).rejects.toThrow(`VMCTL_PASSPHRASE ${message}`);
    }
    expect(await place.dump()).toBe(before);

    vi.stubEnv('VMCTL_PASSPHRASE', 'correct horse');
    await (await place.open()).rekey('battery staple', locking());
    await expect((await place.open()).read()).rejects.toThrow('is wrong');
    vi.stubEnv('VMCTL_PASSPHRASE', 'battery staple');
    const store = await place.open();
    expect(await keysIn(store)).toEqual(['a', 'b']);
    await store.restore(undefined, locking());
    expect((await store.read()).objects).toEqual([secret]);
  });
}
