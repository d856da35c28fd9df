import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { stringify } from 'yaml';
import {
  applyIn,
  crashAt,
  emptyTrashIn,
  memoryFiles,
  planIn,
  type RunOptions,
  type Setting,
  undoIn,
} from '../../fixtures/in-process.ts';
import { modelDrivers } from '../../fixtures/sim/driver.ts';
import { ModelHost } from '../../fixtures/sim/host.ts';
import type { Kind } from '../../src/sdk/index.ts';
import { statusOf } from '../../src/state/records.ts';
import { SqliteStore } from '../../src/state/sqlite/store.ts';
import { HostError } from '../../src/util/errors.ts';
import { fileLocks } from '../../src/util/named-locks.ts';

type Fields = Record<string, unknown>;

export const ref = (expression: string) => `\${{ ${expression} }}`;

/** The real engine and store against the model host. */
export class Model {
  readonly host = new ModelHost();
  readonly other = new ModelHost();
  readonly files: Record<string, string> = {};
  readonly variables: Record<string, string> = {};
  readonly setting: Setting;

  constructor(adjust?: (kind: Kind) => Kind) {
    const directory = mkdtempSync(join(tmpdir(), 'vmctl-model-'));
    onTestFinished(() => rmSync(directory, { recursive: true, force: true }));
    this.setting = {
      directory: '/project',
      drivers: modelDrivers({ main: this.host, other: this.other }, adjust),
      store: new SqliteStore(join(directory, 'state.db'), fileLocks(join(directory, 'locks'))),
      files: memoryFiles(() => this.files),
      variables: this.variables,
    };
  }

  write(manifest: unknown, name = 'vmctl.yaml') {
    this.files[`/project/${name}`] = typeof manifest === 'string' ? manifest : stringify(manifest);
    return this;
  }

  /** A resource is a model.chosen named after its key, unless it says otherwise. */
  declare(resources: Record<string, Fields>, rest: Fields = {}) {
    const complete = Object.entries(resources).map(([key, fields]) => [
      key,
      { kind: 'model.chosen', name: key, ...fields },
    ]);
    return this.write({ ...rest, resources: Object.fromEntries(complete) });
  }

  plan = (options?: RunOptions) => planIn(this.setting, options);
  tryApply = (options?: RunOptions) => applyIn(this.setting, options);
  undo = (options?: RunOptions) => undoIn(this.setting, options);
  emptyTrash = (options?: RunOptions) => emptyTrashIn(this.setting, options);

  async actions(options?: RunOptions) {
    return (await this.plan(options)).changes.map(({ action, address }) => `${action} ${address}`);
  }

  /** Returns the writes that took effect, without the second step of each create. */
  async apply(options?: RunOptions) {
    const from = this.host.log.length;
    const { failures, result } = await this.tryApply(options);
    expect(failures).toEqual([]);
    expect(result).toBe('succeeded');
    return this.host.log
      .slice(from)
      .filter((line) => !line.startsWith('fill'))
      .map((line) => line.replace(/part-.*/, 'part'));
  }

  async crash(at: number, durable: boolean, options?: RunOptions) {
    await expect(this.tryApply({ ...options, parallelism: 1, onCommit: crashAt({ at, durable }) })).rejects.toThrow(
      'simulated crash',
    );
  }

  /** Makes calls such as "fill a" fail. With `takesEffect`, the call takes effect and only its reply is lost. */
  fail(call: string | undefined, outcome: 'refused' | 'unknown' = 'refused', takesEffect = false) {
    this.host.network = async ({ verb, name, land }) => {
      if (`${verb} ${name}` !== call) return land();
      if (takesEffect) land();
      throw new HostError(`no ${call}`, outcome);
    };
    return this;
  }

  async records() {
    return (await this.setting.store.read()).objects.filter(({ phase }) => phase !== 'abandoned');
  }

  async statuses() {
    return (await this.records()).map((object) => `${object.address} ${statusOf(object)}`).sort();
  }

  names() {
    return [...this.host.objects.values()].map(({ name }) => name.replace(/part-.*/, 'part')).sort();
  }

  object(name: string) {
    const [found, ...others] = this.host.named(name);
    if (!found || others.length > 0)
      throw new Error(`the host has ${others.length + (found ? 1 : 0)} objects named ${name}`);
    return found;
  }
}

/** A kind with some of its parts replaced. */
export function amended(kind: Kind, changes: object): Kind {
  const groups = Object.entries(changes).map(([group, parts]) => [group, { ...kind[group], ...parts }]);
  return { ...kind, ...Object.fromEntries(groups) };
}
