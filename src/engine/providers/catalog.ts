import {
  allChecks,
  allModules,
  allResources,
  type CheckDeclaration,
  type Module,
  STACK_KIND,
} from '../../manifest/load/declarations.ts';
import { writtenSecrets } from '../../manifest/schema/secret-fields.ts';
import type { Node } from '../../manifest/yaml/node.ts';
import type { Diagnostics } from '../../model/diagnostic.ts';
import { hideFromExcerpts } from '../../model/source-location.ts';
import type { Driver, DriverEntry, Kind } from '../../sdk/index.ts';
import type { StoredObject } from '../../state/records.ts';
import { UserError } from '../../util/errors.ts';
import { suggest } from '../../util/suggest.ts';

export function driverOf(kind: string): string {
  return kind.split('.')[0] ?? '';
}

export function versionOf(kind: Kind): number {
  return (kind.meta.upgrades?.length ?? 0) + 1;
}

/** The loaded drivers and their kinds. A driver is loaded only if the manifest or the state names it. */
export class Catalog {
  private readonly drivers = new Map<string, Driver>();
  private readonly kinds = new Map<string, Kind>();

  constructor(readonly entries: readonly DriverEntry[]) {}

  /** The names of all drivers, loaded or not. */
  get driverNames(): string[] {
    return this.entries.map(({ name }) => name);
  }

  async load(names: Iterable<string>): Promise<void> {
    for (const name of new Set(names)) {
      const driver = this.drivers.get(name) ?? (await this.entries.find((entry) => entry.name === name)?.load());
      if (!driver) continue;
      this.drivers.set(name, driver);
      for (const kind of driver.kinds) this.kinds.set(kind.meta.name, kind);
    }
  }

  /** Loads the drivers that the manifest uses, hides the credentials written in it, and reports unknown drivers and kinds. */
  async loadForManifest(manifest: Module, diagnostics: Diagnostics): Promise<void> {
    const resources = allResources(manifest);
    const providers = [...manifest.providers.values()];
    await this.load([...resources.map(({ kind }) => driverOf(kind)), ...providers.map(({ driver }) => driver)]);
    for (const { place } of this.secretsWrittenIn(manifest)) hideFromExcerpts(place);
    for (const { driver, place } of providers) {
      if (this.drivers.has(driver)) continue;
      const remedy = `${suggest(driver, this.driverNames)} A provider with a name of its own needs "driver:".`;
      diagnostics.error(`there is no driver "${driver}"`, place, remedy);
    }
    await this.checkKindsOf(allChecks(manifest), diagnostics);
    for (const { kind, keys } of resources) {
      if (this.declarable(kind)) continue;
      if (!this.drivers.has(driverOf(kind))) await this.load(this.driverNames);
      const choices = [...this.kinds.keys()].filter((name) => this.declarable(name));
      const related = choices.filter((name) => driverOf(name) === driverOf(kind));
      diagnostics.error(
        `there is no kind "${kind}"`,
        keys.kind?.place,
        suggest(kind, related.length ? related : choices),
      );
    }
  }

  /** A check on a misspelt kind could never fail. */
  async checkKindsOf(checks: readonly CheckDeclaration[], diagnostics: Diagnostics): Promise<void> {
    for (const { name, place } of checks.flatMap(({ kinds = [] }) => kinds)) {
      if (this.driverNames.some((driver) => name === `${driver}.*`)) continue;
      await this.load([driverOf(name)]);
      if (this.kinds.has(name)) continue;
      await this.load(this.driverNames);
      diagnostics.error(`there is no kind "${name}"`, place, suggest(name, this.kinds.keys()));
    }
  }

  /** The values in the manifest's own text that a schema calls secret, even where `when` keeps them from being used. */
  secretsWrittenIn(manifest: Module): Node[] {
    return [
      ...[...manifest.providers.values()].flatMap((it) =>
        writtenSecrets(this.drivers.get(it.driver)?.settings, it.fields),
      ),
      ...allModules(manifest).flatMap(({ resources }) =>
        [...resources.values()].flatMap(
          ({ kind, fields }) => (kind === STACK_KIND && fields.get('passphrase')?.value) || [],
        ),
      ),
      ...allResources(manifest).flatMap(({ kind, fields }) =>
        writtenSecrets(this.kinds.get(kind)?.meta.schema, fields),
      ),
    ];
  }

  /** The kind with this name, unless it is unknown or exists only as an owned part. */
  declarable(name: string): Kind | undefined {
    const kind = this.kinds.get(name);
    return kind?.meta.partOnly ? undefined : kind;
  }

  kind(name: string): Kind {
    const kind = this.kinds.get(name);
    if (!kind) throw new UserError(`this vmctl does not know the kind ${name}`, 'The state needs a newer vmctl.');
    return kind;
  }

  findDriver(name: string): Driver | undefined {
    return this.drivers.get(name);
  }

  driver(name: string): Driver {
    const driver = this.drivers.get(name);
    if (!driver) throw new UserError(`this vmctl has no driver ${name}`, 'The state needs a newer vmctl.');
    return driver;
  }

  /** Upgrades the stored specs of a record to the current version of its kind. */
  upgrade(record: StoredObject): StoredObject {
    const kind = this.kind(record.kind);
    const version = versionOf(kind);
    if (record.version === version) return record;
    if (record.version > version) {
      throw new UserError(`${record.address} was recorded by a newer vmctl`, 'Upgrade this one.');
    }
    const steps = kind.meta.upgrades?.slice(record.version - 1) ?? [];
    const upgradeSpec = (spec: StoredObject['spec']) => steps.reduce((result, step) => step(result), spec);
    const unfinished = record.unfinished && { ...record.unfinished, specs: record.unfinished.specs.map(upgradeSpec) };
    return { ...record, version, spec: upgradeSpec(record.spec), unfinished };
  }
}
